// Package throttle limits how often each of many callers may do something.
package throttle

import (
	"maps"
	"sync"

	"golang.org/x/time/rate"
)

// Callers who have their whole burst again are forgotten when there are this many.
const forgetAbove = 10_000

// Each refusal of a genuine token is an audit record, so a session gets only so many.
const (
	misusesPerSecond = 10
	misuseBurst      = 200
)

// Throttle gives each key a rate of its own.
type Throttle struct {
	perSecond, burst int

	mu       sync.Mutex
	limiters map[string]*rate.Limiter
	sweepAt  int
}

// New returns a Throttle with bursts of one second's worth.
func New(perSecond int) *Throttle { return withBurst(perSecond, perSecond) }

// ForMisuse returns a Throttle for the requests of a session that are sure to be refused.
func ForMisuse() *Throttle { return withBurst(misusesPerSecond, misuseBurst) }

func withBurst(perSecond, burst int) *Throttle {
	return &Throttle{perSecond: perSecond, burst: burst, limiters: map[string]*rate.Limiter{}}
}

// Allow reports whether key may go ahead now, and counts it if so.
func (t *Throttle) Allow(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limiters[key] == nil {
		if len(t.limiters) >= t.sweepAt {
			maps.DeleteFunc(t.limiters, func(_ string, l *rate.Limiter) bool { return l.Tokens() >= float64(t.burst) })
			t.sweepAt = max(forgetAbove, 2*len(t.limiters))
		}
		t.limiters[key] = rate.NewLimiter(rate.Limit(t.perSecond), t.burst)
	}
	return t.limiters[key].Allow()
}
