package issuer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// A local backend's lease needs no pending state: until the commit, its credential
// is worth nothing, and has not left this process.

const (
	// draftLife is how much of its TTL a lease may lose by being minted early.
	draftLife = 250 * time.Millisecond
	// localBatch is how many leases one transaction ends, while their sessions wait.
	localBatch = 128
)

// draft is a local credential that was minted before the decision, so that others
// do not wait on the lock while it is signed. If the call is refused, it is dropped.
type draft struct {
	packed
	q       *question
	lease   string
	expires time.Time
}

// mintEarly returns nil unless the call is for a local backend, and looks sound.
func (i *Issuer) mintEarly(ctx context.Context, caller Caller, q *question) *draft {
	if q.invalid != nil || q.renderErr != nil || !caller.HoldsToken() || caller.Token.Turn == 0 || !i.backends[q.action.Backend].local {
		return nil
	}
	now, token := i.now(), caller.Token
	d := &draft{q: q, lease: binding.NewID('l', now), expires: now.Add(cmp.Or(q.ttl, q.action.TTL)).Truncate(time.Millisecond)}
	cred, err := i.backends[q.action.Backend].Issue(ctx, backends.Request{
		Lease: d.lease, Session: token.Session, Turn: token.Turn, Principal: token.Principal, Agents: token.Agents,
		Call: q.call, Grant: q.effective, ExpiresAt: d.expires,
	})
	if err != nil {
		return nil // It will fail again where the error can be reported.
	}
	d.packed = i.pack(d.lease, caller.Proof.Key, cred)
	return d
}

// fits is false if the decision shortened the lease, or took long.
func (d *draft) fits(q *question, expires time.Time) bool {
	return d != nil && d.q == q && !d.expires.After(expires) && expires.Sub(d.expires) <= draftLife
}

func (c *change) mintLocally(ctx context.Context, root *store.Session, m *minting) (*Issued, error) {
	if m.early == nil {
		cred, err := m.backend.Issue(ctx, m.request())
		if err != nil {
			return nil, fmt.Errorf("backend %s: %w", m.backend.name, err)
		}
		m.early = &draft{packed: c.pack(m.lease.ID, m.lease.Holder, cred)}
	}
	issued := c.activate(root, m.lease, m.early.packed, m.about)
	c.tx.CreateLease(m.lease)
	return issued, nil
}

// endTogether ends due local leases in one transaction, since that is only a write. It
// returns those that it could not end without waiting, to be settled one by one.
func (i *Issuer) endTogether(claimed []*store.Lease) []*store.Lease {
	ended := map[string]bool{}
	err := i.update(context.WithoutCancel(i.life), func(c *change) error {
		leases, err := c.tx.TryLockLeases(claimed)
		c.now = i.now()
		for _, l := range leases {
			if ended[l.ID] = true; l.State != store.Ended {
				l.Stop(ttlPassed, c.now)
				c.endLease(l, c.howLocalEnds(l))
			}
		}
		return err
	})
	if err != nil {
		return claimed // If the error lasts, each will meet it again and report it.
	}
	return slices.DeleteFunc(claimed, func(l *store.Lease) bool { return ended[l.ID] })
}

func (c *change) howLocalEnds(l *store.Lease) backends.How {
	if c.now.Before(l.ValidUntil) {
		return backends.Accepted
	}
	return backends.Expired
}
