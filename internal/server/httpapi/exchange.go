package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	tokenPath = "/oauth/token" //nolint:gosec // A route, not a secret.
	// maxDetailsBytes leaves room for the arguments in an action token.
	maxDetailsBytes = 32 << 10
)

// exchange is RFC 8693.
func (a *API) exchange(w http.ResponseWriter, r *http.Request) error {
	form, err := readForm(w, r)
	if err != nil {
		return err
	}
	if err := checkExchange(form); err != nil {
		return err
	}
	var caller issuer.Caller
	if caller.Token, err = a.parseToken("subject_token", form.Get("subject_token")); err != nil {
		return err
	}
	if caller.Proof, err = a.proof(r, ""); err != nil {
		return err
	}
	done, err := a.admit(caller, binding.TurnToken, binding.ActionToken)
	if err != nil {
		return err
	}
	defer done()
	ask, err := readAsk(form, caller.Token.Kind)
	if err != nil {
		return err
	}
	ask.BeforeWait = done // The issuer bounds waiting requests by itself.
	if form.Get("requested_token_type") == api.TokenTypeAction {
		return a.issueActionToken(w, r, caller, ask, form.Get("holder_jkt"))
	}
	issued, err := a.Issuer.Exchange(r.Context(), caller, ask)
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, a.credentialReply(issued))
}

func checkExchange(form url.Values) error {
	requested := form.Get("requested_token_type")
	switch {
	case form.Get("grant_type") == "":
		return refusal.New(refusal.InvalidRequest, "grant_type is missing; send %s.", api.GrantTypeExchange)
	case form.Get("grant_type") != api.GrantTypeExchange:
		return refusal.New(refusal.UnsupportedGrant, "grant_type must be %s.", api.GrantTypeExchange)
	case form.Get("subject_token") == "":
		return refusal.New(refusal.InvalidRequest, "subject_token is missing; send a turn token or an action token.")
	case !slices.Contains([]string{api.TokenTypeJWT, api.TokenTypeAction}, form.Get("subject_token_type")):
		return refusal.New(refusal.InvalidRequest, "subject_token_type must be %s.", api.TokenTypeJWT)
	case !slices.Contains([]string{"", api.TokenTypeAction, api.TokenTypeCredential, api.TokenTypeAccessToken}, requested):
		return refusal.New(refusal.InvalidRequest, "requested_token_type must be %s, or left out for the credential.", api.TokenTypeAction)
	case cmp.Or(form.Get("actor_token"), form.Get("actor_token_type")) != "":
		return refusal.New(refusal.InvalidRequest, "Leave out actor_token: the subject token names the agent.")
	case form.Get("holder_jkt") != "" && requested != api.TokenTypeAction:
		return refusal.New(refusal.InvalidRequest, "holder_jkt applies only to an action token; a credential is bound to no key.")
	}
	return checkHolder(form.Get("holder_jkt"))
}

func readAsk(form url.Values, kind binding.Kind) (ask issuer.Ask, err error) {
	if ask.Wait, err = parseWait(form.Get("wait"), 0); err != nil {
		return ask, err
	}
	ask.WaitFor, ask.Command, ask.ToolCallID = form.Get("approval_id"), form.Get("command"), form.Get("tool_call_id")
	details := form.Get("authorization_details")
	switch {
	case kind == binding.ActionToken && cmp.Or(details, form.Get("call_id"), form.Get("ttl")) != "":
		return ask, refusal.New(refusal.InvalidRequest, "An action token says what it is for; leave out authorization_details, call_id and ttl.")
	case kind != binding.TurnToken:
		return ask, nil // The issuer refuses the kinds that cannot be exchanged.
	case details == "":
		return ask, refusal.New(refusal.InvalidRequest, "authorization_details is missing; send a JSON list of one action, with its type and args.")
	case len(details) > maxDetailsBytes:
		return ask, refusal.New(refusal.InvalidDetails, "authorization_details is too large; the most is %d KiB.", maxDetailsBytes>>10)
	}
	var calls []binding.Call
	if err := api.DecodeStrict([]byte(details), &calls); err != nil {
		return ask, refusal.New(refusal.InvalidDetails, "In authorization_details, %v.", err)
	}
	if len(calls) != 1 {
		return ask, refusal.New(refusal.InvalidDetails, "authorization_details must have exactly one element; make one exchange for each action.")
	}
	ask.Call, ask.CallID = calls[0], form.Get("call_id")
	if ask.TTL, err = parseDuration("ttl", form.Get("ttl"), 0); err == nil && ask.TTL == 0 && form.Get("ttl") != "" {
		err = refusal.New(refusal.InvalidRequest, "ttl must be 1s or more; leave it out for the action's default.")
	}
	return ask, err
}

func (a *API) issueActionToken(w http.ResponseWriter, r *http.Request, caller issuer.Caller, ask issuer.Ask, holder string) error {
	token, err := a.Issuer.Authorize(r.Context(), caller, ask, holder)
	if err != nil {
		return err
	}
	signed, err := a.sign(token)
	if errors.Is(err, tokens.ErrTooLarge) {
		return refusal.New(refusal.InvalidDetails, "The arguments are too large for an action token; exchange the turn token for the credential directly.")
	}
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, api.Exchanged{
		AccessToken: signed, TokenType: "N_A", IssuedTokenType: api.TokenTypeAction,
		ExpiresIn: a.secondsUntil(token.ExpiresAt), ExpiresAt: token.ExpiresAt, AuthorizationDetails: []binding.Call{token.Call},
	})
}

func (a *API) credentialReply(issued *issuer.Issued) api.Exchanged {
	l, connection := issued.Lease, a.Connection(issued)
	body := api.Exchanged{
		AccessToken: api.Secret{Value: issued.AccessToken}, TokenType: "N_A", IssuedTokenType: api.TokenTypeCredential,
		ExpiresIn: a.secondsUntil(l.ExpiresAt), ExpiresAt: l.ExpiresAt, ValidUntil: l.ValidUntil, LeaseID: l.ID, ConsentID: l.Consent,
		AuthorizationDetails: []binding.Call{{Type: l.Action, Args: l.Args}},
		Credential:           map[string]api.Secret{}, Connection: connection,
	}
	for name, value := range issued.Fields {
		body.Credential[name] = api.Secret{Value: value}
	}
	if !issued.Fields["token"].IsZero() {
		body.TokenType, body.IssuedTokenType = cmp.Or(issued.Connection["scheme"], "Bearer"), api.TokenTypeAccessToken
	}
	for _, b := range a.Config().Backends {
		if b.Name != l.Backend {
			continue
		}
		body.BackendType = b.Type
		if deliverer, ok := b.Driver.(backends.Deliverer); ok {
			body.Delivery = new(api.Delivery(deliverer.Deliver(backends.Credential{Fields: issued.Fields, Connection: connection})))
		}
	}
	return body
}

// secondsUntil is never zero, which some clients read as "does not expire".
func (a *API) secondsUntil(t time.Time) int {
	return max(1, int(t.Sub(a.now()).Round(time.Second)/time.Second))
}
