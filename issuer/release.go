package issuer

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Release ends the lease of an access token, and waits up to wait for that. It returns nil if there is no such lease.
func (i *Issuer) Release(ctx context.Context, accessToken string, wait time.Duration) (*store.Lease, error) {
	target := i.unreleased.take(store.KeyOf(accessToken))
	isFirst, mayBeActive := target != nil, true
	if !isFirst {
		found, _, err := i.findLease(ctx, accessToken)
		if found == nil {
			return nil, err
		}
		target, mayBeActive = releaseTargetOf(found), found.State == store.Active
	}
	p := target.payer
	if !mayBeActive {
		p = p.impostor() // Anyone who has seen a dead credential can send it.
		if i.budgets.refusals.Exhausted(p.task()) {
			return nil, i.tooOften(p)
		}
	}
	var l *store.Lease
	release := func(c *change) (err error) {
		l, err = nilIfNotFound(c.lockLease(target.session, target.lease))
		if l == nil || l.State != store.Active {
			c.futile = !isFirst // There is one first release for each lease, so it needs no budget.
			return err
		}
		c.record(audit.LeaseReleased, store.LeaseRecord(l))
		c.stopLease(l, released)
		return nil
	}
	// A repeat needs the transaction too: SQLite lets a read see an end just before it is durable.
	ctx = p.charged(ctx, store.ForEnd, target.session)
	prefetching := store.WithPrefetch(context.WithoutCancel(ctx), store.Prefetch{Session: target.session, Lease: target.lease})
	if err := i.updateFor(prefetching, p, release); err != nil {
		if mayBeActive {
			i.endWithoutStore(&store.Fence{Reach: store.Reach{Target: store.Target{Lease: target.lease}}, Reason: released}, release)
		}
		return nil, err
	}
	if l == nil || l.State == store.Ended {
		return l, nil
	}
	if done := i.budgets.mayWait(p.agent, l.ID); done != nil {
		defer done()
		return i.awaitEnd(ctx, l.ID, i.now().Add(wait))
	}
	return l, nil
}

// releaseTarget is what a release must know of a token before its transaction. None of it changes in a lease's life.
type releaseTarget struct {
	tokenHash      [sha256.Size]byte
	session, lease string
	payer          payer
}

func releaseTargetOf(l *store.Lease) *releaseTarget {
	return &releaseTarget{[sha256.Size]byte(l.TokenKey.Hash()), l.Session, l.ID, payerOfLease(l)}
}

// unreleased remembers the latest tokens that this replica has signed, which spares their release a look-up in the
// store. A token's hash picks its slot, and a newer token takes the slot over.
type unreleased [4096]atomic.Pointer[releaseTarget]

func (u *unreleased) slot(key store.TokenKey) *atomic.Pointer[releaseTarget] {
	return &u[int(binary.BigEndian.Uint16(key.Hash()))%len(u)]
}

func (u *unreleased) add(l *store.Lease) { u.slot(l.TokenKey).Store(releaseTargetOf(l)) }

// take forgets a token, and returns its target, or nil.
func (u *unreleased) take(key store.TokenKey) *releaseTarget {
	slot := u.slot(key)
	target := slot.Load()
	if target == nil || target.tokenHash != [sha256.Size]byte(key.Hash()) || !slot.CompareAndSwap(target, nil) {
		return nil
	}
	return target
}
