package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/server/aauth"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

func (a *API) mountAAuth(r chi.Router) {
	if a.AAuth == nil {
		return
	}
	r.Get("/.well-known/aauth-resource.json", a.handle(func(w http.ResponseWriter, _ *http.Request) error {
		return reply(w, http.StatusOK, a.AAuth.Metadata())
	}))
	r.Post("/v1/aauth/sessions", a.handleWith(func(w http.ResponseWriter, r *http.Request) error {
		err := a.openSignedSession(w, r)
		failure, ok := errors.AsType[*aauth.Error](err)
		if !ok {
			return err
		}
		failure.SetHeaders(w.Header())
		replyProblem(w, http.StatusUnauthorized, failure.Code, "The request is not accepted: "+failure.Detail+".")
		return nil
	}, refuseAsProblem))
}

func (a *API) openSignedSession(w http.ResponseWriter, r *http.Request) error {
	text, err := readBody(w, r)
	if err != nil {
		return err
	}
	signer, err := a.AAuth.Verify(r, text)
	if err != nil {
		return refuseIfKeysUnavailable(err)
	}
	var body struct {
		api.OpenSession
		// RequestID only tells apart requests that are otherwise the same.
		RequestID string `json:"request_id"`
	}
	if err := decodeJSON(text, &body); err != nil {
		return err
	}
	req, err := a.signedSessionRequest(r, signer, body.OpenSession)
	if err != nil {
		return err
	}
	err = a.openVerifiedSession(w, r, req, body.OpenSession)
	// The signature has been verified, so InvalidProof can only mean that it was used before.
	if refused := refusal.Of(err); refused != nil && refused.Reason == refusal.InvalidProof {
		return &aauth.Error{
			Code: aauth.InvalidSignature, Detail: "this signature has been used; sign again, with a new request_id in the body",
		}
	}
	return err
}

// signedSessionRequest finds both identities of a new session. The signature proves the agent or the principal, and
// a token in the body must prove the other.
func (a *API) signedSessionRequest(r *http.Request, signer aauth.Signer, body api.OpenSession) (req issuer.SessionRequest, err error) {
	req = issuer.SessionRequest{Principal: signer.Person, Agent: signer.Agent, Proof: signer.Proof}
	switch byAgent := signer.Agent.Name != ""; {
	case r.Header.Get("Authorization") != "":
		err = refusal.New(refusal.InvalidRequest, "This route takes no Authorization header; open a child session at /v1/sessions.")
	case body.AgentName != "":
		err = refusal.New(refusal.InvalidRequest, "This route takes no agent_name; an AAuth agent token names the agent.")
	case byAgent && body.AgentToken.IsZero():
		req.Principal, err = a.identify(r, tokens.Principal, "principal_token", body.PrincipalToken.Reveal())
	case byAgent:
		err = refusal.New(refusal.InvalidRequest, "The signature already names the agent; send principal_token, and no agent_token.")
	case body.AgentToken.IsZero() || !body.PrincipalToken.IsZero():
		err = refusal.New(refusal.InvalidRequest,
			"A person token names no agent; send the AAuth agent token of the same key as agent_token, and no principal_token.")
	default:
		req.Agent, err = a.AAuth.AgentOf(r.Context(), signer, body.AgentToken.Reveal())
		if failure, ok := errors.AsType[*aauth.Error](err); ok {
			return req, refusal.New(refusal.InvalidToken, "agent_token is not valid: %v.", failure)
		}
	}
	return req, refuseIfKeysUnavailable(err)
}

func refuseIfKeysUnavailable(err error) error {
	if errors.Is(err, tokens.ErrUnavailable) {
		return refusal.New(refusal.ProviderUnavailable, "The token cannot be checked now: %v.", err).Retry(time.Minute)
	}
	return err
}

// refuseAsProblem writes a refusal in AAuth's format. It never answers 401, which would tell the agent that its
// signature failed.
func refuseAsProblem(w http.ResponseWriter, _ *http.Request, refused *refusal.Error) {
	status := cmp.Or(outcomes[refused.Reason].status, http.StatusBadRequest)
	if status == http.StatusUnauthorized {
		status = http.StatusBadRequest
	}
	setRetryAfter(w, refused)
	replyProblem(w, status, string(refused.Reason), refused.Message)
}

// replyProblem writes problem details (RFC 9457), with the member named error that AAuth adds.
func replyProblem(w http.ResponseWriter, status int, code, detail string) {
	body := map[string]string{"error": code, "detail": toPrintableASCII(detail)}
	_ = replyAs(w, "application/problem+json", status, body) // Strings always encode.
}
