package gateway

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// renewEvery is how often a busy serving lock is renewed. That is also how soon this replica learns of a
	// revocation that another replica made.
	renewEvery = 500 * time.Millisecond
	// idleGrace is how long a lock with no request is kept, so that a series of requests does not cost a store write
	// to release it after each one.
	idleGrace = 50 * time.Millisecond
)

// servingLock lets this replica proxy one lease's requests. It is recorded in the store with an expiry time, and a
// revocation on another replica waits until it is released or has expired. Several replicas may each have one for
// the same lease.
//
// Its context ends at the recorded expiry, whether or not the store can be reached, and that cancels the requests.
type servingLock struct {
	name   string
	lease  *store.Lease
	now    func() time.Time
	ctx    context.Context
	cancel context.CancelFunc

	// requests and idleSince are guarded by Backend.mu.
	requests  int
	idleSince time.Time
	// endsWithLease, also guarded by Backend.mu, says that the end of the lease will release the lock in the store.
	endsWithLease bool
	// retired is closed once the lock has no request in flight and can get no new one.
	retired chan struct{}

	// mu guards until, which is the expiry that the store has recorded, and the timer that cancels ctx then.
	mu     sync.Mutex
	until  time.Time
	expiry *time.Timer
}

// extend moves the lock's expiry to a later time, which the store must already have committed.
func (lock *servingLock) extend(until time.Time) {
	lock.mu.Lock()
	defer lock.mu.Unlock()
	if !until.After(lock.until) {
		return
	}
	if lock.expiry != nil {
		lock.expiry.Stop()
	}
	lock.until, lock.expiry = until, time.AfterFunc(until.Sub(lock.now()), lock.cancel)
}

// valid reports whether requests may still be served. It reads the clock as well as the context, because a process
// that was paused may resume before its timers fire.
func (lock *servingLock) valid() bool {
	lock.mu.Lock()
	defer lock.mu.Unlock()
	return lock.ctx.Err() == nil && lock.now().Before(lock.until)
}

// timeLeft returns how long the serving lock lasts, as the store has it.
func (lock *servingLock) timeLeft() time.Duration {
	lock.mu.Lock()
	defer lock.mu.Unlock()
	return lock.until.Sub(lock.now())
}

// acquireLock adds a request to its lease's serving lock, and creates the lock if there is none. It must be called
// before the request is recorded, so that a revocation on this replica finds every request that the store allowed.
func (b *Backend) acquireLock(l *store.Lease) (*servingLock, *refusal.Error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lock := b.locks[l.ID]
	switch {
	case b.lifetime.Err() != nil || lock != nil && lock.ctx.Err() != nil:
		return nil, refusal.New(refusal.Overloaded, "The gateway is ending earlier requests; try again shortly.").Retry(time.Second)
	case lock == nil:
		lock = &servingLock{name: b.replica + rand.Text()[:10], lease: l, now: b.env.Now, retired: make(chan struct{})}
		lock.ctx, lock.cancel = context.WithCancel(b.lifetime) //nolint:gosec // retire calls it.
		b.locks[l.ID] = lock
		b.work.Go(func() { b.maintainLock(lock) })
	}
	lock.requests++
	return lock, nil
}

// releaseLock removes a finished request from its serving lock.
func (b *Backend) releaseLock(lock *servingLock) {
	b.mu.Lock()
	defer b.mu.Unlock()
	lock.requests--
	lock.idleSince = time.Now()
	if lock.requests == 0 && lock.ctx.Err() != nil {
		b.retire(lock)
	}
}

// retire takes a serving lock that has no request out of use. The caller must hold b.mu. It is safe to repeat.
func (b *Backend) retire(lock *servingLock) {
	if b.locks[lock.lease.ID] == lock {
		delete(b.locks, lock.lease.ID)
		lock.cancel()
		close(lock.retired)
	}
}

// maintainLock renews a serving lock while it has requests, retires it once it is idle, and then releases it in the
// store.
func (b *Backend) maintainLock(lock *servingLock) {
	ticker := time.NewTicker(idleGrace)
	defer ticker.Stop()
	for renewed := time.Now(); ; {
		select {
		case <-lock.retired:
			if lock.endsWithLease {
				return
			}
			if err := b.leases.LetGo(b.lifetime, lock.lease, lock.name); err != nil && b.lifetime.Err() == nil {
				b.env.Log.Warn("cannot release a serving lock, so its lease's end may be reported late", "lease", lock.lease.ID, "error", err)
			}
			return
		case <-ticker.C:
		}
		b.mu.Lock()
		busy := lock.requests > 0
		if !busy && time.Since(lock.idleSince) >= idleGrace {
			b.retire(lock)
		}
		b.mu.Unlock()
		if busy && lock.ctx.Err() == nil && time.Since(renewed) >= renewEvery {
			renewed = time.Now()
			b.renew(lock)
		}
	}
}

func (b *Backend) renew(lock *servingLock) {
	select {
	case <-b.leases.Draining():
		return // The issuer is shutting down. Requests in flight may run until the lock lapses.
	default:
	}
	until, err := b.leases.Renew(lock.ctx, lock.lease, lock.name)
	switch {
	case err != nil && lock.ctx.Err() == nil:
		b.env.Log.Warn("cannot renew a serving lock, so its requests may be cut", "lease", lock.lease.ID, "error", err)
	case err != nil:
	case until.IsZero(): // The lease has been stopped.
		lock.cancel()
	default:
		lock.extend(until)
	}
}

// cancelLocalRequests cancels a lease's requests on this replica, and waits until they have returned.
func (b *Backend) cancelLocalRequests(ctx context.Context, lease string) error {
	b.mu.Lock()
	lock := b.locks[lease]
	if lock == nil {
		b.mu.Unlock()
		return nil
	}
	lock.cancel()
	if lock.requests == 0 {
		b.retire(lock)
	}
	b.mu.Unlock()
	select {
	case <-lock.retired:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for a request to end: %w", ctx.Err())
	}
}

// whenDone calls f when ctx ends, unless stop has been called. Once stop has returned, f is not running.
func whenDone(ctx context.Context, f func()) (stop func()) {
	finished := make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		f()
		close(finished)
	})
	return func() {
		if !cancel() {
			<-finished
		}
	}
}
