package mcpclient

import (
	"context"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

const (
	// connectionWait is how long a call waits for a connection when no more may be opened.
	connectionWait = time.Minute
	// busyProcessWait is how long a call waits for its principal's busy process before another is started, which takes
	// about as long, and which has none of the first one's state.
	busyProcessWait = time.Second
)

// acquire returns a connection of the route's principal that is the caller's alone until release. It has been opened.
func (s *Server) acquire(ctx context.Context, route Route) (*conn, error) {
	began := time.Now()
	for {
		preferWaiting := route.Start != nil && time.Since(began) < busyProcessWait
		c, isNew, freed := s.take(route, preferWaiting)
		switch {
		case isNew:
			return s.open(ctx, c)
		case c != nil:
			return c, nil
		case s.lifetime.Err() != nil, time.Since(began) >= connectionWait:
			return nil, refusal.New(refusal.Overloaded,
				"The tool's server has no connection free; try again shortly.").Retry(time.Second)
		}
		select {
		case <-freed:
		case <-time.After(busyProcessWait):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// take returns the principal's oldest idle connection, or else a new one that is yet to be opened, or else a channel to
// wait on. With preferWaiting, it opens no second connection for the same route.
func (s *Server) take(route Route, preferWaiting bool) (_ *conn, isNew bool, freed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var own, ending int
	// One of these may be ended to make room: the connection that has been idle longest, of all and of the principal's.
	var oldestIdle, ownOldestIdle *conn
	wait := s.lifetime.Err() != nil
	for _, c := range s.conns {
		isOwn := c.route.Principal == route.Principal
		fits := isOwn && c.route.Fingerprint == route.Fingerprint
		switch {
		case c.ctx.Err() != nil:
			ending++
			continue
		case fits && c.state == idle:
			c.state = busy
			return c, false, nil
		case fits:
			// Two first starts would install into one home at once.
			wait = wait || preferWaiting || c.state == checking || c.state == opening && route.Start != nil
		case c.state == idle:
			oldestIdle = idleLonger(oldestIdle, c)
			if isOwn {
				ownOldestIdle = idleLonger(ownOldestIdle, c)
			}
		}
		if isOwn {
			own++
		}
	}
	// A process that has an old secret is of no more use, and may hold a lock in the home.
	if ownOldestIdle != nil && (own >= s.config.PerPrincipal || route.Start != nil) {
		ownOldestIdle.end(errIdle)
		return nil, false, s.freed
	}
	wait = wait || own >= s.config.PerPrincipal
	full := len(s.conns) >= s.config.Connections
	if !wait && full && ending == 0 && oldestIdle != nil {
		oldestIdle.end(errIdle)
	}
	if wait || full {
		return nil, false, s.freed
	}
	c := s.newConn(route)
	s.conns = append(s.conns, c)
	s.work.Add(1)
	return c, true, nil
}

func idleLonger(a, b *conn) *conn {
	if a != nil && a.usedAt.Before(b.usedAt) {
		return a
	}
	return b
}

// open connects a new connection. If the caller gives up meanwhile, it goes on: a first start may take longer than a
// client waits, and serves no lease.
func (s *Server) open(ctx context.Context, c *conn) (*conn, error) {
	opened := make(chan error)
	go func() {
		defer s.work.Done()
		defer s.remove(c)
		err := c.connect()
		if err != nil {
			err = c.fail(err)
		}
		s.setState(c, opening, busy)
		select {
		case opened <- err:
		case <-ctx.Done():
			s.release(c)
		}
		s.maintain(c)
		c.close()
	}()
	select {
	case err := <-opened:
		if err != nil {
			return nil, err
		}
		return c, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// maintain lists the tools again while a connection is idle, so that a call seldom has to. It returns when the connection
// has ended, or has been idle too long, or is idle with a secret that its principal's account no longer has.
func (s *Server) maintain(c *conn) {
	ticker := time.NewTicker(min(time.Second, s.config.IdleTimeout))
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		}
		// No call waits for the connection while the store is asked.
		outdated := c.route.isPersonal() && c.route.Outdated(c.ctx)
		if !s.setState(c, idle, checking) {
			continue
		}
		switch {
		case outdated, time.Since(c.usedAt) >= s.config.IdleTimeout:
			c.end(errIdle)
		case s.pinFile != nil && c.isStale(s.config.Recheck/2):
			if err := c.refresh(c.ctx); err != nil {
				s.log.Debug("an idle connection has failed", "error", c.fail(err))
			}
		}
		s.setState(c, checking, idle)
	}
}

// setState changes a connection's state if that is from, and reports whether it was.
func (s *Server) setState(c *conn, from, to state) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.state != from {
		return false
	}
	c.state = to
	if from == busy {
		c.usedAt = time.Now()
	}
	if to != checking {
		s.wakeWaiters()
	}
	return true
}

func (s *Server) release(c *conn) { s.setState(c, busy, idle) }

func (s *Server) remove(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns = slices.DeleteFunc(s.conns, func(other *conn) bool { return other == c })
	s.wakeWaiters()
}

// wakeWaiters wakes the callers that wait for a connection. The caller holds s.mu.
func (s *Server) wakeWaiters() {
	close(s.freed)
	s.freed = make(chan struct{})
}
