package httpapi

import (
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
)

// admitCaller verifies the request's token and proof, and then calls admit.
func (a *API) admitCaller(r *http.Request, kind binding.Kind) (caller issuer.Caller, done func(), err error) {
	if caller, err = a.caller(r); err == nil {
		done, err = a.admit(caller, kind)
	}
	return caller, done, err
}

// admit applies the limits on load to a verified caller. A request that is certain to be refused counts against its
// session's misuses, and any other takes one of its agent's slots. The caller calls done when the request is over.
func (a *API) admit(caller issuer.Caller, kinds ...binding.Kind) (done func(), err error) {
	token := caller.Token
	if isMisuse(caller, kinds...) || !a.now().Before(token.ExpiresAt) {
		return func() {}, a.limiter.admitMisuse(token)
	}
	return a.limiter.admit(token.Agents[0])
}

// isMisuse reports whether the token is of the wrong kind, or came without a proof by the key that it is bound to.
func isMisuse(caller issuer.Caller, kinds ...binding.Kind) bool {
	return !slices.Contains(kinds, caller.Token.Kind) || !caller.HoldsToken()
}

// limiter refuses requests at once when the replica, or one agent, has too many in progress. It never refuses a
// request that ends a turn or a session, or that revokes a credential.
type limiter struct {
	limits         config.Limits
	rates, misuses *throttle.Throttle
	// count has an agent's refusal summarised in the audit log, and returns it.
	count func(agent string, refused *refusal.Error) *refusal.Error

	mu      sync.Mutex
	running int
	byAgent map[string]int
}

func newLimiter(limits config.Limits, count func(string, *refusal.Error) *refusal.Error) *limiter {
	return &limiter{limits: limits, count: count, rates: throttle.New(limits.RequestsPerSecond), misuses: throttle.ForMisuse(), byAgent: map[string]int{}}
}

// admit takes a slot for a request by agent, which is "" if no agent made it. The caller calls done, once or more,
// to free the slot. One agent gets half of the slots at most, so that others are still served.
func (l *limiter) admit(agent string) (done func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.running >= l.limits.ConcurrentRequests:
		return nil, refusal.New(refusal.Overloaded, "The issuer is overloaded; try again shortly.").Retry(time.Second)
	case agent == "":
	case l.byAgent[agent] >= (l.limits.ConcurrentRequests+1)/2:
		return nil, l.count(agent, refusal.New(refusal.RateLimited, "Agent %s has too many requests in progress; try again shortly.", agent).Retry(time.Second))
	case !l.rates.Allow(agent):
		return nil, l.count(agent, refusal.New(refusal.RateLimited, "Agent %s may make %d requests a second; slow down.",
			agent, l.limits.RequestsPerSecond).Retry(time.Second))
	}
	l.running++
	l.byAgent[agent]++
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.running--
		l.byAgent[agent]--
		if l.byAgent[agent] == 0 {
			delete(l.byAgent, agent)
		}
	}), nil
}

// admitMisuse limits a session's requests that are certain to be refused. They do not count against the token's
// agent: otherwise someone with a stolen token could use up that agent's allowance.
func (l *limiter) admitMisuse(token binding.Token) error {
	if l.misuses.Allow(token.Session) {
		return nil
	}
	refused := refusal.New(refusal.RateLimited, "This session's tokens have been misused too often; slow down.").Retry(time.Second)
	refused.Excessive = true
	if len(token.Agents) == 0 {
		return refused
	}
	return l.count(token.Agents[0], refused)
}
