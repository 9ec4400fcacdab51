package issuer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// reapPoll is how soon a replica notices work that another one made, or left.
	reapPoll = 250 * time.Millisecond
	// A claim only spares other replicas the work: revoking twice does no harm.
	claimLife     = 5 * time.Second
	revokeTimeout = 30 * time.Second
	firstRetry    = 100 * time.Millisecond
	longestRetry  = 10 * time.Second
)

// reap revokes one backend's leases as they fall due, for as long as the issuer runs.
func (i *Issuer) reap(b *backend) {
	workers := i.opts.BackendCalls
	if b.local {
		workers = localBatch
	}
	slots := make(chan struct{}, workers)
	var inHand sync.Map
	for wait := time.Duration(0); i.pause(wait, b.wake); {
		var due []*store.Lease
		due, wait = i.claim(b, cap(slots)-len(slots))
		if b.local && len(due) > 0 {
			due = i.endTogether(due)
		}
		for _, l := range due {
			if _, dup := inHand.LoadOrStore(l.ID, true); dup {
				continue
			}
			slots <- struct{}{}
			i.work.Go(func() {
				i.settle(b, l)
				inHand.Delete(l.ID)
				<-slots
				signal(b.wake)
			})
		}
	}
}

// claim returns up to limit leases that are due, and how long to wait before asking again.
func (i *Issuer) claim(b *backend, limit int) ([]*store.Lease, time.Duration) {
	if limit == 0 {
		return nil, reapPoll
	}
	now := i.now()
	next, err := i.store.Read(i.life).NextDue(b.name)
	switch {
	case err != nil:
		i.logFailure(err, "cannot look for due leases", "backend", b.name)
		return nil, time.Second
	case next.IsZero():
		return nil, reapPoll
	case next.After(now):
		return nil, min(next.Sub(now), reapPoll)
	}
	due, err := i.store.Claim(i.life, b.name, now, now.Add(claimLife), limit)
	switch {
	case err != nil:
		i.logFailure(err, "cannot claim due leases", "backend", b.name)
		i.revokeUnrecorded(store.LeaseFilter{Backend: b.name, DueBy: now})
		return nil, time.Second
	case len(due) == 0: // Another replica is taking them.
		return nil, 10 * time.Millisecond
	}
	return due, 0
}

// settle makes one attempt at a due lease, and records how it went.
func (i *Issuer) settle(b *backend, claimed *store.Lease) {
	if claimed.State == store.Pending {
		i.abandon(claimed)
		return
	}
	how, failure := i.revoke(b, claimed)
	if i.life.Err() != nil && failure != nil {
		return
	}
	err := i.update(context.WithoutCancel(i.life), func(c *change) error {
		l, err := c.lease(claimed.Session, claimed.ID)
		if err != nil || l == nil || l.State == store.Ended {
			return err
		}
		if !bytes.Equal(l.Sealed, claimed.Sealed) {
			return nil // A slow mint has come back meanwhile, and has set when the lease is due.
		}
		if l.Reserved {
			if err := c.fail(l, backends.Credential{}, errAbandoned); err != nil {
				return err
			}
		}
		l.Stop(ttlPassed, c.now)
		switch {
		case b.local:
			c.endLease(l, c.howLocalEnds(l))
		case failure == nil:
			c.endLease(l, how)
		default:
			c.postpone(l, failure)
		}
		return nil
	})
	if err == nil {
		i.watchers.notify(claimed.ID)
	}
	i.logFailure(err, "cannot record a revocation", "backend", b.name, "lease", claimed.ID)
}

var errAbandoned = refusal.New(refusal.Unavailable, "The replica that was minting this lease did not finish.")

// abandon gives up a pending lease before anything is revoked, since its mint may be
// only slow, and must not then deliver a dead credential. The lease falls due at once.
func (i *Issuer) abandon(claimed *store.Lease) {
	err := i.update(i.life, func(c *change) error {
		l, err := c.lease(claimed.Session, claimed.ID)
		if l == nil || l.State != store.Pending {
			return err
		}
		return c.fail(l, backends.Credential{}, errAbandoned)
	})
	i.logFailure(err, "cannot give up an abandoned lease", "lease", claimed.ID)
}

func (i *Issuer) revoke(b *backend, l *store.Lease) (backends.How, error) {
	if b.local {
		return backends.Accepted, nil
	}
	k, err := i.unseal(l)
	if err != nil {
		return "", err
	}
	if len(k.Handle) == 0 {
		// If anything was minted, its reply was lost: nobody holds it, and it lapses.
		return backends.Accepted, nil
	}
	ctx, cancel := context.WithTimeout(i.life, revokeTimeout)
	defer cancel()
	return b.Revoke(ctx, backends.Revocation{Lease: l.ID, Session: l.Session, Turn: l.Turn, Handle: k.Handle})
}

// endLease erases the lease's secrets. One whose mint failed goes altogether, so
// that listings show one lease for its call; the audit log keeps its story.
func (c *change) endLease(l *store.Lease, how backends.How) {
	l.State, l.How, l.EndedAt = store.Ended, how, c.now
	l.Sealed, l.KeyID, l.DueAt, l.NotBefore, l.Error = nil, "", time.Time{}, time.Time{}, ""
	if l.EndReason == mintFailed {
		c.tx.DeleteLease(l.ID)
	} else {
		c.tx.SaveLease(l)
	}
	r := aboutLease(l)
	r.How, r.Reason = string(how), l.EndReason
	c.record(audit.LeaseEnded, r)
}

// postpone keeps a lease revoking, with the reason, until its next attempt.
func (c *change) postpone(l *store.Lease, failure error) {
	retry, timed := errors.AsType[*backends.RetryError](failure)
	l.NotBefore = time.Time{}
	if timed && retry.Expected {
		l.NotBefore = retry.At
	} else {
		l.Attempts++
	}
	if timed {
		l.DueAt = c.now.Add(max(retry.At.Sub(c.now), 10*time.Millisecond) + time.Millisecond)
	} else {
		backoff := min(firstRetry<<min(l.Attempts-1, 10), longestRetry)
		l.DueAt = c.now.Add(backoff/2 + rand.N(backoff/2)) //nolint:gosec // Jitter.
	}
	l.Error = fmt.Sprintf("%.500s", failure)
	c.tx.SaveLease(l)
	if l.Attempts == 1 && l.NotBefore.IsZero() {
		c.opts.Log.Warn("a revocation failed, and will be retried", "backend", l.Backend, "lease", l.ID, "error", failure)
		r := aboutLease(l)
		r.Reason, r.Detail, r.ValidUntil = l.EndReason, l.Error, l.ValidUntil
		c.record(audit.LeaseStuck, r)
	}
}
