package httpapi

import (
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/tokens"
)

// With login.mcp, the MCP server is also an OAuth protected resource, whose authorization server is the login provider.

const resourceMetadataPath = "/.well-known/oauth-protected-resource"

// MCPLoginHandler is an MCPHandler for a client that a person has signed in, which has no session of its own.
type MCPLoginHandler func(w http.ResponseWriter, r *http.Request, body []byte, principal binding.Identity, agent string, done func()) error

func (a *API) mountResourceMetadata(r chi.Router) {
	if a.MCPProvider == nil {
		return
	}
	r.Get(resourceMetadataPath+MCPPath, a.handle(a.resourceMetadata))
	// Some clients look only here. It names the same resource, since a token for the whole issuer could be a principal's.
	r.Get(resourceMetadataPath, a.handle(a.resourceMetadata))
}

// resourceMetadata serves the document of RFC 9728.
func (a *API) resourceMetadata(w http.ResponseWriter, _ *http.Request) error {
	cfg := a.Config()
	return reply(w, http.StatusOK, struct {
		Resource string   `json:"resource"`
		Servers  []string `json:"authorization_servers"`
		Methods  []string `json:"bearer_methods_supported"`
		Scopes   []string `json:"scopes_supported,omitempty"`
	}{a.url + MCPPath, []string{cfg.Login.MCPProvider().Issuer}, []string{"header"}, cfg.Login.MCP.OAuthScopes})
}

// isForLogin reports whether a request to the MCP server must show a token of the login provider.
func (a *API) isForLogin(r *http.Request) bool {
	_, raw, _ := authorization(r) // Without a token, the client is told where to get one.
	return a.MCPProvider != nil && !tokens.IsOurs(raw)
}

// serveSignedIn verifies the login provider's access token, and passes the request on.
func (a *API) serveSignedIn(w http.ResponseWriter, r *http.Request, body []byte, serve MCPLoginHandler) error {
	scheme, raw, _ := authorization(r)
	if scheme != "bearer" || raw == "" {
		return refusal.New(refusal.InvalidToken,
			"Sign in, and send the provider's access token as Authorization: Bearer TOKEN; or send a turn token.")
	}
	principal, err := a.MCPProvider.Verify(r.Context(), tokens.Principal, raw, PeerAddr(r, a.Config().TrustedProxies))
	switch {
	case errors.Is(err, tokens.ErrUnavailable):
		return refusal.New(refusal.ProviderUnavailable, "The access token cannot be checked now: %v.", err).Retry(5 * time.Second)
	case err != nil:
		return refusal.New(refusal.InvalidToken, "The access token is not valid: %v.", err)
	}
	// The agent's name comes from the config. If it came from the token, a client could shed a block by registering again.
	agent := policy.OwnAgent(principal.Name, a.Config().Login.MCP.Agent)
	done, err := a.limiter.admit(agent)
	if err != nil {
		return err
	}
	defer done()
	return serve(w, r, body, principal, agent, done)
}

// refuseMCP is refuse, whose challenge also says where to sign in. The holder of a turn token is not sent there.
func (a *API) refuseMCP(w http.ResponseWriter, r *http.Request, refused *refusal.Error) {
	if !a.isForLogin(r) {
		refuse(w, r, refused)
		return
	}
	refuseWith(w, r, refused, func(r *http.Request, code string) string {
		challenge := `Bearer resource_metadata="` + a.url + resourceMetadataPath + MCPPath + `"`
		if scopes := a.Config().Login.MCP.OAuthScopes; len(scopes) > 0 {
			challenge += `, scope="` + strings.Join(scopes, " ") + `"`
		}
		if r.Header.Get("Authorization") != "" { // RFC 6750 names no error to a client that has not tried.
			challenge += `, error="` + code + `"`
		}
		return challenge
	})
}
