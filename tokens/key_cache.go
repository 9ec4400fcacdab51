package tokens

import (
	"context"
	"errors"
	"sync"
	"time"
)

// freshness says how long a provider's keys are believed.
type freshness struct {
	// pause is the least time between loads, whatever tokens arrive.
	pause time.Duration
	// refresh is the age at which keys are loaded again, so that a removed key stops working.
	refresh time.Duration
	// limit is the age up to which they still serve while loads fail.
	limit time.Duration
}

var (
	urlFreshness  = freshness{pause: 5 * time.Second, refresh: 5 * time.Minute, limit: time.Hour}
	fileFreshness = freshness{pause: time.Second, refresh: time.Second, limit: time.Minute}
)

// keyCache holds one provider's keys, and runs one load at a time for all callers.
type keyCache struct {
	source *keySource
	now    func() time.Time
	freshness

	mu       sync.Mutex
	keys     keySet
	loadedAt time.Time
	triedAt  time.Time
	failure  error         // Of the last load.
	loading  chan struct{} // Closed when the running load ends.
}

// get returns the keys that may be used, if any, and the last load's failure, if
// any. missed says that the keys from an earlier call did not verify a token.
func (c *keyCache) get(ctx context.Context, missed bool) (keySet, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	due := missed || c.usable(now) == nil || now.Sub(c.loadedAt).Abs() >= c.refresh
	if due && c.loading == nil && now.Sub(c.triedAt).Abs() >= c.pause {
		c.loading = make(chan struct{})
		// Other callers share the load, so the first one's leaving must not end it.
		go c.load(context.WithoutCancel(ctx))
	}
	// Once a provider is known to be down, those whom the old keys serve don't wait for it.
	servedByOld := !missed && c.failure != nil && c.usable(now) != nil
	if loading := c.loading; due && loading != nil && !servedByOld {
		c.mu.Unlock()
		select {
		case <-loading:
			c.mu.Lock()
		case <-ctx.Done():
			c.mu.Lock()
			return nil, &sourceError{"its keys did not arrive in time", ctx.Err()}
		}
	}
	return c.usable(now), c.failure
}

func (c *keyCache) usable(now time.Time) keySet {
	if c.failure != nil && now.Sub(c.loadedAt) > c.limit {
		return nil
	}
	return c.keys
}

func (c *keyCache) load(ctx context.Context) {
	keys, err := c.source.load(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.triedAt, c.failure = c.now(), err
	// A well-formed set without a key is no outage: the provider has withdrawn them all.
	if err == nil || errors.Is(err, errNoUsableKey) {
		c.keys, c.loadedAt = keys, c.triedAt
	}
	close(c.loading)
	c.loading = nil
}
