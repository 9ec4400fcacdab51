package httpapi

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// Agents with no request in progress are forgotten when there are this many.
const maxAgentsTracked = 50_000

// Each refusal of a genuine token is an audit record, so a session's misused tokens
// are answered only so often.
const (
	misusesPerSecond = 10
	misuseBurst      = 200
)

// load refuses quickly what the replica has no room for. It never refuses an end
// or a revocation.
type load struct {
	limits config.Limits

	mu      sync.Mutex
	running int
	waiting int
	agents  map[string]*agentLoad
}

type agentLoad struct {
	rate    *rate.Limiter
	running int
}

func newLoad(limits config.Limits) *load {
	return &load{limits: limits, agents: map[string]*agentLoad{}}
}

// admit takes a place for a request of an agent, or of no agent if that is "". One
// agent gets half of the places at most, so that others are still served.
func (l *load) admit(agent string) (done func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := &agentLoad{}
	if agent != "" {
		own = l.of(agent, l.limits.RequestsPerSecond, l.limits.RequestsPerSecond)
	}
	switch {
	case l.running >= l.limits.ConcurrentRequests:
		return nil, refusal.New(refusal.Overloaded, "The issuer is overloaded; try again shortly.").Retry(time.Second)
	case own.running >= (l.limits.ConcurrentRequests+1)/2:
		return nil, refusal.New(refusal.RateLimited, "Agent %s has too many requests in progress; try again shortly.", agent).Retry(time.Second)
	case own.rate != nil && !own.rate.Allow():
		return nil, refusal.New(refusal.RateLimited, "Agent %s may make %d requests a second; slow down.", agent, l.limits.RequestsPerSecond).Retry(time.Second)
	}
	l.running++
	own.running++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.running--
		own.running--
	}, nil
}

// admitMisuse is for a request that is sure to be refused. It takes nothing from the
// token's agent, whom a thief could otherwise starve.
func (l *load) admitMisuse(session string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// An agent's name has a colon, and a session's id has none.
	if !l.of(session, misusesPerSecond, misuseBurst).rate.Allow() {
		return refusal.New(refusal.RateLimited, "This session's tokens have been misused too often; slow down.").Retry(time.Second)
	}
	return nil
}

func (l *load) of(agent string, perSecond, burst int) *agentLoad {
	if own := l.agents[agent]; own != nil {
		return own
	}
	if len(l.agents) >= maxAgentsTracked {
		for name, other := range l.agents {
			if other.running == 0 {
				delete(l.agents, name)
			}
		}
	}
	l.agents[agent] = &agentLoad{rate: rate.NewLimiter(rate.Limit(perSecond), burst)}
	return l.agents[agent]
}

// admitEnd returns how long an end may wait for its receipt. When too many are
// waiting, the end still commits, and is answered at once.
func (l *load) admitEnd(wait time.Duration) (allowed time.Duration, done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting >= l.limits.ConcurrentRequests {
		return 0, func() {}
	}
	l.waiting++
	return wait, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiting--
	}
}
