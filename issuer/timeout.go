package issuer

import (
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	timeOutEvery       = time.Second
	timeOutBatch       = 256
	deleteExpiredEvery = 30 * time.Second
)

// checkTimeout ends a session that has passed its lifetime or been idle too long. Activity does not update DueAt, so a
// busy session falls due too early; its DueAt is then moved forward here.
func (c *change) checkTimeout(s *store.Session) error {
	if s.Ended() || c.now.Before(s.DueAt) {
		return nil
	}
	if !c.now.Before(s.ExpiresAt) {
		if s.ExpiresWithToken {
			return c.endSession(s, cause{reason: agentTokenExpired})
		}
		return c.endSession(s, cause{reason: lifetimePassed})
	}
	// An active lease suspends the idle timeout, which starts again when it stops.
	busyUntil, err := c.tx.LastStop(s.ID)
	if err != nil {
		return err
	}
	if busyUntil.Before(s.LastActive) {
		busyUntil = s.LastActive
	}
	s.DueAt = earlier(s.ExpiresAt, earlier(busyUntil, c.now).Add(c.opts.IdleTimeout))
	if !c.now.Before(s.DueAt) {
		return c.endSession(s, cause{reason: idleTooLong})
	}
	c.save(s)
	return nil
}

// timeOutSessions is the loop that ends timed-out sessions which no request comes back to. No revocation depends on it:
// a lease never outlasts its session's lifetime, and an idle session has no active lease.
func (i *Issuer) timeOutSessions() {
	for wait := time.Duration(0); i.sleep(wait, nil); {
		due, err := i.store.Read(i.background).SessionIDs(store.SessionFilter{DueBy: i.now(), Page: store.Page{Limit: timeOutBatch}})
		for n := 0; n < len(due) && err == nil; n++ {
			err = i.update(i.background, func(c *change) error {
				_, err := c.lockLineage(due[n])
				return err
			})
		}
		i.logFailure(err, "cannot time out sessions")
		wait = timeOutEvery
		if err == nil && len(due) == timeOutBatch {
			wait = 0
		}
	}
}

// deleteExpired is the loop that deletes the used proofs, blocks and ledger entries that have expired.
func (i *Issuer) deleteExpired() {
	for i.sleep(deleteExpiredEvery, nil) {
		i.logFailure(i.store.Forget(i.background, i.now()), "cannot delete lapsed records")
	}
}
