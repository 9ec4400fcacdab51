package issuer

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// mintQueueWait is how long a mint waits for a free slot at a busy backend.
	mintQueueWait = 2 * time.Second
	mintTimeout   = 20 * time.Second
	// mintAbandonedAfter is how long a lease may be pending before its replica is presumed dead.
	mintAbandonedAfter = mintQueueWait + mintTimeout + 3*time.Second
	// cleanUpWait is how long the caller of a failed mint waits for what was minted to be revoked.
	cleanUpWait = time.Second
)

// pendingMint is a stored, pending lease whose credential the backend has yet to mint.
type pendingMint struct {
	lease *store.Lease
	grant json.RawMessage
	// summary describes the decision, for the audit record of the issue.
	summary audit.Record
}

// storePending stores a new lease as pending, so that it is on record before its backend is called.
func (c *change) storePending(root *store.Session, l *store.Lease, req *callRequest) *pendingMint {
	c.reserveLabels(root, l, 1)
	c.tx.CreateLease(l)
	c.record(audit.LeaseRequested, c.summary)
	return &pendingMint{lease: l, grant: req.grant, summary: c.summary}
}

func backendRequest(l *store.Lease, grant json.RawMessage) backends.Request {
	return backends.Request{
		Lease: l.ID, Session: l.Session, Turn: l.Turn, Principal: l.Principal, Agents: l.Agents,
		Call: binding.Call{Type: l.Action, Args: l.Args}, Grant: grant, ExpiresAt: l.ExpiresAt,
	}
}

