package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
)

func (a *API) listSessions(w http.ResponseWriter, r *http.Request, _ string) error {
	query, page, err := readPage(r, "principal", "agent", "action", "state")
	if err != nil {
		return err
	}
	state := query.Get("state")
	if !slices.Contains([]string{"", "active", "ended"}, state) {
		return refusal.New(refusal.InvalidRequest, "state must be active or ended.")
	}
	sessions, err := a.Store.Read(r.Context()).Sessions(store.SessionFilter{
		Principal: query.Get("principal"), Agent: query.Get("agent"), Action: query.Get("action"),
		Live: state == "active", Ended: state == "ended", Page: page,
	})
	if err != nil {
		return err
	}
	var body api.Sessions
	sessions, body.Next = cutPage(sessions, page, func(s *store.Session) string { return s.ID })
	for _, s := range sessions {
		body.Sessions = append(body.Sessions, sessionView(s))
	}
	body.Warning = a.listWarning(r, len(sessions))
	return reply(w, http.StatusOK, body)
}

func (a *API) listLeases(w http.ResponseWriter, r *http.Request, _ string) error {
	query, page, err := readPage(r, "session", "principal", "agent", "action", "backend", "state")
	if err != nil {
		return err
	}
	filter := store.LeaseFilter{
		Prefix: query.Get("session"), Principal: query.Get("principal"), Agent: query.Get("agent"),
		Action: query.Get("action"), Backend: query.Get("backend"), Page: page,
	}
	for _, state := range strings.FieldsFunc(query.Get("state"), func(r rune) bool { return r == ',' }) {
		if !slices.Contains([]store.State{store.Pending, store.Active, store.Revoking, store.Ended}, store.State(state)) {
			return refusal.New(refusal.InvalidRequest,
				"state must be pending, active, revoking or ended, or several with commas between.")
		}
		filter.States = append(filter.States, store.State(state))
	}
	read := a.Store.Read(r.Context())
	if filter.Prefix != "" { // Match whole ids only: a prefix would select other sessions' leases too.
		if _, err := read.Session(filter.Prefix); errors.Is(err, store.ErrNotFound) {
			return reply(w, http.StatusOK, api.Leases{})
		} else if err != nil {
			return err
		}
	}
	leases, err := read.Leases(filter)
	if err != nil {
		return err
	}
	leases, next := cutPage(leases, page, func(l *store.Lease) string { return l.ID })
	return reply(w, http.StatusOK, api.Leases{Leases: leaseViews(leases, a.now()), Next: next, Warning: a.listWarning(r, len(leases))})
}

func (a *API) listAudit(w http.ResponseWriter, r *http.Request, _ string) error {
	query, page, err := readPage(r, "session", "lease", "principal", "agent", "action", "event", "since", "until")
	if err != nil {
		return err
	}
	filter := store.AuditFilter{
		Session: query.Get("session"), Lease: query.Get("lease"), Principal: query.Get("principal"), Agent: query.Get("agent"),
		Action: query.Get("action"), Event: audit.Event(query.Get("event")), Limit: page.Limit,
	}
	filter.Since, filter.Until, err = api.ParsePeriod(query.Get("since"), query.Get("until"), a.now())
	if err := cmp.Or(filter.Event.CheckFilter(), err); err != nil {
		return refusal.New(refusal.InvalidRequest, "%v.", err)
	}
	if page.Before != "" {
		if filter.Before, err = strconv.ParseInt(page.Before, 10, 64); err != nil {
			return refusal.New(refusal.InvalidRequest, "cursor must be the next of an earlier page.")
		}
	}
	entries, err := a.Store.Read(r.Context()).Audit(filter)
	if err != nil {
		return err
	}
	entries, next := cutPage(entries, page, func(e audit.Entry) string { return strconv.FormatInt(e.ID, 10) })
	for n := range entries {
		entries[n].TargetLabel = entries[n].TargetText()
	}
	return reply(w, http.StatusOK, api.Audit{Records: entries, Next: next, Warning: a.listWarning(r, len(entries))})
}

func (a *API) listBlocks(w http.ResponseWriter, r *http.Request, _ string) error {
	query, page, err := readPage(r, "principal", "agent")
	if err != nil {
		return err
	}
	blocks, err := a.Store.Read(r.Context()).Blocks(a.now())
	if err != nil {
		return err
	}
	blocks = slices.DeleteFunc(blocks, func(b *store.Block) bool {
		onEarlierPage := page.Before != "" && b.ID >= page.Before
		return onEarlierPage || !passes(query, "principal", b.Principal) || !passes(query, "agent", b.Agent)
	})
	var body api.Blocks
	blocks, body.Next = cutPage(blocks, page, func(b *store.Block) string { return b.ID })
	for _, b := range blocks {
		body.Blocks = append(body.Blocks, blockView(b))
	}
	body.Warning = a.listWarning(r, len(blocks))
	return reply(w, http.StatusOK, body)
}

func (a *API) unblock(w http.ResponseWriter, r *http.Request, admin string) error {
	if err := a.Issuer.Unblock(r.Context(), chi.URLParam(r, "id"), admin); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (a *API) revoke(w http.ResponseWriter, r *http.Request, admin string) error {
	var body api.Revoke
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	wait, err := parseWait(r.URL.Query().Get("wait"), defaultWait)
	if err != nil {
		return err
	}
	revoked, err := a.Issuer.Revoke(r.Context(), issuer.Revocation{
		Target: issuer.Target{Session: body.Session, Lease: body.Lease, Principal: body.Principal, Agent: body.Agent, All: body.All},
		By:     admin, Reason: body.Reason, Block: (*time.Duration)(body.Block), Force: body.Force,
	}, wait)
	if err != nil {
		return a.withSuggestions(r, body, err)
	}
	status, receipt := receiptOf(revoked.Receipt, a.now())
	receipt.Sessions = &revoked.Sessions
	if body.Force {
		receipt.Warning = a.nameWarning(r, body.Principal, body.Agent)
	}
	if revoked.Block != nil {
		receipt.Block = new(blockView(revoked.Block))
	}
	return reply(w, status, receipt)
}
