package issuer

import (
	"cmp"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Why sessions, turns and leases end. These are stored, and shown in the API.
const (
	completed      = "completed"
	turnEnded      = "turn_ended"
	turnSuperseded = "next_turn"
	parentEnded    = "parent_ended"
	idleTooLong    = store.IdleTooLong
	lifetimePassed = store.LifetimePassed
	revokedByAdmin = "revoked"
	released       = "released"
	ttlPassed      = "ttl"
	mintFailed     = store.MintFailed

	agentTokenExpired   = "agent_token_expired" //nolint:gosec // A reason, not a secret.
	agentTokenRefused   = "agent_token_refused" //nolint:gosec // A reason, not a secret.
	accountDisconnected = "disconnected"
)

// cause is why a session ends. by and detail are the admin and the admin's reason, if it was one.
type cause struct{ reason, by, detail string }

// stopLease starts the revocation of a pending or active lease. A local lease ends at once.
func (c *change) stopLease(l *store.Lease, reason string) {
	if !l.Stop(reason, c.now) {
		return
	}
	if b := c.backends[l.Backend]; b != nil && b.local {
		c.endLocalLease(l)
		return
	}
	c.tx.SaveLease(l)
	c.stopped = true
}

// endSession ends a locked session, unless it has ended, with its leases, approvals and descendants.
func (c *change) endSession(s *store.Session, why cause) error {
	if s.Ended() {
		return nil
	}
	s.EndedAt, s.EndReason, s.DueAt, s.AgentToken = c.now, why.reason, time.Time{}, nil
	c.save(s)
	c.work += sessionWork + s.StoredBytes>>9
	if err := c.closeTurn(s, why.reason); err != nil {
		return err
	}
	r := store.SessionRecord(s)
	r.Turn, r.Reason, r.By, r.Detail = s.Turn.N, why.reason, why.by, why.detail
	c.record(audit.SessionEnded, r)
	return nil
}

// endTurn ends a session's open turn, if it has one, with its leases, approvals and child sessions.
func (c *change) endTurn(s *store.Session, reason string) error {
	if !s.Turn.Open {
		return nil
	}
	r := store.SessionRecord(s)
	r.Turn, r.Ref, r.Reason = s.Turn.N, s.Turn.Ref, reason
	c.record(audit.TurnEnded, r)
	return c.closeTurn(s, reason)
}

// closeTurn marks a session's open turn as ended, cancels its approvals and questions, stops its leases and ends the
// sessions that descend from it. What is too much for one transaction it leaves behind a fence.
func (c *change) closeTurn(s *store.Session, reason string) error {
	if !s.Turn.Open {
		return nil
	}
	s.Turn.Open = false
	c.save(s)
	if err := cmp.Or(c.cancelApprovals(s), c.cancelQuestions(s)); err != nil {
		return err
	}
	f := &store.Fence{
		ID: binding.NewID('f', c.now), Reach: store.Reach{Target: store.Target{Session: s.ID}, Turn: s.Turn.N},
		Reason: reason, Principal: s.Principal, Agents: s.Agents,
	}
	done, err := c.endBatchOfTurn(f, s.Turn.Children > 0)
	if !done {
		c.putUp(f)
	}
	return err
}
