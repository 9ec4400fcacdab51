package httpapi

import (
	"cmp"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

func (a *API) listQuestions(w http.ResponseWriter, r *http.Request) error {
	caller, done, err := a.admitCaller(r, binding.SessionToken)
	if err != nil {
		return err
	}
	defer done()
	query, err := readQuery(r, "wait")
	if err != nil {
		return err
	}
	wait, err := parseWait(query.Get("wait"), 0)
	if err != nil {
		return err
	}
	questions, err := a.Issuer.Questions(r.Context(), caller, chi.URLParam(r, "id"), wait, done)
	if err != nil {
		return err
	}
	var body api.Questions
	for _, q := range questions {
		view := a.questionView(q.Question)
		view.AgentSays = q.Says
		body.Questions = append(body.Questions, view)
	}
	return reply(w, http.StatusOK, body)
}

func (a *API) answerQuestion(w http.ResponseWriter, r *http.Request) error {
	id, body := chi.URLParam(r, "approval_id"), api.Answer{}
	if err := cmp.Or(checkParameter("approval_id", id), readJSON(w, r, &body)); err != nil {
		return err
	}
	caller, done, err := a.admitCaller(r, binding.SessionToken)
	if err != nil {
		return err
	}
	defer done()
	answer, err := replyOf(body)
	if err != nil {
		return err
	}
	q, err := a.Issuer.AnswerQuestion(r.Context(), caller, chi.URLParam(r, "id"), id, answer)
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, a.questionView(q))
}

func replyOf(body api.Answer) (store.Reply, error) {
	reach := store.Reply(cmp.Or(body.For, string(store.YesForCall)))
	switch {
	case body.Decision != "approve" && body.Decision != "deny":
		return "", refusal.New(refusal.InvalidRequest, "decision must be approve or deny.")
	case reach != store.YesForCall && reach != store.YesForTurn:
		return "", refusal.New(refusal.InvalidRequest, "for must be call or turn.")
	case body.Decision == "approve":
		return reach, nil
	case reach == store.YesForTurn:
		return "", refusal.New(refusal.InvalidRequest, "A no is for one call; leave out for, or end the turn.")
	}
	return store.No, nil
}

// withdrawQuestion takes none of the limiter's slots, since like an end it only takes authority away.
func (a *API) withdrawQuestion(w http.ResponseWriter, r *http.Request) error {
	session, id := chi.URLParam(r, "id"), chi.URLParam(r, "approval_id")
	caller, err := a.caller(r)
	if err == nil && (isMisuse(caller, binding.SessionToken) || caller.Token.Session != session) {
		err = a.limiter.admitMisuse(caller.Token)
	}
	if err := cmp.Or(err, checkParameter("approval_id", id)); err != nil {
		return err
	}
	q, err := a.Issuer.WithdrawQuestion(r.Context(), caller, session, id)
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, a.questionView(q))
}

func (a *API) questionView(q *store.Question) api.Question {
	v := api.Question{
		ID: q.ID, State: string(q.Verdict), Agent: q.Agents[0], SessionID: q.Session, Turn: q.Turn, CallID: q.CallID,
		Action: q.Action, Args: q.Args, Description: q.Description, Backend: q.Backend, Grant: q.Grant,
		TTL: api.Duration(q.TTLSeconds * float64(time.Second)), CreatedAt: q.CreatedAt, ExpiresAt: q.ExpiresAt, Cause: q.Cause,
		Tool: q.Tool.Name, Input: q.Tool.Input,
	}
	switch {
	case q.Reply == store.YesForCall:
		v.For = "call"
	case q.Reply == store.YesForTurn || q.Reply == store.Covered:
		v.For = "turn"
	case q.Verdict == store.Undecided && !q.Waiting(a.now()):
		v.State = "expired"
	}
	return v
}
