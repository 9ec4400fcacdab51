package issuer

import (
	"context"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// EndLeasesAt stops a principal's leases of one backend, whose account has been disconnected, and waits up to wait for
// their end. Their sessions go on. It needs no fence, since a lease is of no use without the account.
func (i *Issuer) EndLeasesAt(ctx context.Context, principal, backend string, wait time.Duration) (r store.Receipt, err error) {
	deadline := i.now().Add(wait)
	var ids []string
	bySession := map[string][]string{}
	err = i.store.Read(ctx).EachLease(store.LeaseFilter{Principal: principal, Backend: backend, MayWorkAt: i.now()}, func(l *store.Lease) bool {
		ids, bySession[l.Session] = append(ids, l.ID), append(bySession[l.Session], l.ID)
		return true
	})
	if err != nil {
		return r, err
	}
	for session, ids := range bySession {
		for batch := range slices.Chunk(ids, batchWork) {
			if err := i.update(revoking(context.WithoutCancel(ctx), session), func(c *change) error { return c.stopEach(session, batch) }); err != nil {
				return r, err
			}
		}
	}
	if _, err := i.awaitEnds(ctx, ids, deadline); err != nil {
		return r, err
	}
	// Leases that do not fit in the receipt count as not ended, until a repeat finds them gone.
	r, err = i.list(ctx, &listing{tally: store.Tally{Unended: store.Sample[string]{Total: len(ids), Some: ids}}})
	if deadBy, _ := store.DeadBy(r.Leases, i.now()); r.Omitted == 0 && r.Unsure == 0 {
		r.DeadBy = deadBy
	}
	return r, err
}

func (c *change) stopEach(session string, ids []string) error {
	for _, id := range ids {
		l, err := c.lockLease(session, id)
		if err != nil {
			return err
		}
		if l != nil {
			c.stopLease(l, accountDisconnected)
		}
	}
	return nil
}
