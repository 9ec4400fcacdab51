package issuer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// watchPoll is how soon a waiting request sees what another replica did.
const watchPoll = 50 * time.Millisecond

// awaitEnds brings each lease up to date, waiting up to wait in all for them to
// end. It does not wait for one that cannot end in that time.
func (i *Issuer) awaitEnds(ctx context.Context, leases []*store.Lease, wait time.Duration) error {
	deadline := i.now().Add(wait)
	for n, l := range leases {
		if l.State == store.Ended {
			continue
		}
		err := i.await(ctx, l.ID, deadline, func() (bool, error) {
			current, err := i.store.Read(ctx).Lease(l.ID)
			if errors.Is(err, store.ErrNotFound) {
				// Its mint failed, and it has been cleaned up.
				gone := *l
				gone.State, gone.How, gone.EndedAt, gone.Error = store.Ended, backends.Accepted, i.now(), ""
				current, err = &gone, nil
			}
			if err != nil {
				return false, err
			}
			leases[n] = current
			return current.State == store.Ended || current.NotBefore.After(deadline), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// await calls done at least once, and again whenever the record with that id may
// have changed, until it is true or the deadline passes.
func (i *Issuer) await(ctx context.Context, id string, deadline time.Time, done func() (bool, error)) error {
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
		case <-time.After(min(left, watchPoll)):
		case <-i.draining:
			deadline = time.Time{}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Drain cuts every wait short, so that a shutdown need not sit them out. Call it once.
func (i *Issuer) Drain() { close(i.draining) }

// watchers wakes the requests that wait on a lease or an approval.
type watchers struct {
	mu   sync.Mutex
	byID map[string][]chan struct{}
}

func (w *watchers) add(id string) chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byID == nil {
		w.byID = map[string][]chan struct{}{}
	}
	c := make(chan struct{}, 1)
	w.byID[id] = append(w.byID[id], c)
	return c
}

func (w *watchers) remove(id string, c chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byID[id] = slices.DeleteFunc(w.byID[id], func(other chan struct{}) bool { return other == c }); len(w.byID[id]) == 0 {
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
