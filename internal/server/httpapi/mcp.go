package httpapi

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/issuer"
)

// MCPPath is the route of the MCP server.
const MCPPath = "/mcp"

// MCPHandler answers one message of a caller whose token is genuine. It must have the issuer check that caller before
// it writes anything. It calls done before any long wait, to free the request's slot. A refusal becomes the reply.
type MCPHandler func(w http.ResponseWriter, r *http.Request, body []byte, caller issuer.Caller, done func()) error

// MCP returns the handler of MCPPath. It authenticates the client and applies the limits on load, and then calls serve
// for a turn token, or serveSignedIn for a person's access token.
func (a *API) MCP(serve MCPHandler, serveSignedIn MCPLoginHandler) http.HandlerFunc {
	own, _ := url.Parse(a.url) // The config has checked it.
	return a.handleWith(func(w http.ResponseWriter, r *http.Request) error {
		for _, origin := range r.Header.Values("Origin") {
			if !strings.EqualFold(origin, own.Scheme+"://"+own.Host) {
				return refusal.New(refusal.Forbidden, "A web page of another origin may not use this server.")
			}
		}
		body, err := readBody(w, r)
		if err != nil {
			return err
		}
		if a.isForLogin(r) {
			return a.serveSignedIn(w, r, body, serveSignedIn)
		}
		caller, done, err := a.admitCaller(r, binding.TurnToken)
		if err != nil {
			return err
		}
		defer done()
		if isMisuse(caller, binding.TurnToken) || !a.now().Before(caller.Token.ExpiresAt) {
			// The issuer says why, and records it, before any backend hears of the request.
			if err := a.Issuer.Confirm(r.Context(), caller); err != nil {
				return err
			}
			return refusal.New(refusal.InvalidToken, "This token has expired; ask for a new one.")
		}
		return serve(w, r, body, caller, done)
	}, a.refuseMCP)
}
