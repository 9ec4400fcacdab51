package github

import (
	"bytes"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
)

const (
	// When a reply names no time to retry, GitHub asks for a wait of a minute, doubled at each further refusal.
	firstCooldown = time.Minute
	// None of GitHub's rate limits has a window longer than an hour.
	longestCooldown = time.Hour
	// revocationHeadStart is how long mints keep waiting after a cooldown on revocations ends, so that the
	// revocations go first.
	revocationHeadStart = 5 * time.Second
)

// requestClass is a group of requests that share a cooldown. Revocations have a class of their own, so they are
// delayed only when GitHub has rate-limited a revocation.
type requestClass struct {
	kind         string
	installation int64
}

var appCalls = requestClass{kind: "the app"}

func tokenUse(installation int64) requestClass    { return requestClass{"the installation", installation} }
func revocations(installation int64) requestClass { return requestClass{"revocations", installation} }

// cooldowns remembers until when GitHub has asked us not to call, because it may ban an app that ignores a rate
// limit.
type cooldowns struct {
	mu      sync.Mutex
	byClass map[requestClass]cooldown
}

type cooldown struct {
	until time.Time
	// backoff is the last wait that we chose ourselves, when GitHub named none.
	backoff time.Duration
}

func (class requestClass) limited(until time.Time) *backends.RetryError {
	return &backends.RetryError{
		At: until, Reason: "GitHub's rate limit holds back " + class.kind + " until " + until.UTC().Format(time.RFC3339),
	}
}

// check returns a RetryError while the class is in a cooldown.
func (c *cooldowns) check(class requestClass, now time.Time) error {
	if until := c.until(class); now.Before(until) {
		return class.limited(until)
	}
	return nil
}

// checkMint refuses to mint a token that could not be used or revoked just now.
func (c *cooldowns) checkMint(installation int64, now time.Time) error {
	if until := c.until(revocations(installation)).Add(revocationHeadStart); now.Before(until) {
		return &backends.RetryError{
			At:     until,
			Reason: "GitHub's rate limit has held back revocations, which go before new tokens; ask again at " + until.UTC().Format(time.RFC3339),
		}
	}
	return c.check(tokenUse(installation), now)
}

func (c *cooldowns) until(class requestClass) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byClass[class].until
}

// observe looks at a reply. If it is a rate limit, observe starts or extends the class's cooldown and returns a
// RetryError. Any other reply after the cooldown resets the back-off.
func (c *cooldowns) observe(class requestClass, r *reply) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	current, known := c.byClass[class]
	coolingDown := r.received.Before(current.until)
	if !r.rateLimited() {
		if known && !coolingDown {
			c.byClass[class] = cooldown{until: current.until}
		}
		return nil
	}
	wait, named := r.retryAfter()
	if !named {
		// Requests that were in flight together count as one refusal.
		if !coolingDown || current.backoff == 0 {
			current.backoff = min(max(firstCooldown, 2*current.backoff), longestCooldown)
		}
		wait = current.backoff
	}
	if until := r.received.Add(min(max(wait, time.Second), longestCooldown)); until.After(current.until) {
		current.until = until
	}
	c.byClass[class] = current
	return class.limited(current.until)
}

func (r *reply) rateLimited() bool {
	if r.status != http.StatusForbidden {
		return r.status == http.StatusTooManyRequests
	}
	// A secondary limit may differ from any other 403 only in its message.
	_, named := r.retryAfter()
	return named || bytes.Contains(bytes.ToLower(r.body), []byte("rate limit"))
}

func (r *reply) retryAfter() (wait time.Duration, named bool) {
	if seconds, err := strconv.ParseInt(r.header.Get("Retry-After"), 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	if at, err := http.ParseTime(r.header.Get("Retry-After")); err == nil {
		return at.Sub(r.date), true
	}
	reset, err := strconv.ParseInt(r.header.Get("X-RateLimit-Reset"), 10, 64)
	return time.Unix(reset, 0).Sub(r.date), err == nil && r.header.Get("X-RateLimit-Remaining") == "0"
}
