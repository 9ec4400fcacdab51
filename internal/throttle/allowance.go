package throttle

import (
	"maps"
	"sync"
	"time"
)

// Allowance gives each key a rate of something whose cost is known only afterwards, such as bytes written. A key can
// overspend, and its allowance is then exhausted until time has paid the debt.
type Allowance struct {
	PerSecond int
	// Burst is how much a key may spend at once, as the time in which PerSecond pays for it.
	Burst time.Duration

	mu sync.Mutex
	// paidAt is when the rate will have paid for all that each key has spent.
	paidAt  map[string]time.Time
	sweepAt int
}

// Spend charges n to key. No debt takes longer than Burst to pay.
func (a *Allowance) Spend(key string, n int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if a.paidAt == nil {
		a.paidAt = map[string]time.Time{}
	}
	if len(a.paidAt) >= a.sweepAt {
		maps.DeleteFunc(a.paidAt, func(_ string, at time.Time) bool { return at.Before(now) })
		a.sweepAt = max(minKeysBeforeSweep, 2*len(a.paidAt))
	}
	owed := max(a.paidAt[key].Sub(now), 0) + time.Duration(n)*time.Second/time.Duration(a.PerSecond)
	a.paidAt[key] = now.Add(min(owed, 2*a.Burst))
}

// Exhausted reports whether key is in debt.
func (a *Allowance) Exhausted(key string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Until(a.paidAt[key]) > a.Burst
}
