package issuer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	defaultBlock   = time.Hour
	maxReasonBytes = 1024
	maxNameBytes   = 1024
)

// Revocation is an admin's request to end everything that a target has.
type Revocation struct {
	Target
	By, Reason string
	// Block is how long to refuse new sessions. Nil is an hour for a principal or an
	// agent, and none otherwise.
	Block *time.Duration
	// Force accepts a principal or an agent that was never seen.
	Force bool
}

// Revoked is what a revocation did.
type Revoked struct {
	Sessions int
	Block    *store.Block
	// At is when the revocation was ordered, by which [Issuer.Receipt] finds its receipt again.
	At      time.Time
	Receipt store.Receipt
	// Leases are those that Receipt lists: the target's that were not known to be dead before the revocation.
	Leases []*store.Lease
}

// Revoke ends everything that the target has, and waits up to wait for the leases to end. It may be repeated.
//
// One small commit puts up a fence and sets the block. It takes no lock that an agent or a stalled replica could hold.
// If it fails, Revoke returns the error, but this replica obeys the revocation, and records it when it can.
func (i *Issuer) Revoke(ctx context.Context, rev Revocation, wait time.Duration) (done Revoked, err error) {
	if err := rev.check(); err != nil {
		return done, err
	}
	// People who stop their own agents leave the admins' connection to the admins.
	if store.AccountOf(ctx).Purpose != store.ForEnd {
		ctx = store.WithAccount(ctx, store.Account{Purpose: store.ForAdmin})
	}
	detached := context.WithoutCancel(ctx)
	f := &store.Fence{
		ID: binding.NewID('f', i.now()), Reach: store.Reach{Target: store.Target(rev.Target)}, Reason: revokedByAdmin, By: rev.By, Detail: rev.Reason,
	}
	err = i.update(detached, func(c *change) (err error) {
		done.At = c.now
		done.Block, err = c.fence(rev, f)
		return err
	})
	if err != nil {
		if refusal.Of(err) == nil {
			i.endWithoutStore(f, func(c *change) error { _, err := c.fence(rev, f); return err })
		}
		return Revoked{}, err
	}
	var countErr error
	if rev.Lease == "" {
		done.Sessions, countErr = i.store.Read(detached).CountSessions(store.SessionFilter{Reach: f.Reach.Target, LiveAt: done.At})
	}
	// A small revocation is swept before it is answered. The loop does the rest, and whatever fails here.
	if _, err := i.sweep(detached, f, batchSessions); !errors.Is(err, store.ErrBusy) {
		i.logFailure(err, "cannot end what is behind a fence", "fence", f.ID)
	}
	signal(i.wakeSweep)
	done.Receipt, err = i.receipt(ctx, &listing{reach: f.Reach, since: done.At}, wait)
	done.Leases = done.Receipt.Leases
	return done, cmp.Or(countErr, err)
}

func (rev Revocation) check() error {
	named := slices.DeleteFunc([]string{rev.Session, rev.Lease, rev.Principal, rev.Agent}, func(s string) bool { return s == "" })
	if rev.All {
		named = append(named, "all")
	}
	switch {
	case len(named) != 1:
		return refusal.New(refusal.InvalidRequest, "Name exactly one of session, lease, principal, agent and all.")
	case strings.TrimSpace(rev.Reason) == "":
		return refusal.New(refusal.InvalidRequest, "reason is missing; say why, for the audit log.")
	case rev.Block != nil && *rev.Block > 0 && cmp.Or(rev.Session, rev.Lease) != "":
		return refusal.New(refusal.InvalidRequest, "block applies to a principal, an agent or all, not to a session or a lease.")
	}
	return cmp.Or(checkText("reason", rev.Reason, maxReasonBytes), checkText("the target", named[0], maxNameBytes))
}

// fence puts up a revocation's fence, sets its block and records it.
func (c *change) fence(rev Revocation, f *store.Fence) (block *store.Block, err error) {
	c.summary = audit.Record{By: rev.By}
	about, err := c.findTarget(rev)
	if err != nil {
		return nil, err
	}
	about.By, about.Detail = rev.By, rev.Reason
	c.summary = about
	if length := rev.blockLength(); length > 0 {
		if block, err = c.block(rev, c.now.Add(length)); err != nil {
			return nil, err
		}
	}
	c.tx.PutFence(f)
	c.record(audit.AdminRevoked, c.summary)
	return block, nil
}

// findTarget returns the start of an audit record about a revocation's target, and refuses one that is unknown.
func (c *change) findTarget(rev Revocation) (audit.Record, error) {
	switch {
	case rev.Lease != "":
		l, err := nilIfNotFound(c.tx.Lease(rev.Lease))
		if l == nil {
			return audit.Record{}, cmp.Or(err, noSuchID(rev.Lease))
		}
		return store.LeaseRecord(l), nil
	case rev.Session != "":
		s, err := nilIfNotFound(c.tx.Session(rev.Session))
		if s == nil {
			return audit.Record{}, cmp.Or(err, noSuchID(rev.Session))
		}
		return audit.Record{Session: s.ID, Principal: s.Principal, Agent: s.Agents[0]}, nil
	}
	about := audit.Record{Principal: rev.Principal, Agent: rev.Agent}
	if rev.All || rev.Force {
		return about, nil
	}
	some, err := c.tx.SessionIDs(store.SessionFilter{Principal: rev.Principal, Agent: rev.Agent, Page: store.Page{Limit: 1}})
	if err == nil && len(some) == 0 {
		err = refusal.New(refusal.NotFound,
			"%.200q has never had a session. Check the name, written provider:subject, or force the block.", cmp.Or(rev.Principal, rev.Agent))
	}
	return about, err
}

func noSuchID(id string) error {
	return refusal.New(refusal.NotFound, "There is no session or lease %.80q; check the id.", id)
}

func (rev Revocation) blockLength() time.Duration {
	switch {
	case rev.Block != nil:
		return *rev.Block
	case rev.Principal != "" || rev.Agent != "":
		return defaultBlock
	}
	return 0
}
