package httpapi

import (
	"net/http"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

func (a *API) openSession(w http.ResponseWriter, r *http.Request) error {
	var body api.OpenSession
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	var req issuer.SessionRequest
	var err error
	switch child := r.Header.Get("Authorization") != ""; {
	case child && !body.PrincipalToken.IsZero():
		return refusal.New(refusal.InvalidRequest,
			"Send principal_token to open a session, or a turn token in Authorization to open a child session, but not both.")
	case child:
		req.Parent = &issuer.Caller{}
		*req.Parent, err = a.caller(r)
	default:
		if req.Proof, err = a.proof(r, ""); err == nil {
			req.Principal, err = a.identify(r, tokens.Principal, "principal_token", body.PrincipalToken.Reveal())
		}
	}
	switch {
	case err != nil:
	case body.AgentName == "":
		req.Agent, err = a.identify(r, tokens.Agent, "agent_token", body.AgentToken.Reveal())
	case !body.AgentToken.IsZero():
		err = refusal.New(refusal.InvalidRequest, "Send agent_token or agent_name, but not both.")
	default:
		req.Agent, err = a.ownAgent(req.Principal, body.PrincipalToken.Reveal(), body.AgentName)
	}
	if err != nil {
		return err
	}
	return a.openVerifiedSession(w, r, req, body)
}

// openVerifiedSession opens the session that body describes, for the identities in req.
func (a *API) openVerifiedSession(w http.ResponseWriter, r *http.Request, req issuer.SessionRequest, body api.OpenSession) error {
	if err := checkHolder(body.HolderJKT); err != nil {
		return err
	}
	done, err := a.limiter.admit(req.Agent.Name)
	if err != nil {
		return err
	}
	defer done()
	req.Task, req.Scope, req.TTL, req.Seen, req.Holder = body.Task, body.Scope, time.Duration(body.TTL), body.Seen, body.HolderJKT
	req.AgentToken = body.AgentToken.Value
	token, err := a.Issuer.OpenSession(r.Context(), req)
	if err != nil {
		return err
	}
	signed, err := a.sign(token)
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, api.SessionOpened{SessionID: token.Session, SessionToken: signed, ExpiresAt: token.ExpiresAt})
}

func (a *API) sign(token binding.Token) (api.Secret, error) {
	signed, err := a.authority.Mint(token, a.now())
	return api.Secret{Value: signed}, err
}

func (a *API) openTurn(w http.ResponseWriter, r *http.Request) error {
	var body api.OpenTurn
	if err := readJSON(w, r, &body); err != nil {
		return err
	}
	caller, done, err := a.admitCaller(r, binding.SessionToken)
	if err != nil {
		return err
	}
	defer done()
	if err := checkHolder(body.HolderJKT); err != nil {
		return err
	}
	token, err := a.Issuer.OpenTurn(r.Context(), caller, chi.URLParam(r, "id"), issuer.TurnRequest{
		Intent: body.Intent, Ref: body.Ref, Seen: body.Seen, Holder: body.HolderJKT, Turn: body.Turn,
	})
	if err != nil {
		return err
	}
	signed, err := a.sign(token)
	if err != nil {
		return err
	}
	conflicts, err := a.Issuer.Conflicts(r.Context(), token, body.Seen)
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, api.TurnOpened{
		Turn: token.Turn, TurnToken: signed, ExpiresAt: token.ExpiresAt, ConflictingLeases: leaseViews(conflicts, a.now()),
	})
}

func (a *API) endTurn(w http.ResponseWriter, r *http.Request) error {
	turn, err := strconv.ParseInt(chi.URLParam(r, "n"), 10, 32)
	if err != nil {
		return refusal.New(refusal.NotFound, "A turn is named by its number, from 1.")
	}
	return a.end(w, r, new(int(turn)))
}

func (a *API) complete(w http.ResponseWriter, r *http.Request) error { return a.end(w, r, nil) }

// end serves a request to end a turn, or the session if turn is nil. It takes none of the limiter's slots, since an end
// that changes something is always served.
func (a *API) end(w http.ResponseWriter, r *http.Request, turn *int) error {
	caller, err := a.caller(r)
	kinds := []binding.Kind{binding.SessionToken}
	if turn != nil && caller.Token.Turn == *turn {
		kinds = append(kinds, binding.TurnToken)
	}
	if err == nil && (isMisuse(caller, kinds...) || caller.Token.Session != chi.URLParam(r, "id")) {
		err = a.limiter.admitMisuse(caller.Token)
	}
	if err != nil {
		return err
	}
	wait, err := parseWait(r.URL.Query().Get("wait"), defaultWait)
	if err != nil {
		return err
	}
	ended, err := a.Issuer.End(r.Context(), caller, chi.URLParam(r, "id"), turn, wait)
	if err != nil {
		return err
	}
	status, receipt := receiptOf(ended, a.now())
	return reply(w, status, receipt)
}

func (a *API) sessionStatus(w http.ResponseWriter, r *http.Request) error {
	caller, done, err := a.admitCaller(r, binding.SessionToken)
	if err != nil {
		return err
	}
	defer done()
	status, err := a.Issuer.Status(r.Context(), caller, chi.URLParam(r, "id"))
	if err != nil {
		return err
	}
	view := sessionView(status.Session)
	view.Seen, view.Leases, view.LeasesOmitted = status.Seen, leaseViews(status.Leases, a.now()), status.Omitted
	return reply(w, http.StatusOK, view)
}

func (a *API) listActions(w http.ResponseWriter, r *http.Request) error {
	caller, done, err := a.admitCaller(r, binding.TurnToken)
	if err != nil {
		return err
	}
	defer done()
	actions, err := a.Issuer.Offers(r.Context(), caller)
	if err != nil {
		return err
	}
	var body api.Actions
	for _, action := range actions {
		body.Actions = append(body.Actions, api.Action{
			Name: action.Name, Description: action.Description, Labels: action.Labels, Backend: action.Backend, Ask: action.Ask,
			TTL: api.Duration(action.TTL), MaxTTL: api.Duration(action.MaxTTL), Schema: action.Schema(),
		})
	}
	return reply(w, http.StatusOK, body)
}
