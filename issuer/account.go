package issuer

import (
	"context"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// accountPoll is how soon a waiting tool call learns that its principal has connected an account.
const accountPoll = 500 * time.Millisecond

// awaitAccount reports whether a call that lacked an account should be decided again, because the account has been
// connected or the turn has ended. It only reads, so that the wait leaves no denials in the audit log.
func (i *Issuer) awaitAccount(ctx context.Context, caller Caller, backend string) bool {
	token, deadline := caller.Token, i.now().Add(i.rules.Load().Approvals.Timeout)
	ctx = payerOf(caller).charged(ctx, store.ForGrant, token.Session)
	for i.now().Before(deadline) && !i.isDraining() {
		read := i.store.Read(ctx)
		s, err := read.Session(token.Session)
		if err == nil && (checkLive(s, token.Turn) != nil || i.opts.CheckAccount(read, s.Principal, backend) == nil) {
			return true
		}
		if sleep.For(ctx, accountPoll) != nil {
			break
		}
	}
	return false
}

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
