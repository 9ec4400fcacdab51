package broker

import (
	"context"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/client"
)

// A shared lease is replaced in the last tenth of its life, and at most maxRenewEarly early, so that no tool
// starts with one that is about to end.
const maxRenewEarly = 30 * time.Second

// leaseKey says who shares a lease: all who make the call for the process owner, or all in the turn if that is zero.
type leaseKey struct {
	call  string
	owner int
}

// sharedLease remembers the call behind a lease that is shared. It repeats the call with the same id, and the issuer
// returns the same lease, without spending budget, for as long as that is active.
type sharedLease struct {
	mu sync.Mutex
	// call keeps its typed arguments: once the budget is spent, the issuer no longer returns the action's schema.
	call client.Call
	// staleAt is when to start asking for a new lease.
	staleAt time.Time
}

// share returns the lease that is shared under key. If there is none, or it is stale, it gets a new one from acquire,
// and shares that if keep agrees.
func (t *turn) share(
	ctx context.Context, key leaseKey, acquire func() (grantedLease, error), keep func(grantedLease) bool,
) (grantedLease, error) {
	found, _ := t.shared.LoadOrStore(key, &sharedLease{})
	s := found.(*sharedLease)
	s.mu.Lock()
	defer s.mu.Unlock()
	old := grantedLease{call: s.call, shared: true}
	if s.call.ID != "" {
		var err error
		old.Lease, err = t.Acquire(ctx, s.call)
		if err == nil && time.Now().Before(s.staleAt) {
			return old, nil
		}
		if err != nil && client.Reason(err) != "already_used" { // That reason says that the lease has ended.
			return old, err
		}
	}
	got, err := acquire()
	switch {
	case err == nil && keep(got):
		got.shared = true
		s.call, s.staleAt = got.call, got.ExpiresAt.Add(-min(maxRenewEarly, time.Until(got.ExpiresAt)/10))
	case err != nil && ctx.Err() == nil && old.Lease != nil: // The budget may not allow a new lease, and the old one still works.
		return old, nil
	case s.call.ID == "":
		t.shared.Delete(key)
	}
	return got, err
}
