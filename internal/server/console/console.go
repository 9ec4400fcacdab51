// Package console serves the console: pages rendered on the server, which work without scripts and load nothing from
// other sites. Text that an agent chose is always shown as text, with its invisible characters spelled out. A replica
// keeps nothing about a visitor in memory, so any replica can answer any request.
//
// It has two sides, each with a sign-in that is worth nothing on the other: the pages of admins and approvers, and a
// principal's own pages, whose files start with "own".
package console

import (
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	root         = "/console"
	maxFormBytes = 32 << 10
	pageSize     = 50

	contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// The two sides, as values of visit.own and of each parameter named own.
const (
	adminSide = false
	ownSide   = true
)

// Options is what the console shows and acts on.
type Options struct {
	// Config returns the configuration in force, which a reload replaces.
	Config   func() *config.Config
	Issuer   *issuer.Issuer
	Store    store.Store
	Reader   store.ConsoleReader
	Keys     *tokens.Keyring
	Accounts *account.Keeper
	Log      *slog.Logger
}

type console struct {
	Options
	// pages are parsed at the first visit, since they take 2 MiB and most replicas get none.
	pages   func() (map[string]*template.Template, error)
	origins *http.CrossOriginProtection
	// The clients with which admins and principals sign in.
	adminParty, ownParty atomic.Pointer[relyingParty]
}

type handler func(*visit) error

// Mount adds the console's routes to r, under /console.
func Mount(r chi.Router, opts Options) error {
	c := &console{Options: opts, pages: sync.OnceValues(parsePages), origins: http.NewCrossOriginProtection()}
	for _, own := range []bool{adminSide, ownSide} {
		if _, err := c.relyingParty(opts.Config(), own); err != nil {
			return err
		}
	}
	if err := c.origins.AddTrustedOrigin(opts.Config().URL); err != nil {
		return err
	}
	r.Route(root, func(r chi.Router) {
		r.Get("/static/{name}", c.public(serveStatic))
		r.Get("/sign-in", c.public(c.signInPage))
		r.Get("/oidc", c.public(c.startOIDC))
		r.Get("/callback", c.public(c.finishOIDC))
		r.Get("/link", c.public(c.linkPage))
		r.Post("/link", c.public(c.useLink))
		r.Post("/sign-out", c.signedIn(c.signOut))

		r.Get("/", c.signedIn(redirectToStart))
		r.Get("/approvals", c.approver(c.approvals))
		r.Get("/approvals/{id}", c.approver(c.approval))
		r.Post("/approvals/{id}", c.approver(c.decideApproval))

		r.Get("/sessions", c.admin(c.sessions))
		r.Get("/sessions/{id}", c.admin(c.session))
		r.Get("/leases/{id}", c.admin(c.lease))
		r.Get("/revocations", c.admin(c.revocations))
		r.Get("/revoke", c.admin(c.previewRevocation))
		r.Post("/revoke", c.admin(c.revoke))
		r.Get("/receipt", c.admin(c.receipt))
		r.Get("/blocks", c.admin(c.blocks))
		r.Post("/blocks/{id}/lift", c.admin(c.liftBlock))
		r.Get("/audit", c.admin(c.audit))
		r.Get("/audit/export", c.admin(c.export))
		r.Get("/accounts", c.admin(c.accounts))
		r.Get("/disconnect", c.admin(c.previewDisconnection))
		r.Post("/disconnect", c.admin(c.disconnectForAdmin))
		r.Get("/disconnection", c.admin(c.disconnection))

		c.mountOwnPages(r)
		r.NotFound(c.public(noSuchPage))
	})
	return nil
}

func noSuchPage(*visit) error { return refusal.New(refusal.NotFound, "The console has no such page.") }

// public serves a route of the admins' side that needs no sign-in.
func (c *console) public(h handler) http.HandlerFunc { return c.serve(adminSide, h) }

// serve sets the security headers and checks the form. Every route builds on it. own says which side the route is on.
func (c *console) serve(own bool, h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{w: w, r: r, cfg: c.Config(), now: c.Store.Now(), own: own}
		if v.cfg.Console.Disabled {
			http.NotFound(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		err := c.readRequest(v)
		if err == nil {
			err = h(v)
		}
		if err != nil {
			c.fail(v, err)
		}
	}
}

// readRequest parses the query and the form. It refuses a form from another site, and text that the store cannot hold.
func (c *console) readRequest(v *visit) error {
	if c.origins.Check(v.r) != nil {
		return refusal.New(refusal.Forbidden, "This form was sent from another site, so nothing was done.")
	}
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxFormBytes)
	if v.r.ParseForm() != nil {
		return refusal.New(refusal.InvalidRequest, "The address or the form is damaged, or larger than %d KiB.", maxFormBytes>>10)
	}
	texts := []string{v.r.URL.Path}
	for _, values := range v.r.Form {
		texts = append(texts, values...)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return refusal.New(refusal.InvalidRequest, "The address or the form holds bytes that are not text.")
		}
	}
	return nil
}

func redirectToStart(v *visit) error {
	if v.isAdmin() {
		return v.redirect(root + "/sessions")
	}
	return v.redirect(root + "/approvals")
}

// refuseIfNotFound turns the store's ErrNotFound into a refusal for the visitor, and returns any other error
// unchanged.
func refuseIfNotFound(err error, kind, id string) error {
	if errors.Is(err, store.ErrNotFound) {
		return refusal.New(refusal.NotFound, "There is no %s %.80q. Check the id; old records are also pruned.", kind, id)
	}
	return err
}
