package sqlstore

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// claimHorizon is more than a claim moves a lease's due_at. So an active lease
// that is past its time is due by then, and the index on due_at finds it.
const claimHorizon = 10 * time.Second

// Census reads no ended lease, and of the sound ones little more than an index.
func (s *Store) Census(ctx context.Context, now time.Time) (c store.Census, err error) {
	q := s.reader(ctx)
	if c.Sessions, err = s.Read(ctx).CountSessions(store.SessionFilter{Live: true}); err != nil {
		return c, err
	}
	c.Backends = map[string]store.BackendCensus{}
	err = q.query(`SELECT backend, count(*) FROM leases WHERE due_at IS NOT NULL GROUP BY backend`, nil, func(row scanner) error {
		var name string
		var b store.BackendCensus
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
	// The text only spares decoding the rest: an argument may have the same name.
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
		switch {
		case doc.NotBefore.After(now):
			b.Waiting.Add(store.Backlog{Leases: 1, Since: since})
		case doc.NotBefore.After(since):
			b.Overdue.Add(store.Backlog{Leases: 1, Since: doc.NotBefore})
		default:
			b.Overdue.Add(store.Backlog{Leases: 1, Since: since})
		}
		c.Backends[name] = b
		return nil
	})
	return c, err
}

func addOverdue(c *store.Census, q querier, where string, args ...any) error {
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
