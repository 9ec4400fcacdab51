package issuer

import (
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	sweepEvery  = time.Second
	sweepSize   = 256
	forgetEvery = 30 * time.Second
)

// checkTimeout ends a session that is too old or has been idle too long. Activity
// leaves DueAt alone, so it falls due early, and is moved on here.
func (c *change) checkTimeout(s *store.Session) error {
	if s.Ended() || c.now.Before(s.DueAt) {
		return nil
	}
	if !c.now.Before(s.ExpiresAt) {
		return c.endSession(s, tooOld)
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
		return c.endSession(s, idle)
	}
	c.save(s)
	return nil
}

// timeOutSessions ends the sessions that nobody comes back to. No lease waits for
// it: none outlasts its session's lifetime, and an idle session has none active.
func (i *Issuer) timeOutSessions() {
	for wait := time.Duration(0); i.pause(wait, nil); {
		due, err := i.store.Read(i.life).Sessions(store.SessionFilter{DueBy: i.now(), Page: store.Page{Limit: sweepSize}})
		for n := 0; n < len(due) && err == nil; n++ {
			err = i.update(i.life, func(c *change) error {
				_, err := c.lineage(due[n].ID)
				return err
			})
		}
		i.logFailure(err, "cannot time out sessions")
		if wait = sweepEvery; err == nil && len(due) == sweepSize {
			wait = 0
		}
	}
}

func (i *Issuer) forget() {
	for i.pause(forgetEvery, nil) {
		i.logFailure(i.store.Forget(i.life, i.now()), "cannot delete lapsed records")
	}
}
