package sqlstore

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// claimHorizon is longer than a claim postpones a lease's due_at. So an active lease that has expired is always due
// within it, and can be found through the index on due_at.
const claimHorizon = 10 * time.Second

// CountLive counts the sessions and leases that have not ended. It stays cheap on a large store: it reads no ended
// lease, and for leases that are neither expired nor revoking, little more than an index.
func (s *Store) CountLive(ctx context.Context, now time.Time) (c store.LiveCounts, err error) {
	q := s.reader(ctx)
	if c.Sessions, err = s.Read(ctx).CountSessions(store.SessionFilter{Live: true}); err != nil {
		return c, err
	}
	if c.Disconnecting, err = oldestDisconnections(q); err != nil {
		return c, err
	}
	c.Backends = map[string]store.LeaseCounts{}
	err = q.query(`SELECT backend, count(*) FROM leases WHERE due_at IS NOT NULL GROUP BY backend`, nil, func(row scanner) error {
		var name string
		var b store.LeaseCounts
		err := row.Scan(&name, &b.Live)
		c.Backends[name] = b
		return err
	})
	if err != nil {
		return c, err
	}
	// Active leases go first: one that turns revoking meanwhile is then not missed.
	for name := range c.Backends {
		err := addOverdue(&c, q, `backend = ? AND due_at <= ? AND state = 'active' AND stop_at <= ?`, name, millis(now.Add(claimHorizon)), millis(now))
		if err != nil {
			return c, err
		}
	}
	// This match only avoids decoding the other leases. It can be a false one, as an argument may have the same name.
	const mayWait = `LIKE '%"not_before":%'`
	if err := addOverdue(&c, q, `state = 'revoking' AND doc NOT `+mayWait); err != nil {
		return c, err
	}
	err = q.query(`SELECT backend, stop_at, doc FROM leases WHERE state = 'revoking' AND doc `+mayWait, nil, func(row scanner) error {
		var name string
		var since time.Time
		var doc struct {
			NotBefore time.Time `json:"not_before"`
		}
		if err := scanWithDoc(row, &doc, &name, timeColumn{&since}); err != nil {
			return err
		}
		b := c.Backends[name]
		backlog := &b.Overdue
		if doc.NotBefore.After(now) {
			backlog = &b.Waiting
		} else if doc.NotBefore.After(since) {
			since = doc.NotBefore
		}
		backlog.Add(store.Backlog{Leases: 1, Since: since})
		c.Backends[name] = b
		return nil
	})
	return c, err
}

func addOverdue(c *store.LiveCounts, q querier, where string, args ...any) error {
	// Grouping by an expression keeps the planner from walking every lease in the order of backends.
	return q.query(`SELECT backend || '', count(*), min(stop_at) FROM leases WHERE `+where+` GROUP BY 1`, args, func(row scanner) error {
		var name string
		var found store.Backlog
		if err := row.Scan(&name, &found.Leases, timeColumn{&found.Since}); err != nil {
			return err
		}
		b := c.Backends[name]
		b.Overdue.Add(found)
		c.Backends[name] = b
		return nil
	})
}
