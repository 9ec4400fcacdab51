package sqlstore

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// claimHorizon is more than a claim moves a lease's due_at. So an active lease
// that is past its time is due by then, and the index on due_at finds it.
const claimHorizon = 10 * time.Second

// Census counts what has not ended, on every replica.
type Census struct {
	Sessions int
	// Backends has those with a lease that has not ended.
	Backends map[string]BackendCensus
}

// BackendCensus counts one backend's leases.
type BackendCensus struct {
	// Live is all that have not ended, the two backlogs included.
	Live int
	// Overdue leases should have ended by now. Waiting ones were told to end, and
	// their backend has named a time, still ahead, before which they cannot.
	Overdue, Waiting Backlog
}

// Backlog is a number of leases, and since when the oldest has been among them.
type Backlog struct {
	Leases int
	Since  time.Time
}

func (b *Backlog) add(more Backlog) {
	if more.Leases > 0 && (b.Leases == 0 || more.Since.Before(b.Since)) {
		b.Since = more.Since
	}
	b.Leases += more.Leases
}

// Census reads no ended lease, and of the sound ones little more than an index.
func (s *Store) Census(ctx context.Context, now time.Time) (c Census, err error) {
	q := s.reader(ctx)
	if c.Sessions, err = s.Read(ctx).CountSessions(store.SessionFilter{Live: true}); err != nil {
		return c, err
	}
	c.Backends = map[string]BackendCensus{}
	err = q.query(`SELECT backend, count(*) FROM leases WHERE due_at IS NOT NULL GROUP BY backend`, nil, func(row scanner) error {
		var name string
		var b BackendCensus
		err := row.Scan(&name, &b.Live)
		c.Backends[name] = b
		return err
	})
	if err != nil {
		return c, err
	}
	// Active leases go first: one that turns revoking meanwhile is then not missed.
	for name := range c.Backends {
		err := c.addOverdue(q, `backend = ? AND due_at <= ? AND state = 'active' AND stop_at <= ?`, name, millis(now.Add(claimHorizon)), millis(now))
		if err != nil {
			return c, err
		}
	}
	// The text only spares decoding the rest: an argument may have the same name.
	const mayWait = `LIKE '%"not_before":%'`
	if err := c.addOverdue(q, `state = 'revoking' AND doc NOT `+mayWait); err != nil {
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
			b.Waiting.add(Backlog{1, since})
		case doc.NotBefore.After(since):
			b.Overdue.add(Backlog{1, doc.NotBefore})
		default:
			b.Overdue.add(Backlog{1, since})
		}
		c.Backends[name] = b
		return nil
	})
	return c, err
}

func (c Census) addOverdue(q querier, where string, args ...any) error {
	// Grouping by an expression keeps the planner from walking every lease in the order of backends.
	return q.query(`SELECT backend || '', count(*), min(stop_at) FROM leases WHERE `+where+` GROUP BY 1`, args, func(row scanner) error {
		var name string
		var found Backlog
		if err := row.Scan(&name, &found.Leases, timeColumn{&found.Since}); err != nil {
			return err
		}
		b := c.Backends[name]
		b.Overdue.add(found)
		c.Backends[name] = b
		return nil
	})
}