// mint has the backend mint the credential of a pending lease. It returns the credential only if the lease is still
// wanted and has durably become active. Otherwise, whatever was minted is revoked.
func (i *Issuer) mint(ctx context.Context, m *pendingMint) (*Issued, error) {
	// 1. Call the backend. A caller who hangs up cancels neither this step nor the next, or a credential could exist
	// that the store knows nothing of.
	p := payerOfLease(m.lease)
	detached := p.charged(context.WithoutCancel(ctx), store.ForGrant, m.lease.Session)
	cred, failure := i.callBackend(detached, m)
	if failure == nil && ctx.Err() != nil {
		failure = refusal.New(refusal.BackendUnavailable, "The caller left before the credential was ready.")
	}

	// 2. Lock the family again, since the turn may have ended meanwhile, and store the lease as active or as failed.
	var issued *Issued
	var leaseGone bool
	err := i.updateFor(detached, p, func(c *change) error {
		lineage, err := c.lockLineage(m.lease.Session)
		if err != nil {
			return err
		}
		l, err := c.lockLease(m.lease.Session, m.lease.ID)
		if err = cmp.Or(err, c.stopIfFenced(l, ownReach)); err != nil {
			return err
		}
		if failure == nil {
			failure = checkStillWanted(lineage[0], l, cred, c.now)
		}
		if failure == nil {
			if failure = c.checkUnique(l, cred); failure != nil && refusal.Of(failure) == nil {
				return failure
			}
		}
		leaseGone = l == nil || l.State == store.Ended
		switch {
		case leaseGone:
			return nil
		case failure != nil:
			// A failed lease gets deleted, so it will not suspend the idle timeout. Count the attempt as activity.
			c.touched = lineage
			return c.failMint(l, cred, refusal.Of(failure))
		}
		c.reserveLabels(lineage.root(), l, -1)
		issued = c.attachCredential(l, cred)
		c.activate(lineage.root(), l, m.summary)
		c.tx.SaveLease(l)
		return nil
	})

	// 3. If the store did not take that outcome, the revocation loop may never see the credential. Revoke it from here.
	if err != nil || leaseGone {
		i.seal(m.lease, leaseSecrets{Handle: cred.Handle})
		if issued != nil && m.lease.Holder != "" {
			i.revokeUnlessIssued(m.lease)
		} else {
			i.revokeWithoutStore(m.lease)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case failure != nil:
		_, _ = i.awaitEnd(ctx, m.lease.ID, i.now().Add(cleanUpWait)) // The refusal stands either way.
		return nil, failure
	}
	i.remember(m.lease, cred.Handle)
	return issued, nil
}

// callBackend waits for a slot at the backend, and has it mint. Its error is always a refusal. With an error, the
// credential holds only the last handle that the backend recorded, so that a partial mint can be revoked.
func (i *Issuer) callBackend(ctx context.Context, m *pendingMint) (backends.Credential, error) {
	b := i.backends[m.lease.Backend]
	free := b.takeMintSlot(ctx, m.lease.Agents[0])
	if free == nil {
		return backends.Credential{}, refusal.New(refusal.Overloaded, "Backend %s is busy; try again shortly.", b.name).Retry(time.Second)
	}
	defer free()
	ctx, cancel := context.WithTimeout(ctx, mintTimeout)
	defer cancel()
	var recorded []byte
	req := backendRequest(m.lease, m.grant)
	req.Record = func(ctx context.Context, handle []byte) error {
		recorded = handle
		return i.recordHandle(ctx, m.lease, handle)
	}
	cred, err := b.Issue(ctx, req)
	if err == nil {
		return cred, nil
	}
	i.opts.Log.Warn("a mint failed", "backend", b.name, "lease", m.lease.ID, "error", err)
	refused := refusal.New(refusal.BackendUnavailable, "Backend %s could not mint the credential: %.500s", b.name, err).Retry(time.Second)
	if retry, ok := errors.AsType[*backends.RetryError](err); ok {
		refused.RetryAfter = max(retry.At.Sub(i.now()), time.Second)
	} else if _, ok := errors.AsType[*backends.RefusedError](err); ok {
		refused = refusal.New(refusal.BackendRefused, "Backend %s refused: %.500s", b.name, err)
	}
	return backends.Credential{Handle: recorded}, refused
}

// takeMintSlot waits for a slot, and returns nil if that takes too long. An agent's mints beyond the number of slots
// queue apart, so another agent's gets the next slot that is free.
func (b *backend) takeMintSlot(ctx context.Context, agent string) (free func()) {
	ctx, cancel := context.WithTimeout(ctx, mintQueueWait)
	defer cancel()
	leaveQueue, err := b.mintQueue.Take(ctx, agent)
	if err != nil {
		return nil
	}
	select {
	case b.mintSlots <- struct{}{}:
		return func() { <-b.mintSlots; leaveQueue() }
	case <-ctx.Done():
		leaveQueue()
		return nil
	}
}

// recordHandle durably stores a handle, which is what a backend needs to revoke a credential, while the mint is still
// running. If this replica then dies, another can revoke what was minted.
func (i *Issuer) recordHandle(ctx context.Context, pending *store.Lease, handle []byte) error {
	err := i.update(ctx, func(c *change) error {
		l, err := c.lockLease(pending.Session, pending.ID)
		if err != nil {
			return err
		}
		if l == nil || l.State == store.Ended {
			return errors.New("the lease was given up as abandoned")
		}
		c.seal(l, leaseSecrets{Handle: handle})
		c.tx.SaveLease(l)
		return nil
	})
	if err != nil {
		// The backend's error reaches the agent, and the store's is not for it.
		i.logFailure(err, "cannot record a handle", "lease", pending.ID)
		return errors.New("the issuer could not record the lease")
	}
	return nil
}

// checkStillWanted refuses a credential that arrived too late: its turn has ended, or its lease was revoked, was given
// up or has expired. l is nil if the lease has been deleted.
func checkStillWanted(s *store.Session, l *store.Lease, cred backends.Credential, now time.Time) error {
	if l != nil {
		if err := checkLive(s, l.Turn); err != nil {
			return err
		}
		if l.EndReason == accountDisconnected {
			return refusal.New(refusal.AlreadyUsed, "The account was disconnected while this call's lease was being minted.")
		}
		if l.EndReason == revokedByAdmin {
			return refusal.New(refusal.AlreadyUsed, "An admin revoked this call's lease while it was being minted.")
		}
	}
	if l == nil || l.State != store.Pending || !now.Before(earlier(l.ExpiresAt, cred.ValidUntil)) {
		return refusal.New(refusal.BackendUnavailable,
			"The credential took so long to mint that it was given up; try again, with a longer ttl if need be.").Retry(time.Second)
	}
	return nil
}

// checkUnique refuses a credential that another lease has been given, within that lease's TTL. The two could not be
// released or revoked apart.
func (c *change) checkUnique(l *store.Lease, cred backends.Credential) error {
	hash := store.KeyOf(secretsOf(cred).issued(l).AccessToken.Reveal()).Hash()
	fresh, err := c.tx.UseOnce([16]byte(hash), l.ExpiresAt)
	if err != nil || fresh {
		return err
	}
	c.opts.Log.Error("a backend gave two leases the same credential", "backend", l.Backend, "lease", l.ID)
	return refusal.New(refusal.BackendRefused, "Backend %s returned a credential that another lease was given; tell the operator.", l.Backend)
}

// activate makes a lease active once its credential is attached, and records the issue. The caller writes the lease.
func (c *change) activate(root *store.Session, l *store.Lease, summary audit.Record) {
	c.markSeen(root, l.Labels)
	l.State, l.Issued, l.Charges = store.Active, true, nil
	l.ExpiresAt = earlier(l.ExpiresAt, l.ValidUntil).Truncate(time.Millisecond)
	l.StopAt, l.DueAt = l.ExpiresAt, l.ExpiresAt
	summary.Credential, summary.TokenHash = l.Name, hex.EncodeToString(l.TokenKey.Hash())
	summary.ExpiresAt, summary.ValidUntil = l.ExpiresAt, l.ValidUntil
	c.record(audit.LeaseIssued, summary)
}

// failMint gives back the budget and labels that a pending lease had reserved, and makes it due, so that whatever was
// minted gets revoked. If the lease has failed before, only the credential's details are added to it.
func (c *change) failMint(l *store.Lease, cred backends.Credential, why *refusal.Error) error {
	l.Stop(mintFailed, c.now)
	if len(cred.Handle) > 0 {
		c.seal(l, leaseSecrets{Handle: cred.Handle})
	}
	if !cred.ValidUntil.IsZero() {
		l.Name, l.ValidUntil = cred.Name, cred.ValidUntil.UTC()
	}
	if !l.Reserved {
		c.tx.SaveLease(l)
		return nil
	}
	root, err := c.lockSession(binding.RootID(l.Session))
	if err == nil {
		err = c.charge(l, -1)
	}
	if err != nil {
		return err
	}
	c.reserveLabels(root, l, -1)
	r := store.LeaseRecord(l)
	r.Reason, r.Detail = string(why.Reason), why.Message
	c.record(audit.LeaseFailed, r)
	l.DueAt = c.now
	c.tx.SaveLease(l)
	c.stopped = true
	return nil
}
