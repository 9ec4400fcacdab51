package gateway

import (
	"net/http"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/throttle"
)

// Serve returns the handler for the backend's route. It allows each agent up to perSecond requests a second, within
// the budget that it shares with the other gateways. Call it once.
func (b *Backend) Serve(leases Leases, perSecond int, budget *Budget) http.Handler {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.leases, b.budget, b.rates, b.refusalRates = leases, budget, throttle.New(perSecond), throttle.ForMisuse()
	return Isolate(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token := credentials(r)
		if scheme == "" {
			scheme, token = b.config.takeTokenFromSecretPlace(r)
		}
		if err := b.serve(w, r, scheme, token); err != nil {
			b.refuse(w, r, token, err)
		}
	}))
}

// Isolate keeps a browser from running or storing a handler's replies, which share an origin with the console.
func Isolate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// serve authenticates a request, and hands it to its grant's protocol. It returns an error only if it has written
// nothing to w.
func (b *Backend) serve(w http.ResponseWriter, r *http.Request, scheme, token string) error {
	if scheme == "" {
		return refusal.New(refusal.InvalidToken, "Send the lease's token in one header, as Authorization: Bearer TOKEN.")
	}
	l, stored, err := b.leases.OpenLease(r.Context(), token)
	if err != nil {
		return err
	}
	if l == nil {
		return refusal.New(refusal.InvalidToken, "This token is not a lease's.")
	}
	c := b.newCall(w, r, l)
	defer c.finish()
	if stored == nil {
		// There is no handle to serve the lease from, as when it has ended. Such a request takes none of its agent's
		// slots, and Leases.Use reports why the lease is over.
		return c.Deny(refusal.New(refusal.InvalidToken, "This token is not for %s.", b.url()))
	}
	if busy := b.acquireSlot(l.Agents[0]); busy != nil {
		return b.leases.Throttled(l.Agents[0], busy)
	}
	defer b.releaseSlot(l.Agents[0])
	if c.memory, err = b.claimMemory(r, l.Agents[0]); err != nil {
		return err
	}
	defer c.memory.Release()
	scope, why := c.open(stored, scheme == "dpop", token)
	if why != nil {
		return c.Deny(why)
	}
	err = scope.Serve(&c.Call)
	// Asking for an event stream is not recorded as a refusal, since every well-behaved MCP client does so.
	if why := refusal.Of(err); why != nil && !c.recorded && why.Reason != protocol.NoEventStream {
		return c.Deny(why)
	}
	return err
}
