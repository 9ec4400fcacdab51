package issuer

import (
	"cmp"
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Why sessions, turns and leases end. These are stored, and shown in the API.
const (
	completed      = "completed"
	turnEnded      = "turn_ended"
	turnSuperseded = "next_turn"
	parentEnded    = "parent_ended"
	idle           = "idle_timeout"
	tooOld         = "max_lifetime"
	revokedByAdmin = "revoked"
	released       = "released"
	ttlPassed      = "ttl"
	mintFailed     = store.MintFailed
)

// Complete ends a session, and waits up to wait for its leases to end. It may be repeated.
func (i *Issuer) Complete(ctx context.Context, caller Caller, session string, wait time.Duration) ([]*store.Lease, error) {
	entitled := caller.Token.Kind == binding.SessionToken && caller.Token.Session == session && caller.HoldsToken()
	return i.end(ctx, entitled, wait, []store.LeaseFilter{{Prefix: session}}, func(c *change) error {
		line, err := c.authenticate(caller, session, binding.SessionToken)
		if err != nil {
			return err
		}
		return c.endSession(line[0], completed)
	})
}

// EndTurn ends a turn, and waits up to wait for its leases to end. It may be repeated.
func (i *Issuer) EndTurn(ctx context.Context, caller Caller, session string, turn int, wait time.Duration) ([]*store.Lease, error) {
	token := caller.Token
	mayEnd := token.Kind == binding.SessionToken || token.Kind == binding.TurnToken && token.Turn == turn
	leases := []store.LeaseFilter{{Session: session, Turn: turn}, {Prefix: binding.ChildPrefix(session, turn)}}
	return i.end(ctx, mayEnd && turn > 0 && token.Session == session && caller.HoldsToken(), wait, leases, func(c *change) error {
		line, err := c.authenticate(caller, session, binding.SessionToken, binding.TurnToken)
		switch {
		case err != nil:
			return err
		case !mayEnd:
			return refusal.New(refusal.Forbidden, "A turn token can end only its own turn, which is %d.", token.Turn)
		case turn < 1 || turn > line[0].Turn.N:
			return refusal.New(refusal.NotFound, "This session has had no turn %d.", turn)
		case turn < line[0].Turn.N:
			return nil
		}
		return c.endTurn(line[0], turnEnded)
	})
}

// end commits an end and returns its receipt. If the store cannot take the end of
// an entitled caller, the caller is told so, and its credentials are revoked all the same.
func (i *Issuer) end(ctx context.Context, entitled bool, wait time.Duration, leases []store.LeaseFilter, fn func(*change) error) ([]*store.Lease, error) {
	if err := i.update(context.WithoutCancel(ctx), fn); err != nil {
		if entitled && refusal.Of(err) == nil {
			i.revokeUnrecorded(leases...)
		}
		return nil, err
	}
	var receipt []*store.Lease
	for _, filter := range leases {
		found, err := i.store.Read(ctx).Leases(filter)
		if err != nil {
			return nil, err
		}
		receipt = append(receipt, found...)
	}
	return receipt, i.awaitEnds(ctx, receipt, wait)
}

// Release ends the lease of an access token, and waits up to wait for that. It returns
// nil if there is no such lease.
func (i *Issuer) Release(ctx context.Context, accessToken string, wait time.Duration) (*store.Lease, error) {
	l, err := i.findLease(ctx, accessToken)
	if l == nil {
		return nil, err
	}
	if l.State == store.Active {
		found := l
		err = i.update(context.WithoutCancel(ctx), func(c *change) (err error) {
			if l, err = c.lease(found.Session, found.ID); l != nil && l.State == store.Active {
				c.record(audit.LeaseReleased, aboutLease(l))
				c.stopLease(l, released)
			}
			return err
		})
		if err != nil {
			i.discard(found)
		}
		if err != nil || l == nil {
			return nil, err
		}
	}
	receipt := []*store.Lease{l}
	err = i.awaitEnds(ctx, receipt, wait)
	return receipt[0], err
}

func (c *change) stopLease(l *store.Lease, reason string) {
	if !l.Stop(reason, c.now) {
		return
	}
	if b := c.backends[l.Backend]; b != nil && b.local {
		c.endLease(l, c.howLocalEnds(l))
		return
	}
	c.tx.SaveLease(l)
	c.stopped = append(c.stopped, l.ID)
}

func (c *change) endSession(s *store.Session, reason string) error {
	if s.Ended() {
		return nil
	}
	if err := c.closeTurn(s, reason); err != nil {
		return err
	}
	s.EndedAt, s.EndReason, s.DueAt = c.now, reason, time.Time{}
	c.save(s)
	r := aboutSession(s)
	r.Turn, r.Reason = s.Turn.N, reason
	if reason == revokedByAdmin {
		r.By, r.Detail = c.about.By, c.about.Detail
	}
	c.record(audit.SessionEnded, r)
	return nil
}

func (c *change) endTurn(s *store.Session, reason string) error {
	if !s.Turn.Open {
		return nil
	}
	r := aboutSession(s)
	r.Turn, r.Ref, r.Reason = s.Turn.N, s.Turn.Ref, reason
	c.record(audit.TurnEnded, r)
	return c.closeTurn(s, reason)
}

// closeTurn takes the live turn's leases, approvals and child sessions with it.
// Earlier turns have been through this already.
func (c *change) closeTurn(s *store.Session, reason string) error {
	if !s.Turn.Open {
		return nil
	}
	s.Turn.Open = false
	c.save(s)
	if err := c.stopTurns(reason, s); err != nil {
		return err
	}
	if err := c.cancelApprovals(s); err != nil || s.Turn.Children == 0 {
		return err
	}
	descendants, err := c.tx.Sessions(store.SessionFilter{Prefix: binding.ChildPrefix(s.ID, s.Turn.N)})
	if err != nil {
		return err
	}
	return c.endSessions(descendants, parentEnded)
}

// stopTurns stops the leases of each session's latest turn, unless this change has.
func (c *change) stopTurns(reason string, sessions ...*store.Session) error {
	byTurn := map[int][]string{}
	for _, s := range sessions {
		if c.stoppedTurn[s.ID] != s.Turn.N {
			c.stoppedTurn[s.ID], byTurn[s.Turn.N] = s.Turn.N, append(byTurn[s.Turn.N], s.ID)
		}
	}
	for turn, ids := range byTurn {
		stopped, err := c.tx.StopLeases(ids, turn, reason, c.now)
		if err != nil {
			return err
		}
		c.stopped = append(c.stopped, stopped...)
	}
	return nil
}

// endSessions ends sessions that were listed under their families' locks.
func (c *change) endSessions(listed []*store.Session, reason string) error {
	for n, s := range listed {
		listed[n] = cmp.Or(c.sessions[s.ID], s)
		c.sessions[s.ID] = listed[n]
	}
	// Stopping their leases together is much quicker than leaving it to each.
	err := c.stopTurns(reason, listed...)
	for n := 0; n < len(listed) && err == nil; n++ {
		err = c.endSession(listed[n], reason)
	}
	return err
}
