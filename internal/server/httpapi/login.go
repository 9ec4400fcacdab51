package httpapi

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/tokens"
)

// NewLoginVerifiers returns, by role, a verifier of the ID tokens that `issuer login` gets. Their audience is its client's
// id, which need not be the provider's: so a person has one name, at a laptop and behind a front end. A role has none if
// its audience is the issuer's URL, since an ID token does not say which issuer it was meant for.
func NewLoginVerifiers(cfg *config.Config, now func() time.Time) (map[tokens.Role]*tokens.Providers, error) {
	verifiers := map[tokens.Role]*tokens.Providers{}
	for _, role := range []tokens.Role{tokens.Principal, tokens.Admin} {
		provider, client := cfg.Login.Client(role)
		if provider == nil || client.Resource != "" {
			continue
		}
		verifier, err := tokens.NewProviders([]tokens.ProviderConfig{*provider}, now)
		if err != nil {
			return nil, err
		}
		verifiers[role] = verifier
	}
	return verifiers, nil
}

// verifierFor returns the login's verifier for a token that was issued to the login's client, and that is for no
// configured audience. Any other token is for the configured providers to judge.
func (a *API) verifierFor(role tokens.Role, raw string) *tokens.Providers {
	if a.LoginVerifiers[role] == nil {
		return a.Providers
	}
	cfg, claims := a.Config(), jwks.Peek(raw)
	_, client := cfg.Login.Client(role)
	isConfigured := slices.ContainsFunc(cfg.Providers, func(p tokens.ProviderConfig) bool {
		return p.Issuer == claims.Issuer && p.AudienceClaim == "aud" && claims.Audience.Contains(p.Audience)
	})
	if isConfigured || claims.Issuer != client.Provider || !claims.Audience.Contains(client.ClientID) || !claims.IssuedTo(client.ClientID) {
		return a.Providers
	}
	return a.LoginVerifiers[role]
}

// isSignedIn reports whether the token that has proved principal is one that `issuer login` got. A front end holds
// tokens of the same people, but for a client of its own.
func (a *API) isSignedIn(principal binding.Identity, token string) bool {
	provider, client := a.Config().Login.Client(tokens.Principal)
	return provider != nil && strings.HasPrefix(principal.Name, provider.Name+":") && jwks.Peek(token).IssuedTo(client.ClientID)
}

func (a *API) describeLogin(w http.ResponseWriter, _ *http.Request) error {
	cfg := a.Config()
	provider, client := cfg.Login.Client(tokens.Principal)
	if provider == nil {
		return refusal.New(refusal.NotFound, "Nobody can sign in at this issuer, since its config has no login section.")
	}
	login := api.Login{URL: a.url, Principal: client}
	if provider, client := cfg.Login.Client(tokens.Admin); provider != nil {
		login.Admin = &client
	}
	return reply(w, http.StatusOK, login)
}

func (a *API) describeHarness(w http.ResponseWriter, r *http.Request) error {
	scheme, raw, err := authorization(r)
	if err != nil || scheme != "bearer" || raw == "" {
		return refusal.New(refusal.InvalidToken, "Send a principal's token as Authorization: Bearer TOKEN.")
	}
	principal, err := a.identify(r, tokens.Principal, "The principal's token", raw)
	if err != nil {
		return err
	}
	if !a.isSignedIn(principal, raw) {
		return refusal.New(refusal.Forbidden, "The token of %s was not issued by login.provider to login.client_id.", principal.Name)
	}
	done, err := a.limiter.admit(principal.Name)
	if err != nil {
		return err
	}
	defer done()
	harness, err := a.Harness()
	if err != nil {
		a.Log.Error("the tool map cannot be read", "error", err)
		return refusal.New(refusal.Unavailable, "The issuer cannot read its tool map; its log says why.").Retry(time.Minute)
	}
	harness.Principal = principal.Name
	return reply(w, http.StatusOK, harness)
}

func (a *API) describeAdmin(w http.ResponseWriter, r *http.Request) error {
	p, err := a.person(r)
	if err != nil {
		return err
	}
	if cfg := a.Config(); !p.hasIssuerKeys && !cfg.MayAdminister(p.Identity) && !cfg.MayApprove(p.Identity, "") {
		return refusal.New(refusal.Forbidden, "%s is neither an admin nor an approver.", p.Name)
	}
	return reply(w, http.StatusOK, api.Caller{Name: p.Name})
}
