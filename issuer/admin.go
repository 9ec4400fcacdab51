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

// Target is what an admin revokes. Exactly one field is set.
type Target struct {
	Session, Lease, Principal, Agent string
	All                              bool
}

// Revocation is an admin's order.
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
	// Leases are those of the target that had not ended.
	Leases []*store.Lease
}

// Revoke ends everything that the target has, sets its block in the same commit,
// and waits up to wait for the leases to end. It may be repeated.
func (i *Issuer) Revoke(ctx context.Context, rev Revocation, wait time.Duration) (done Revoked, err error) {
	if err := rev.check(); err != nil {
		return done, err
	}
	var stopped []string
	err = i.update(context.WithoutCancel(ctx), func(c *change) (err error) {
		c.about = audit.Record{By: rev.By, Detail: rev.Reason, Session: rev.Session, Lease: rev.Lease, Principal: rev.Principal, Agent: rev.Agent}
		switch {
		case rev.Lease != "":
			err = c.revokeLease(rev.Lease)
		case rev.Session != "":
			err = c.revokeSession(rev.Session)
		default:
			done.Block, err = c.revokeIdentity(rev)
		}
		if errors.Is(err, store.ErrNotFound) {
			c.about = audit.Record{By: rev.By}
			return refusal.New(refusal.NotFound, "There is no session or lease %.80q; check the id.", cmp.Or(rev.Session, rev.Lease))
		}
		if err != nil {
			return err
		}
		for _, r := range c.records {
			if r.Event == audit.SessionEnded {
				done.Sessions++
			}
		}
		stopped = c.stopped
		c.record(audit.AdminRevoked, c.about)
		return nil
	})
	if err != nil {
		if refusal.Of(err) == nil {
			_, leases, _ := i.Affected(i.life, rev.Target) // The store's first error is the one to report.
			for _, l := range leases {
				i.discard(l)
			}
		}
		return Revoked{}, err
	}
	if done.Leases, err = i.revokedLeases(ctx, rev.Target, stopped); err != nil {
		return done, err
	}
	return done, i.awaitEnds(ctx, done.Leases, wait)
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

func (c *change) revokeLease(id string) error {
	l, err := c.tx.Lease(id)
	if err != nil {
		return err
	}
	if l, err = c.lease(l.Session, id); l == nil {
		return cmp.Or(err, store.ErrNotFound)
	}
	r := aboutLease(l)
	r.By, r.Detail = c.about.By, c.about.Detail
	c.about = r
	c.stopLease(l, revokedByAdmin)
	return nil
}

func (c *change) revokeSession(id string) error {
	s, err := c.session(id)
	if err != nil {
		return err
	}
	c.about.Principal, c.about.Agent = s.Principal, s.Agents[0]
	return c.endSession(s, revokedByAdmin)
}

// revokeIdentity ends the sessions of a principal, an agent or everyone.
func (c *change) revokeIdentity(rev Revocation) (*store.Block, error) {
	c.tx.LockAdmission(true)
	live, err := c.tx.LockSessions(store.SessionFilter{Principal: rev.Principal, Agent: rev.Agent, Live: true})
	if err != nil {
		return nil, err
	}
	c.now = c.Issuer.now() // Time may have passed while others held the locks.
	if len(live) == 0 && !rev.All && !rev.Force {
		past, err := c.tx.Sessions(store.SessionFilter{Principal: rev.Principal, Agent: rev.Agent, Page: store.Page{Limit: 1}})
		if err != nil {
			return nil, err
		}
		if len(past) == 0 {
			return nil, refusal.New(refusal.NotFound, "%.200q has never had a session. Check the name, written provider:subject, or force the block.", cmp.Or(rev.Principal, rev.Agent))
		}
	}
	if err := c.endSessions(live, revokedByAdmin); err != nil {
		return nil, err
	}
	length := defaultBlock
	if rev.All {
		length = 0
	}
	if rev.Block != nil {
		length = *rev.Block
	}
	if length == 0 {
		return nil, nil
	}
	return c.block(rev, c.now.Add(length))
}

// block keeps one block for a target, so that lifting it is enough. A repeat never shortens it.
func (c *change) block(rev Revocation, until time.Time) (*store.Block, error) {
	blocks, err := c.tx.Blocks(c.now)
	if err != nil {
		return nil, err
	}
	b := &store.Block{ID: binding.NewID('b', c.now), Principal: rev.Principal, Agent: rev.Agent, CreatedAt: c.now}
	if n := slices.IndexFunc(blocks, func(b *store.Block) bool { return b.Principal == rev.Principal && b.Agent == rev.Agent }); n >= 0 {
		b = blocks[n]
	}
	if until.After(b.ExpiresAt) {
		b.ExpiresAt, b.By, b.Reason = until, rev.By, rev.Reason
		c.tx.PutBlock(b)
	}
	c.about.Block, c.about.ExpiresAt = b.ID, b.ExpiresAt
	return b, nil
}

// revokedLeases returns the leases that a revocation stopped, and those of its
// target that an earlier end left revoking.
func (i *Issuer) revokedLeases(ctx context.Context, target Target, stopped []string) ([]*store.Lease, error) {
	if target.Lease != "" {
		stopped = []string{target.Lease}
	}
	read := i.store.Read(ctx)
	leases, err := target.leases(read, store.Revoking)
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	for _, l := range leases {
		found[l.ID] = true
	}
	for _, id := range stopped {
		if found[id] {
			continue
		}
		if l, err := read.Lease(id); err == nil {
			leases = append(leases, l)
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
	}
	return leases, nil
}

// Affected returns the live sessions and the unended leases that revoking target would hit now.
func (i *Issuer) Affected(ctx context.Context, target Target) (sessions []*store.Session, leases []*store.Lease, err error) {
	read := i.store.Read(ctx)
	if target.Lease == "" {
		if sessions, err = read.Sessions(store.SessionFilter{Principal: target.Principal, Prefix: target.Session, Live: true}); err != nil {
			return nil, nil, err
		}
		sessions = slices.DeleteFunc(sessions, func(s *store.Session) bool { return !target.covers(s.ID, s.Agents) })
	}
	leases, err = target.leases(read, store.Pending, store.Active, store.Revoking)
	return sessions, leases, err
}

func (t Target) leases(read store.Reader, states ...store.State) ([]*store.Lease, error) {
	if t.Lease == "" {
		leases, err := read.Leases(store.LeaseFilter{Principal: t.Principal, Prefix: t.Session, States: states})
		return slices.DeleteFunc(leases, func(l *store.Lease) bool { return !t.covers(l.Session, l.Agents) }), err
	}
	l, err := read.Lease(t.Lease)
	switch {
	case errors.Is(err, store.ErrNotFound) || err == nil && !slices.Contains(states, l.State):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return []*store.Lease{l}, nil
}

// covers finishes what a filter began: an agent's sub-agents go with it, and part of an id is no id.
func (t Target) covers(session string, agents []string) bool {
	return (t.Agent == "" || slices.Contains(agents, t.Agent)) &&
		(t.Session == "" || session == t.Session || strings.HasPrefix(session, t.Session+"."))
}

// Unblock lets new sessions open again. It revives nothing.
func (i *Issuer) Unblock(ctx context.Context, id, by string) error {
	return i.update(ctx, func(c *change) error {
		c.about = audit.Record{By: by}
		c.tx.LockAdmission(true)
		blocks, err := c.tx.Blocks(c.now)
		if err != nil {
			return err
		}
		for _, b := range blocks {
			if b.ID == id {
				c.tx.DeleteBlock(id)
				c.record(audit.BlockLifted, audit.Record{By: by, Block: id, Principal: b.Principal, Agent: b.Agent})
				return nil
			}
		}
		return refusal.New(refusal.NotFound, "No block %.80q is in force; list the blocks to find its id.", id)
	})
}
