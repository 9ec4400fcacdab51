package sqlstore

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/audit"
)

var _ audit.Store = (*Store)(nil)

// auditRow is an encoded audit record that is not yet in a hash chain.
type auditRow struct {
	audit.Record
	body []byte
}

const auditColumns = `at, event, session_id, principal, agent, action, lease_id, body`

// ViewAudit implements audit.Store.
func (s *Store) ViewAudit(ctx context.Context, fn func(audit.View) error) error {
	return s.snapshot(ctx, func(q querier) error { return fn(auditView{q}) })
}

// auditView implements audit.View.
type auditView struct{ q querier }

func scanLink(row scanner) (l audit.Link, err error) {
	err = row.Scan(&l.Lane, &l.Seq, &l.Hash)
	return l, err
}

func (v auditView) Heads() (audit.Heads, error) {
	return all(v.q, scanLink, `SELECT lane, seq, hash FROM audit_lanes WHERE seq > 0 ORDER BY lane`)
}

func (v auditView) Anchor() (string, error) {
	return one(v.q, scanValue[string], `SELECT coalesce((SELECT token FROM audit_anchor LIMIT 1), '')`)
}

func (v auditView) LastCheckpoint() (string, error) {
	return one(v.q, scanValue[string], `SELECT coalesce((SELECT token FROM audit_checkpoints ORDER BY n DESC LIMIT 1), '')`)
}

func (v auditView) LastNumber() (int64, error) {
	return one(v.q, scanValue[int64], `SELECT coalesce(max(n), 0) FROM audit_checkpoints`)
}

func (v auditView) Checkpoints(after int64, limit int) ([]string, error) {
	return all(v.q, scanValue[string], `SELECT token FROM audit_checkpoints WHERE n > ? ORDER BY n LIMIT ?`, after, limit)
}

func (v auditView) Range(lane int, after, through int64, each func(audit.Link, []byte) error) error {
	return v.q.query(`SELECT seq, hash, body FROM audit WHERE lane = ? AND seq > ? AND seq <= ? ORDER BY seq`,
		[]any{lane, after, through}, func(row scanner) error {
			link := audit.Link{Lane: lane}
			var body []byte
			if err := row.Scan(&link.Seq, &link.Hash, &body); err != nil {
				return err
			}
			return each(link, body)
		})
}

func (v auditView) Rows(each func(audit.Row) error) error {
	return v.q.query(`SELECT id, lane, seq, hash, `+auditColumns+` FROM audit ORDER BY lane, seq`, nil, func(row scanner) error {
		var r audit.Row
		c := &r.Columns
		if err := row.Scan(&r.ID, &r.Lane, &r.Seq, &r.Hash, &c[0], &c[1], &c[2], &c[3], &c[4], &c[5], &c[6], &r.Body); err != nil {
			return err
		}
		return each(r)
	})
}

func (v auditView) Find(positions audit.Heads) (audit.Heads, error) {
	if len(positions) == 0 {
		return nil, nil
	}
	var terms []string
	var args []any
	for _, p := range positions {
		terms, args = append(terms, `(lane = ? AND seq = ?)`), append(args, p.Lane, p.Seq)
	}
	return all(v.q, scanLink, `SELECT lane, seq, hash FROM audit WHERE `+strings.Join(terms, ` OR `)+` ORDER BY lane + 0`, args...)
}

func (v auditView) Stream() (audit.StreamState, error) {
	return one(v.q, func(row scanner) (s audit.StreamState, err error) {
		err = row.Scan(&s.Sent, &s.Owner, &s.OwnedTill)
		return s, err
	}, `SELECT sent, owner, owned_till FROM audit_stream`)
}

// execAndCommit runs one statement in a transaction of its own, and reports whether it changed a row.
func (s *Store) execAndCommit(ctx context.Context, sql string, args ...any) (bool, error) {
	var n int64
	err := s.update(ctx, func(t *tx) (err error) {
		n, err = t.count(sql, args...)
		return err
	})
	return n > 0 && err == nil, err
}

// AddCheckpoint implements audit.Store.
func (s *Store) AddCheckpoint(ctx context.Context, n int64, token string) (bool, error) {
	return s.execAndCommit(ctx, `INSERT INTO audit_checkpoints (n, token) VALUES (?, ?) ON CONFLICT DO NOTHING`, n, token)
}

// SwapStream implements audit.Store.
func (s *Store) SwapStream(ctx context.Context, old, next audit.StreamState) (bool, error) {
	return s.execAndCommit(ctx, `UPDATE audit_stream SET sent = ?, owner = ?, owned_till = ? WHERE sent = ? AND owner = ? AND owned_till = ?`,
		next.Sent, next.Owner, next.OwnedTill, old.Sent, old.Owner, old.OwnedTill)
}

// MoveAnchor implements audit.Store.
func (s *Store) MoveAnchor(ctx context.Context, old, token string, from audit.Heads, to audit.Checkpoint) (moved bool, err error) {
	err = s.update(ctx, func(t *tx) error {
		n, err := t.count(`UPDATE audit_anchor SET token = ? WHERE token = ?`, token, old)
		moved = n > 0
		if err != nil || !moved {
			return err
		}
		for _, head := range to.Heads {
			// The lower bound spares PostgreSQL a walk over the rows that it has yet to vacuum.
			if after := from.Of(head.Lane).Seq; after < head.Seq {
				t.exec(`DELETE FROM audit WHERE lane = ? AND seq > ? AND seq <= ?`, head.Lane, after, head.Seq)
			}
		}
		t.exec(`DELETE FROM audit_checkpoints WHERE n <= ?`, to.N)
		return nil
	})
	return moved, err
}

// LeasesMentioned finds the leases that the audit log knows by one of these ids, credential names or hex token hashes,
// and maps each to its session. It reads the whole log, which has no index for them.
func (s *Store) LeasesMentioned(ctx context.Context, names []string) (sessionOf map[string]string, err error) {
	sessionOf = map[string]string{}
	if len(names) == 0 {
		return sessionOf, nil
	}
	member := func(name string) string {
		if s.isPostgres() {
			// PostgreSQL's JSON types refuse some text that a record may hold.
			return `substring(body from '"` + name + `":"([^"]*)"')`
		}
		return `json_extract(body, '$.` + name + `')`
	}
	in := ` IN (?` + strings.Repeat(`, ?`, len(names)-1) + `)`
	var args []any
	for _, name := range slices.Repeat(names, 3) { // The query has the list three times.
		args = append(args, name)
	}
	sql := `SELECT DISTINCT lease_id, session_id FROM audit WHERE id BETWEEN ? AND ? AND (lease_id` + in +
		` OR event IN ('lease.issued', 'lease.failed') AND (` + member("credential_name") + in + ` OR ` + member("token_hash") + in + `))`
	q := s.reader(ctx)
	err = visitIDRanges(q, 1, math.MaxInt64, func(first, last int64) (bool, error) {
		return true, q.query(sql, append([]any{first, last}, args...), func(row scanner) error {
			var lease, session string
			err := row.Scan(&lease, &session)
			sessionOf[lease] = session
			return err
		})
	})
	return sessionOf, err
}
