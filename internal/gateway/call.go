package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
)

// call is the state of one request whose token belongs to a lease. It is the protocol.Core of its own Call.
type call struct {
	protocol.Call
	backend *Backend
	memory  *throttle.Claim
	proof   binding.Proof
	maxUses int
	secret  secret.Value
	// sent is the form in which the secret last went upstream, and so the one to mask.
	sent secret.Value
	// recorded is set once the store has been asked to record the request, and counted if some max_uses counts it.
	recorded, counted bool

	// ownsDeadlines is set once BeginSlowCheck has taken over the connection's deadlines.
	ownsDeadlines bool
	// lock is set once the request may be served. ctx ends with it, or when the agent hangs up.
	lock *servingLock
	ctx  context.Context
	// cleanups run in reverse when the request ends.
	cleanups []func()
}

func (b *Backend) newCall(w http.ResponseWriter, r *http.Request, l *store.Lease) *call {
	path := cmp.Or(strings.TrimPrefix(r.URL.EscapedPath(), Route(b.env.Name)), "/")
	c := &call{backend: b}
	c.Call = protocol.Call{
		Core: c, Writer: w, Request: r, Path: path, Lease: l, URL: b.url(), Upstream: b.config.Upstream,
		Summary: fmt.Sprintf("%.16s %.300s", r.Method, protocol.WithoutTokens(path)), SecretParameter: b.config.SecretQuery,
	}
	return c
}

func (c *call) finish() {
	for i := len(c.cleanups) - 1; i >= 0; i-- {
		c.cleanups[i]()
	}
}

// open reads the lease's handle, checks the request's proof, and returns what the lease allows.
func (c *call) open(stored []byte, usesDPoP bool, token string) (_ protocol.Scope, why *refusal.Error) {
	b := c.backend
	var h handle
	err := json.Unmarshal(stored, &h)
	scope, _ := b.scopeOf(&h.Scope)
	if c.Lease.Backend != b.env.Name || err != nil || scope == nil || h.Upstream != b.config.Upstream {
		return nil, refusal.New(refusal.InvalidToken, "This token is not for %s.", b.url())
	}
	if forTool, ok := c.Request.Context().Value(toolRequestKey{}).(*toolRequest); ok {
		h.LinkKey, h.Scope.DPoP = forTool.linkKey, false
		forTool.mask = c.mask
	}
	if usesDPoP || h.Scope.DPoP {
		if c.proof, why = b.proof(c.Request, c.Lease, usesDPoP, token); why != nil {
			return nil, why
		}
	}
	if !b.matchesSecretSource(&h) {
		return nil, refusal.New(refusal.InvalidToken, "The backend has changed since this token was minted; ask for a new one.")
	}
	c.maxUses, c.secret, c.LinkKey = h.Scope.MaxUses, secret.New(h.Secret), h.LinkKey
	return scope, nil
}

// ReadBody implements protocol.Core.
func (c *call) ReadBody(inspect func(body []byte) error) error {
	body, why := c.backend.readBody(c.Request)
	if why != nil {
		return why
	}
	c.memory.Shrink(requestBytes + int64(len(body)))
	done, why := c.backend.budget.awaitParsing(c.Request.Context(), c.Lease.Agents[0], len(body))
	if why != nil {
		return why
	}
	defer done()
	return inspect(body)
}

// prepare gets the upstream's secret and joins the lease's serving lock, unless it has done so.
func (c *call) prepare() (why *refusal.Error) {
	b := c.backend
	if c.lock != nil {
		return nil
	}
	if b.source != nil {
		if c.secret, why = b.secretFor(c.Request.Context(), c.Lease.Principal); why != nil {
			return why
		}
	}
	if c.lock, why = b.acquireLock(c.Lease); why != nil {
		return why
	}
	ctx, cancel := context.WithCancel(c.lock.ctx)
	stop := context.AfterFunc(c.Request.Context(), cancel)
	c.ctx = ctx
	c.cleanups = append(c.cleanups, func() {
		stop()
		cancel()
		b.releaseLock(c.lock)
	})
	return nil
}

// mask overwrites the secret in p, if one has been sent, and returns p.
func (c *call) mask(p []byte) []byte {
	if c.sent.IsZero() {
		return p
	}
	return c.backend.redactor(c.sent).mask(p)
}

// Record implements protocol.Core.
func (c *call) Record(use protocol.Use) error {
	if why := c.prepare(); why != nil {
		return c.Deny(why)
	}
	charged := issuer.Use{Hold: c.lock.name}
	for _, detail := range use.Details {
		detail = string(c.mask([]byte(detail))) // It may quote an earlier reply.
		charged.Details = append(charged.Details, protocol.WithoutTokens(detail))
	}
	if use.Counts {
		charged.MaxUses, charged.Quotas, charged.Charged = c.maxUses, use.Quotas, use.Charged
	}
	quota, hasRoom := c.Lease.WithRoom(charged.Quotas)
	c.counted = c.counted || charged.MaxUses > 0 || quota.MaxUses > 0
	until, err := c.use(charged, !hasRoom || charged.MaxUses > 0 && c.Lease.Uses >= charged.MaxUses)
	if err == nil {
		c.lock.extend(until)
		c.proof = binding.Proof{} // It is used up, and a further record of this request needs none.
	}
	return err
}

// Deny implements protocol.Core.
func (c *call) Deny(why *refusal.Error) error {
	why = why.Saying("%s", protocol.WithoutTokens(why.Message))
	_, err := c.use(issuer.Use{Refused: why}, true)
	return err
}

// use has the issuer decide and record the request. It returns an error for every refused request.
func (c *call) use(use issuer.Use, willBeRefused bool) (until time.Time, err error) {
	b, l := c.backend, c.Lease
	c.recorded = true
	// Every refusal is written to the audit log, so their rate is limited for each session.
	if willBeRefused && !b.refusalRates.Allow(l.Session) {
		why := refusal.New(refusal.RateLimited, "This session has been refused too often; slow down.").Retry(time.Second)
		return until, b.leases.Throttled(l.Agents[0], why)
	}
	use.Request, use.Proof = protocol.WithoutTokens(c.Summary), c.proof
	// The request is recorded even if the caller has hung up.
	return b.leases.Use(context.WithoutCancel(c.Request.Context()), l, use)
}

// Result implements protocol.Core.
func (c *call) Result(details []string) {
	for i, detail := range details {
		details[i] = protocol.WithoutTokens(string(c.mask([]byte(detail))))
	}
	if err := c.backend.leases.RecordResult(context.WithoutCancel(c.Request.Context()), c.Lease, details); err != nil {
		c.backend.env.Log.Error("cannot record what the upstream answered", "lease", c.Lease.ID, "error", err)
	}
}
