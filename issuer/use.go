package issuer

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Some credentials are used at the issuer itself, through the gateway. A replica proxies a lease's requests only under
// a serving lock: an entry in Lease.Holds with the time at which the replica must stop, unless it renews the lock. So
// whoever revokes the lease knows by when the last request is over, even if that replica is cut off from the store.
// Serving locks do not exclude each other. The exported names call one a hold.

const (
	// servingLockLife bounds how long a revocation waits for a replica that has died.
	servingLockLife = 2 * time.Second
	// servingLockFresh is how long after it was written a serving lock is reused without another write.
	servingLockFresh = 100 * time.Millisecond
)

// Use is one request made with a lease's credential.
type Use struct {
	// Request describes it for the audit log, and holds no secret.
	Request string
	// Details, if there are any, each get an audit record in place of Request, once the request is allowed.
	Details []string
	// Refused is why the request is not served, if the caller has found a reason.
	Refused *refusal.Error
	Proof   binding.Proof
	// MaxUses, if not zero, is how many requests the lease may make, and makes this request count as one.
	MaxUses int
	// Quotas are the entries of the grant that allow the request. The first that has room is charged, and Charged, if
	// it is not nil, is set to its Entry.
	Quotas  []store.Quota
	Charged *int
	// Hold names the serving lock under which the request will be served.
	Hold string
}

// OpenLease returns the lease of an access token, or nil. The handle is nil unless the lease is alive.
func (i *Issuer) OpenLease(ctx context.Context, accessToken string) (l *store.Lease, handle []byte, err error) {
	l, err = i.usableLease(ctx, accessToken)
	if l == nil || !l.Alive(i.now()) {
		return l, nil, err
	}
	secrets, err := i.unseal(l)
	return l, secrets.Handle, err
}

// Use decides and records a request in one transaction. It takes or extends the request's serving lock, and returns
// when that expires.
func (i *Issuer) Use(ctx context.Context, opened *store.Lease, use Use) (until time.Time, err error) {
	err = i.request(ctx, payerOfLease(opened), opened.Session, func(c *change) error {
		c.summary = store.LeaseRecord(opened)
		refuse := func(why *refusal.Error) error {
			return why.Saying("%s: %s", use.Request, why.Message)
		}
		l, err := c.liveLease(opened)
		if err == nil {
			err = c.useProof(use.Proof)
		}
		switch why := refusal.Of(err); {
		case why != nil:
			return refuse(why)
		case err != nil:
			return err
		case use.Refused != nil:
			return refuse(use.Refused)
		}
		counted, why := use.charge(l)
		if why != nil {
			return refuse(why)
		}
		// A fresh serving lock needs no write, unless the lease must be written anyway for its count of uses.
		until = l.Holds[use.Hold]
		if counted || until.Sub(c.now) < servingLockLife-servingLockFresh {
			until = c.extendServingLock(l, use.Hold)
		}
		if len(use.Details) == 0 {
			use.Details = []string{use.Request}
		}
		c.recordEach(audit.LeaseUsed, c.summary, use.Details)
		return nil
	})
	return until, err
}

// charge counts the request against the lease's limits, against all or none, and reports whether the lease changed.
func (use Use) charge(l *store.Lease) (counted bool, why *refusal.Error) {
	quota, hasRoom := l.WithRoom(use.Quotas)
	switch {
	case use.MaxUses > 0 && l.Uses >= use.MaxUses:
		return false, refusal.New(refusal.BudgetSpent, "This lease has had all the requests that it allows (%d); ask for a new one.", use.MaxUses)
	case !hasRoom:
		return false, refusal.New(refusal.BudgetSpent, "This lease has had this request as often as it allows (%d); ask for a new one.", use.Quotas[0].MaxUses)
	}
	if use.MaxUses > 0 {
		l.Uses++
	}
	if quota.MaxUses > 0 {
		if l.EntryUses == nil {
			l.EntryUses = map[int]int{}
		}
		l.EntryUses[quota.Entry]++
	}
	if use.Charged != nil && len(use.Quotas) > 0 {
		*use.Charged = quota.Entry
	}
	return use.MaxUses > 0 || quota.MaxUses > 0, nil
}

// RecordResult records what an upstream made of a request that Use allowed. The lease may have ended since.
func (i *Issuer) RecordResult(ctx context.Context, opened *store.Lease, details []string) error {
	return i.update(payerOfLease(opened).charged(ctx, store.ForEnd, opened.Session), func(c *change) error {
		if _, err := nilIfNotFound(c.lockLease(opened.Session, opened.ID)); err != nil {
			return err
		}
		c.recordEach(audit.LeaseResult, store.LeaseRecord(opened), details)
		return nil
	})
}

func (c *change) recordEach(event audit.Event, record audit.Record, details []string) {
	for _, detail := range details {
		record.Detail = detail
		c.record(event, record)
	}
}

// Renew extends the serving lock named hold, and returns when it now expires, or the zero time if the lease is no
// longer alive.
func (i *Issuer) Renew(ctx context.Context, opened *store.Lease, hold string) (until time.Time, err error) {
	err = i.update(payerOfLease(opened).charged(ctx, store.ForGrant, opened.Session), func(c *change) error {
		l, err := c.liveLease(opened)
		if err == nil {
			until = c.extendServingLock(l, hold)
		} else if refusal.Of(err) == nil {
			return err
		}
		return nil
	})
	return until, err
}

// LetGo releases the serving lock named hold once its last request is over, so that no revocation waits for it to
// expire.
func (i *Issuer) LetGo(ctx context.Context, opened *store.Lease, hold string) error {
	return i.update(payerOfLease(opened).charged(ctx, store.ForEnd, opened.Session), func(c *change) error {
		l, err := c.lockLease(opened.Session, opened.ID)
		if l != nil && !l.Holds[hold].IsZero() {
			delete(l.Holds, hold)
			c.tx.SaveLease(l)
		}
		return err
	})
}

// Holds returns when each of a lease's serving locks expires. None is added or renewed once the lease has stopped.
func (i *Issuer) Holds(ctx context.Context, lease string) (map[string]time.Time, error) {
	l, err := nilIfNotFound(i.store.Read(ctx).Lease(lease))
	if l == nil {
		return nil, err
	}
	return l.Holds, nil
}

// Draining is closed by Drain.
func (i *Issuer) Draining() <-chan struct{} { return i.draining }

// liveLease reads a lease again under its family's lock, and refuses one that is no longer alive.
func (c *change) liveLease(opened *store.Lease) (*store.Lease, error) {
	l, err := nilIfNotFound(c.lockLease(opened.Session, opened.ID))
	err = cmp.Or(err, c.stopIfFenced(l, store.ReachesOfLease))
	if err != nil {
		return nil, err
	}
	if l == nil || !l.Alive(c.now) {
		return nil, refusal.New(refusal.InvalidToken, "This token's lease has ended; ask for a new one.")
	}
	return l, nil
}

// extendServingLock takes or extends a serving lock, never past the lease's own expiry, and returns when it expires.
func (c *change) extendServingLock(l *store.Lease, name string) time.Time {
	maps.DeleteFunc(l.Holds, func(_ string, until time.Time) bool { return until.Before(c.now) })
	if l.Holds == nil {
		l.Holds = map[string]time.Time{}
	}
	if until := earlier(c.now.Add(servingLockLife), l.ExpiresAt); until.After(l.Holds[name]) {
		l.Holds[name] = until
	}
	c.tx.SaveLease(l)
	return l.Holds[name]
}
