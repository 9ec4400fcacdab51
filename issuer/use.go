package issuer

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Some credentials are used at the issuer itself. A replica serves a request only
// under a hold: a time, written on the live lease, at which it stops unless the
// hold is renewed. So whoever revokes the lease knows when the last request is over,
// even if the replica that has it is cut off from the store.

const (
	holdLife  = 2 * time.Second
	holdFresh = 100 * time.Millisecond
)

// Use is one request made with a lease's credential.
type Use struct {
	// Request describes it for the audit log, and holds no secret.
	Request string
	// Refused is why the request is not served, if the caller has found a reason.
	Refused *refusal.Error
	Proof   binding.Proof
	// MaxUses, if not zero, charges the request, and is how many the lease may have.
	MaxUses int
	// Hold names the hold under which it will be served.
	Hold string
}

// OpenLease returns the lease of an access token, or nil. The handle is nil unless the lease is alive.
func (i *Issuer) OpenLease(ctx context.Context, accessToken string) (l *store.Lease, handle []byte, err error) {
	if l, err = i.findLease(ctx, accessToken); l == nil || !l.Alive(i.now()) {
		return l, nil, err
	}
	k, err := i.unseal(l)
	return l, k.Handle, err
}

// Use decides and records a request in one transaction, and returns when its hold lapses.
func (i *Issuer) Use(ctx context.Context, opened *store.Lease, use Use) (until time.Time, err error) {
	err = i.update(ctx, func(c *change) error {
		c.about = aboutLease(opened)
		refuse := func(why *refusal.Error) error {
			return refusal.New(why.Reason, "%s: %s", use.Request, why.Message).Retry(why.RetryAfter)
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
		case use.MaxUses > 0 && l.Uses >= use.MaxUses:
			return refuse(refusal.New(refusal.BudgetSpent, "This lease has had all the requests that it allows (%d); ask for a new one.", use.MaxUses))
		case use.MaxUses > 0:
			l.Uses++
		}
		// A hold that has only just been written spares the lease another write.
		if until = l.Holds[use.Hold]; use.MaxUses > 0 || until.Sub(c.now) < holdLife-holdFresh {
			until = c.hold(l, use.Hold)
		}
		c.about.Detail = use.Request
		c.record(audit.LeaseUsed, c.about)
		return nil
	})
	return until, err
}

// Renew extends a hold, and returns when it now lapses: the zero time if the lease is no longer alive.
func (i *Issuer) Renew(ctx context.Context, opened *store.Lease, hold string) (until time.Time, err error) {
	err = i.update(ctx, func(c *change) error {
		l, err := c.liveLease(opened)
		if err == nil {
			until = c.hold(l, hold)
		} else if refusal.Of(err) == nil {
			return err
		}
		return nil
	})
	return until, err
}

// LetGo gives up a hold that has no request left, so that no revocation waits for it to lapse.
func (i *Issuer) LetGo(ctx context.Context, opened *store.Lease, hold string) error {
	return i.update(ctx, func(c *change) error {
		l, err := c.lease(opened.Session, opened.ID)
		if l != nil && !l.Holds[hold].IsZero() {
			delete(l.Holds, hold)
			c.tx.SaveLease(l)
		}
		return err
	})
}

// Holds returns when each of a lease's holds lapses. None is added or renewed once the lease has stopped.
func (i *Issuer) Holds(ctx context.Context, lease string) (map[string]time.Time, error) {
	l, err := i.store.Read(ctx).Lease(lease)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return l.Holds, nil
}

// Draining is closed by Drain.
func (i *Issuer) Draining() <-chan struct{} { return i.draining }

func (c *change) liveLease(opened *store.Lease) (*store.Lease, error) {
	l, err := c.lease(opened.Session, opened.ID)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if l == nil || !l.Alive(c.now) {
		return nil, refusal.New(refusal.InvalidToken, "This token's lease has ended; ask for a new one.")
	}
	return l, nil
}

func (c *change) hold(l *store.Lease, name string) time.Time {
	maps.DeleteFunc(l.Holds, func(_ string, until time.Time) bool { return until.Before(c.now) })
	if l.Holds == nil {
		l.Holds = map[string]time.Time{}
	}
	if until := earlier(c.now.Add(holdLife), l.ExpiresAt); until.After(l.Holds[name]) {
		l.Holds[name] = until
	}
	c.tx.SaveLease(l)
	return l.Holds[name]
}
