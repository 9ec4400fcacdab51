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
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/tokens"
)

// NewLoginVerifiers returns, by role, a verifier of the ID tokens that `issuer login` gets. It is the role's provider
// with the login's client id as the audience, so a person has the same name at a laptop as behind a front end.
//
// A role gets none if its provider's audience is the issuer's URL. The operator then wants tokens that were made for
// this issuer alone, and an ID token does not say which issuer it was meant for.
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
	isForClient := claims.Audience.Contains(client.ClientID) && claims.IssuedTo(client.ClientID)
	if isConfigured || claims.Issuer != client.Provider || !isForClient {
		return a.Providers
	}
	return a.LoginVerifiers[role]
}

// isFromLogin reports whether token, which has been verified as principal's, is one that `issuer login` got. A front
// end holds tokens of the same people, but for a client of its own.
func (a *API) isFromLogin(principal binding.Identity, token string) bool {
	provider, client := a.Config().Login.Client(tokens.Principal)
	return provider != nil && strings.HasPrefix(principal.Name, provider.Name+":") && jwks.Peek(token).IssuedTo(client.ClientID)
}

// describeLogin tells `issuer login` where and how to sign in.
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

// describeHarness gives a signed-in person's run what it would otherwise read from a config file.
func (a *API) describeHarness(w http.ResponseWriter, r *http.Request) error {
	scheme, raw, err := authorization(r)
	if err != nil || scheme != "bearer" || raw == "" {
		return refusal.New(refusal.InvalidToken, "Send a principal's token as Authorization: Bearer TOKEN.")
	}
	principal, err := a.identify(r, tokens.Principal, "The principal's token", raw)
	if err != nil {
		return err
	}
	if !a.isFromLogin(principal, raw) {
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

// ownAgent returns the agent that a verified principal names. Only a person who has signed in with
// `issuer login` may vouch for one.
func (a *API) ownAgent(principal binding.Identity, token, program string) (binding.Identity, error) {
	if !a.isFromLogin(principal, token) {
		return binding.Identity{}, refusal.New(refusal.Forbidden,
			"agent_name needs a principal_token that login.provider issued to login.client_id, "+
				"and is not for a child session; send agent_token.")
	}
	if err := binding.CheckName(program); err != nil {
		return binding.Identity{}, refusal.New(refusal.InvalidRequest, "The agent's name %v.", err)
	}
	return binding.Identity{Name: policy.OwnAgent(principal.Name, program)}, nil
}
