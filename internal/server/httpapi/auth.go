package httpapi

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

// authorization returns the request's scheme, in lower case, and its token.
func authorization(r *http.Request) (scheme, token string, err error) {
	headers := r.Header.Values("Authorization")
	if len(headers) == 1 {
		scheme, token, _ = strings.Cut(headers[0], " ")
	}
	scheme = strings.ToLower(scheme)
	if scheme != "dpop" && scheme != "bearer" {
		return "", "", refusal.New(refusal.InvalidToken, "Send one Authorization header: DPoP TOKEN, or Bearer TOKEN for a token that is bound to no key.")
	}
	return scheme, strings.TrimSpace(token), nil
}

// caller verifies the token in the Authorization header, and its proof.
func (a *API) caller(r *http.Request) (caller issuer.Caller, err error) {
	scheme, raw, err := authorization(r)
	if err == nil {
		caller.Token, err = a.parseToken("The token", raw)
	}
	// With the Bearer scheme any proof is ignored, so the issuer refuses a token that is bound to a key.
	if err == nil && scheme == "dpop" {
		caller.Proof, err = a.proof(r, raw)
	}
	return caller, err
}

// parseToken verifies one of our own tokens; what is its name in error messages. An expired token is not an error
// here, because package issuer can say why it expired, and still lets it repeat an end or read a status.
func (a *API) parseToken(what, raw string) (binding.Token, error) {
	token, err := a.authority.Parse(raw, a.now())
	if err != nil && !errors.Is(err, tokens.ErrExpired) {
		return binding.Token{}, refusal.New(refusal.InvalidToken, "%s is not valid: %v.", what, err)
	}
	return token, nil
}

// proof verifies the request's DPoP proof. It returns the zero Proof if the request has none.
func (a *API) proof(r *http.Request, accessToken string) (binding.Proof, error) {
	headers := r.Header.Values("DPoP")
	switch {
	case len(headers) == 0:
		return binding.Proof{}, nil
	case len(headers) > 1:
		return binding.Proof{}, refusal.New(refusal.InvalidProof, "Send one DPoP header, not %d.", len(headers))
	}
	proof, err := tokens.VerifyProof(headers[0], r.Method, a.url+r.URL.EscapedPath(), accessToken, a.now())
	if err != nil {
		return binding.Proof{}, refusal.New(refusal.InvalidProof, "The DPoP proof is not valid: %v.", err)
	}
	return proof, nil
}

// identify verifies a provider's token; what is its name in error messages.
func (a *API) identify(r *http.Request, role tokens.Role, what, raw string) (binding.Identity, error) {
	if raw == "" {
		return binding.Identity{}, refusal.New(refusal.InvalidRequest, "%s is missing; send a JWT from a provider for: %s.", what, role)
	}
	identity, err := a.verifierFor(role, raw).Verify(r.Context(), role, raw, PeerAddr(r, a.Config().TrustedProxies))
	switch {
	case errors.Is(err, tokens.ErrUnavailable):
		return identity, refusal.New(refusal.ProviderUnavailable, "%s cannot be checked now: %v.", what, err).Retry(5 * time.Second)
	case err != nil:
		return identity, refusal.New(refusal.InvalidToken, "%s is not valid: %v.", what, err)
	}
	return identity, nil
}

// person is an authenticated caller of an admin route, who may turn out to be an admin, an approver or neither.
type person struct {
	binding.Identity
	// hasIssuerKeys is true if the token was signed with the issuer's own keys, as the CLI does on the issuer's
	// host. Such a caller needs no provider, and may do anything.
	hasIssuerKeys bool
}

func (a *API) person(r *http.Request) (person, error) {
	scheme, raw, err := authorization(r)
	if err != nil || scheme != "bearer" || raw == "" {
		return person{}, refusal.New(refusal.InvalidToken, "Send an admin's token as Authorization: Bearer TOKEN.")
	}
	if !tokens.IsOurs(raw) {
		identity, err := a.identify(r, tokens.Admin, "The admin token", raw)
		return person{Identity: identity}, err
	}
	token, err := a.authority.Parse(raw, a.now())
	switch {
	case err != nil:
		return person{}, refusal.New(refusal.InvalidToken, "The admin token is not valid: %v.", err)
	case token.Kind != binding.AdminToken:
		return person{}, refusal.New(refusal.InvalidToken, "A %s token is not an admin's.", token.Kind)
	}
	return person{Identity: binding.Identity{Name: token.Principal}, hasIssuerKeys: true}, nil
}

// admin guards a route, and passes on the admin's name. No limit on load applies,
// so that an overloaded issuer can still be told to stop an agent.
func (a *API) admin(h func(w http.ResponseWriter, r *http.Request, admin string) error) http.HandlerFunc {
	return a.handle(func(w http.ResponseWriter, r *http.Request) error {
		p, err := a.person(r)
		if err != nil {
			return err
		}
		if !p.hasIssuerKeys && !a.Config().MayAdminister(p.Identity) {
			return refusal.New(refusal.Forbidden, "%s is not an admin.", p.Name)
		}
		return h(w, r, p.Name)
	})
}
