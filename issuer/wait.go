package issuer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// watchPoll is how soon a waiting request sees what another replica did.
const watchPoll = 50 * time.Millisecond

// awaitEnds waits for the leases to end, and reports whether all have.
func (i *Issuer) awaitEnds(ctx context.Context, ids []string, deadline time.Time) (allEnded bool, err error) {
	allEnded = true
	for _, id := range ids {
		l, err := i.awaitEnd(ctx, id, deadline)
		if err != nil || !i.now().Before(deadline) {
			return false, err
		}
		allEnded = allEnded && (l == nil || l.State == store.Ended)
	}
	return allEnded, nil
}

// awaitEnd waits for a lease to end, unless its backend has said that it cannot in that time, and returns its latest
// state. That is nil for a lease whose mint failed, which is deleted when it ends.
func (i *Issuer) awaitEnd(ctx context.Context, id string, deadline time.Time) (l *store.Lease, err error) {
	err = i.await(ctx, id, deadline, func() (done bool, err error) {
		l, err = nilIfNotFound(i.store.Read(ctx).Lease(id))
		return l == nil || l.State == store.Ended || l.NotBefore.After(deadline), err
	})
	return l, err
}

// await calls done at least once, and again whenever the record with that id may
// have changed, until it is true or the deadline passes.
func (i *Issuer) await(ctx context.Context, id string, deadline time.Time, done func() (bool, error)) error {
	return i.awaitEvery(ctx, watchPoll, id, deadline, done)
}

// awaitEvery is await with its own interval of looking for what other replicas did.
func (i *Issuer) awaitEvery(ctx context.Context, poll time.Duration, id string, deadline time.Time, done func() (bool, error)) error {
	changed := i.watchers.add(id)
	defer i.watchers.remove(id, changed)
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		left := deadline.Sub(i.now())
		if left <= 0 {
			return nil
		}
		select {
		case <-changed:
		case <-time.After(min(left, poll)):
		case <-i.draining:
			deadline = time.Time{}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Drain makes every request that waits for a lease or an approval answer now, so that a shutdown is quick. Call it
// once.
func (i *Issuer) Drain() { close(i.draining) }

// watchers wakes the requests that wait on a lease or an approval.
type watchers struct {
	mu   sync.Mutex
	byID map[string][]chan struct{}
}

func (w *watchers) add(id string) chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := make(chan struct{}, 1)
	w.byID[id] = append(w.byID[id], c)
	return c
}

func (w *watchers) remove(id string, c chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.byID[id] = slices.DeleteFunc(w.byID[id], func(other chan struct{}) bool { return other == c })
	if len(w.byID[id]) == 0 {
		delete(w.byID, id)
	}
}

func (w *watchers) notify(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.byID[id] {
		signal(c)
	}
}
