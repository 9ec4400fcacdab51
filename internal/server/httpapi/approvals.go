package httpapi

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

// maxApprovalReads bounds the reads of the store for one page, when few records match.
const maxApprovalReads = 10

// adminOrApprover authenticates the caller, and refuses one who is neither.
func (a *API) adminOrApprover(r *http.Request, cfg *config.Config) (p person, isAdmin bool, err error) {
	if p, err = a.person(r); err != nil {
		return p, false, err
	}
	isAdmin = p.hasIssuerKeys || cfg.MayAdminister(p.Identity)
	if !isAdmin && !cfg.MayApprove(p.Identity, "") {
		return p, false, refusal.New(refusal.Forbidden, "%s is neither an admin nor an approver.", p.Name)
	}
	return p, isAdmin, nil
}

func (a *API) describeAdmin(w http.ResponseWriter, r *http.Request) error {
	p, _, err := a.adminOrApprover(r, a.Config())
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, api.Caller{Name: p.Name})
}

func (a *API) listApprovals(w http.ResponseWriter, r *http.Request) error {
	cfg := a.Config()
	p, isAdmin, err := a.adminOrApprover(r, cfg)
	if err != nil {
		return err
	}
	query, page, err := readPage(r, "state", "session", "principal", "agent", "action")
	if err != nil {
		return err
	}
	state := cmp.Or(query.Get("state"), "pending")
	if !slices.Contains([]string{"pending", "approved", "denied", "cancelled", "expired", "all"}, state) {
		return refusal.New(refusal.InvalidRequest, "state must be pending, approved, denied, cancelled, expired or all.")
	}
	filter := store.ApprovalFilter{Session: query.Get("session"), Agent: query.Get("agent"), Page: page}
	if state == "pending" {
		filter.PendingAt = a.now()
	}
	// The store cannot select by these, so a page may take several reads.
	isListed := func(v api.Approval) bool {
		return (isAdmin || cfg.MayApprove(p.Identity, v.Action)) && (state == "all" || state == v.State) &&
			passes(query, "principal", v.Principal) && passes(query, "action", v.Action)
	}
	var body api.Approvals
	for scan := 1; ; scan++ {
		found, err := a.Store.Read(r.Context()).Approvals(filter)
		if err != nil {
			return err
		}
		for _, stored := range found {
			v := a.ApprovalView(stored)
			filter.Before = v.ID
			if isListed(v) {
				body.Approvals = append(body.Approvals, v)
			}
		}
		if len(found) < filter.Limit || len(body.Approvals) >= page.Limit {
			body.Approvals, body.Next = cutPage(body.Approvals, page, func(v api.Approval) string { return v.ID })
			break
		}
		filter.Limit = maxPageSize
		if scan == maxApprovalReads {
			body.Next = filter.Before
			break
		}
	}
	if isAdmin { // The warning suggests other people's names, which an approver may not learn.
		body.Warning = a.listWarning(r, len(body.Approvals))
	}
	return reply(w, http.StatusOK, body)
}

func (a *API) decideApproval(w http.ResponseWriter, r *http.Request) error {
	p, err := a.person(r)
	if err != nil {
		return err
	}
	id, body := chi.URLParam(r, "id"), api.Decide{}
	if err := cmp.Or(checkParameter("id", id), readJSON(w, r, &body)); err != nil {
		return err
	}
	if body.Decision != "approve" && body.Decision != "deny" {
		return refusal.New(refusal.InvalidRequest, "decision must be approve or deny.")
	}
	decided, err := a.Issuer.Answer(r.Context(), id, issuer.Answer{
		Approve: body.Decision == "approve", By: p.Name, Reason: body.Reason,
		Entitled: func(asked *store.Approval) bool {
			return p.hasIssuerKeys || a.Config().MayApprove(p.Identity, asked.Action)
		},
	})
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, a.ApprovalView(decided))
}

// ApprovalView is an approval as the API and the webhook show it.
func (a *API) ApprovalView(s *store.Approval) api.Approval {
	v := api.Approval{
		ID: s.ID, State: string(s.Verdict), Principal: s.Principal,
		Agent: s.Agents[0], Parents: s.Agents[1:], SessionID: s.Session, Task: s.Task,
		Turn: s.Turn, Ref: s.Ref, CallID: s.CallID, Action: s.Action, Args: s.Args, Seen: s.Seen, Rules: s.Rules,
		Backend: s.Backend, Grant: s.Grant, TTL: api.Duration(s.TTLSeconds * float64(time.Second)), AgentSays: s.AgentSays,
		CreatedAt: s.CreatedAt, ExpiresAt: s.ExpiresAt, DecidedAt: s.DecidedAt, By: s.By, Reason: s.Reason, Cause: s.Cause,
		Tool: s.Tool.Name, Input: s.Tool.Input, URL: a.url + "/console/approvals/" + s.ID,
	}
	if s.Verdict == store.Undecided && !a.now().Before(s.ExpiresAt) {
		v.State = "expired"
	}
	return v
}
