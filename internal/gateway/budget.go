package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/throttle"
)

const (
	// streamWindow is how much of a reply an HTTP/2 upstream may send ahead of an agent that reads slowly. It would
	// be 4 MiB for each request.
	streamWindow = 128 << 10
	// requestBytes is what a request is taken to hold apart from its body: that window, and the buffers of its reply.
	requestBytes = streamWindow + 64<<10
	// bodiesPerAgent is the room for one agent's bodies when it has all the requests in flight that it may.
	bodiesPerAgent = 4 << 20
	// Matching a body takes a few times its size, and a processor. So those over smallBody are matched one at a time
	// for each agent, and parsersInAll at a time in all.
	smallBody    = 16 << 10
	parsersInAll = 4
	// roomWait is how long a request waits for room. It is well within the time that the server allows for the body.
	roomWait = 5 * time.Second
)

// Budget bounds the memory that requests hold in all the gateways of a replica. One agent may have half.
type Budget struct{ memory, parsers *throttle.Budget }

// NewBudget returns the budget for the gateways among all. It lets an agent use any one of them to its limits.
func NewBudget(all map[string]backends.Backend) *Budget {
	var share int64
	for _, backend := range all {
		if b, ok := backend.(*Backend); ok {
			bodies := max(bodiesPerAgent, b.config.MaxBodyBytes, b.config.maxResultBytes())
			share = max(share, int64(b.config.requestsPerAgent())*requestBytes+bodies)
		}
	}
	return &Budget{memory: throttle.NewBudget(share, 2*share), parsers: throttle.NewBudget(1, parsersInAll)}
}

func (c *Config) requestsPerAgent() int { return (c.ConcurrentRequests + 1) / 2 }

// acquireSlot takes one of the ConcurrentRequests slots for a request. One agent gets at most half of them, so that
// other agents are still served.
func (b *Backend) acquireSlot(agent string) *refusal.Error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.inFlight >= b.config.ConcurrentRequests:
		return errBusy()
	case b.byAgent[agent] >= b.config.requestsPerAgent():
		return refusal.New(refusal.RateLimited,
			"Agent %s has too many requests in flight; try again shortly.", agent).Retry(time.Second)
	case !b.rates.Allow(agent):
		return refusal.New(refusal.RateLimited, "Agent %s makes too many requests a second; slow down.", agent).Retry(time.Second)
	}
	b.inFlight++
	b.byAgent[agent]++
	return nil
}

func errBusy() *refusal.Error {
	return refusal.New(refusal.Overloaded, "The gateway is busy; try again shortly.").Retry(time.Second)
}

func (b *Backend) releaseSlot(agent string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	b.byAgent[agent]--
	if b.byAgent[agent] == 0 {
		delete(b.byAgent, agent)
	}
}

// claimMemory waits until there is room for a request, whose body meanwhile stays unread. A body of unknown length
// counts as the largest until it has arrived.
func (b *Backend) claimMemory(r *http.Request, agent string) (*throttle.Claim, error) {
	size := r.ContentLength
	switch {
	case size < 0:
		size = b.config.MaxBodyBytes
	case size > b.config.MaxBodyBytes:
		size = 0 // It will be refused unread.
	}
	claim, why := awaitRoom(r.Context(), b.budget.memory, agent, requestBytes+size)
	if why != nil {
		return nil, why
	}
	return claim, nil
}

// awaitParsing waits until a body of that size may be matched. The caller calls done once it has been.
func (b *Budget) awaitParsing(ctx context.Context, agent string, size int) (done func(), why *refusal.Error) {
	if size <= smallBody {
		return func() {}, nil
	}
	claim, why := awaitRoom(ctx, b.parsers, agent, 1)
	if why != nil {
		return nil, why
	}
	return claim.Release, nil
}

func awaitRoom(ctx context.Context, budget *throttle.Budget, agent string, amount int64) (*throttle.Claim, *refusal.Error) {
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	claim, err := budget.Wait(ctx, agent, amount)
	switch {
	case errors.Is(err, throttle.ErrShareSpent):
		return nil, refusal.New(refusal.RateLimited,
			"Agent %s has too many bytes in flight; send fewer requests at once.", agent).Retry(time.Second)
	case err != nil:
		return nil, errBusy()
	}
	return claim, nil
}

// readBody reads a body for which claimMemory has made room.
func (b *Backend) readBody(r *http.Request) (body []byte, why *refusal.Error) {
	limit := b.config.MaxBodyBytes
	var err error
	switch {
	case r.ContentLength < 0:
		body, err = io.ReadAll(io.LimitReader(r.Body, limit+1))
	case r.ContentLength <= limit:
		body = make([]byte, r.ContentLength)
		_, err = io.ReadFull(r.Body, body)
	}
	switch {
	case r.ContentLength > limit || int64(len(body)) > limit:
		return nil, refusal.New(refusal.TooLarge, "The body is larger than %d bytes.", limit)
	case err != nil:
		return nil, refusal.New(refusal.InvalidRequest, "The body did not arrive whole, or in time.")
	}
	return body, nil
}
