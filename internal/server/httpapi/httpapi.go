// Package httpapi is the issuer's HTTP API. It verifies tokens and proofs, enforces the limits on size and load, and
// turns refusals into replies. It decides nothing about a session or a lease: package issuer does. An error that is
// not a refusal goes to the log, and its text never reaches the caller.
package httpapi

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/server/aauth"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

// Options is what the API serves.
type Options struct {
	// Config returns the configuration in force, which a reload replaces.
	Config    func() *config.Config
	Issuer    *issuer.Issuer
	Store     store.Store
	Keys      *tokens.Keyring
	Providers *tokens.Providers
	// MCPProvider verifies the access tokens of MCP clients. It is nil unless the config has login.mcp.
	MCPProvider *tokens.Providers
	// LoginVerifiers is from NewLoginVerifiers, and Harness returns what a run with a login is told.
	LoginVerifiers map[tokens.Role]*tokens.Providers
	Harness        func() (api.Harness, error)
	// AAuth is nil unless the config has that section.
	AAuth *aauth.Verifier
	// Services are the token backends, by name.
	Services map[string]Service
	// Accounts has people's own accounts.
	Accounts *account.Keeper
	// Connection adds to a lease's connection what only the server knows.
	Connection func(*issuer.Issued) map[string]string
	// Ready returns why the replica should get no traffic, or nil.
	Ready func(*http.Request) error
	Log   *slog.Logger
}

// Service is a backend whose own service may introspect its tokens.
type Service interface {
	Audience() string
	Authenticate(secret string) bool
}

// API holds the handlers.
type API struct {
	Options
	url       string
	authority *tokens.Authority
	limiter   *limiter
}

// Mount adds the API's routes to r.
func Mount(r chi.Router, opts Options) *API {
	cfg := opts.Config()
	a := &API{Options: opts, url: cfg.URL, authority: tokens.NewAuthority(cfg.URL, opts.Keys), limiter: newLimiter(cfg.Limits, opts.Issuer.Throttled)}

	r.Post("/v1/sessions", a.handle(a.openSession))
	r.Get("/v1/sessions/{id}", a.handle(a.sessionStatus))
	r.Post("/v1/sessions/{id}/turns", a.handle(a.openTurn))
	r.Post("/v1/sessions/{id}/turns/{n}/end", a.handle(a.endTurn))
	r.Post("/v1/sessions/{id}/complete", a.handle(a.complete))
	r.Get("/v1/sessions/{id}/approvals", a.handle(a.listQuestions))
	r.Post("/v1/sessions/{id}/approvals/{approval_id}", a.handle(a.answerQuestion))
	r.Delete("/v1/sessions/{id}/approvals/{approval_id}", a.handle(a.withdrawQuestion))
	r.Get("/v1/actions", a.handle(a.listActions))

	r.Get("/v1/login", a.handle(a.describeLogin))
	r.Get("/v1/login/harness", a.handle(a.describeHarness))

	r.Post(tokenPath, a.handle(a.exchange))
	r.Post(revokePath, a.handle(a.release))
	r.Post(introspectPath, a.handle(a.introspect))

	r.Get("/v1/admin/sessions", a.admin(a.listSessions))
	r.Get("/v1/admin/leases", a.admin(a.listLeases))
	r.Get("/v1/admin/audit", a.admin(a.listAudit))
	r.Get("/v1/admin/blocks", a.admin(a.listBlocks))
	r.Delete("/v1/admin/blocks/{id}", a.admin(a.unblock))
	r.Post("/v1/admin/revocations", a.admin(a.revoke))
	r.Get("/v1/admin/accounts", a.admin(a.listAccounts))
	r.Post("/v1/admin/disconnections", a.admin(a.disconnect))
	// Approvers need not be admins, so these check the caller's rights themselves.
	r.Get("/v1/admin/me", a.handle(a.describeAdmin))
	r.Get("/v1/admin/approvals", a.handle(a.listApprovals))
	r.Post("/v1/admin/approvals/{id}", a.handle(a.decideApproval))
	a.mountAAuth(r)

	r.Get("/.well-known/oauth-authorization-server", a.handle(a.metadata))
	r.Get("/.well-known/openid-configuration", a.handle(a.metadata))
	a.mountResourceMetadata(r)
	r.Get(jwksPath, a.handle(a.jwks))
	r.Get("/healthz", a.handle(healthy))
	r.Get("/readyz", a.handle(a.ready))

	r.NotFound(a.handle(func(http.ResponseWriter, *http.Request) error {
		return refusal.New(refusal.NotFound, "There is no such route.")
	}))
	return a
}

func (a *API) now() time.Time { return a.Store.Now() }
