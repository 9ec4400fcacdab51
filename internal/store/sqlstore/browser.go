package sqlstore

import (
	"context"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

var _ store.Browser = (*Store)(nil)

// fewEntries is as many as are quick to fetch through the session's index and sort.
const fewEntries = 5000

// SearchAudit implements store.Browser.
func (s *Store) SearchAudit(ctx context.Context, f store.AuditSearch) (entries []audit.Entry, resume int64, err error) {
	q := s.reader(ctx)
	span, err := auditSpanOf(q, f.Session)
	if err != nil {
		return nil, 0, err
	}
	if f.Before != 0 {
		span.last = min(span.last, f.Before-1)
	}
	few := f.Session != "" && span.count <= fewEntries
	if !few && f.Depth > 0 && span.last-span.first >= f.Depth {
		span.first = span.last - f.Depth + 1
		resume = span.first
	}
	w := &where{}
	w.equal("event", string(f.Event))
	oneOf(w, "event", f.Events)
	w.equal("principal", f.Principal)
	w.equal("agent", f.Agent)
	w.equal("action", f.Action)
	w.equal("lease_id", f.Lease)
	w.time(`at >= ?`, f.Since)
	w.time(`at < ?`, f.Until)
	if few {
		w.prefix(`session_id`, f.Session)
		entries, err = sessionAudit(q, w, span.last, f.Limit)
	} else {
		w.prefix(`session_id || ''`, f.Session) // The expression keeps the planner off the slower index.
		entries, err = scanAudit(q, w, span.first, span.last, f.Limit)
	}
	if f.Limit > 0 && len(entries) == f.Limit {
		resume = 0
	}
	return entries, resume, err
}

type auditSpan struct{ first, last, count int64 }

// auditSpanOf bounds the ids of a session's entries and counts them, or bounds the whole log's.
func auditSpanOf(q querier, session string) (auditSpan, error) {
	scan := func(row scanner) (s auditSpan, err error) {
		err = row.Scan(&s.first, &s.last, &s.count)
		return s, err
	}
	if session == "" {
		return one(q, scan, `SELECT coalesce((SELECT min(id) FROM audit), 0), coalesce((SELECT max(id) FROM audit), 0), 0`)
	}
	w := &where{}
	w.prefix("session_id", session)
	return one(q, scan, `SELECT coalesce(min(id), 0), coalesce(max(id), 0), count(*) FROM audit`+w.String(), w.args...)
}

func oneOf[T ~string](w *where, column string, values []T) {
	args := make([]any, len(values))
	for i, value := range values {
		args[i] = string(value)
	}
	w.when(len(values) > 0, column+` IN (`+strings.TrimSuffix(strings.Repeat("?,", len(values)), ",")+`)`, args...)
}

// LeasesByID implements store.Browser.
func (s *Store) LeasesByID(ctx context.Context, ids []string) (map[string]*store.Lease, error) {
	byID := map[string]*store.Lease{}
	if len(ids) == 0 {
		return byID, nil
	}
	w := &where{}
	oneOf(w, "id", ids)
	leases, err := all(s.reader(ctx), scanLease, `SELECT `+leaseColumns+` FROM leases`+w.String(), w.args...)
	for _, l := range leases {
		byID[l.ID] = l
	}
	return byID, err
}

// targetWhere selects a target's rows from a table whose column session names a
// session. An agent's sub-agents go with it.
func targetWhere(t store.Target, session string) *where {
	w := &where{}
	w.equal("id", t.Lease)
	w.equal("principal", t.Principal)
	w.prefix(session, t.Session)
	w.when(t.Agent != "", session+` IN (SELECT below.id FROM sessions own JOIN sessions below
		ON below.id >= own.id AND below.id < own.id || '~' WHERE own.agent = ?)`, t.Agent)
	return w
}

// Reach implements store.Browser.
func (s *Store) Reach(ctx context.Context, t store.Target, limit int) (sessions store.Sample[*store.Session], leases store.Sample[*store.Lease], err error) {
	q := s.reader(ctx)
	if t.Lease == "" {
		w := targetWhere(t, "id")
		w.when(true, `ended_at IS NULL`)
		if sessions, err = sample(q, scanSession, sessionColumns, "sessions", w, limit); err != nil {
			return sessions, leases, err
		}
	}
	w := targetWhere(t, "session_id")
	w.when(true, `state <> 'ended'`)
	leases, err = sample(q, scanLease, leaseColumns, "leases", w, limit)
	return sessions, leases, err
}

// sample counts only if the rows that it found do not tell.
func sample[T any](q querier, scan func(scanner) (T, error), columns, table string, w *where, limit int) (s store.Sample[T], err error) {
	s.Some, err = all(q, scan, `SELECT `+columns+` FROM `+table+w.String()+` LIMIT ?`, append(w.args, limit)...)
	if s.Total = len(s.Some); err == nil && s.Total == limit {
		s.Total, err = one(q, scanValue[int], `SELECT count(*) FROM `+table+w.String(), w.args...)
	}
	return s, err
}

// Settling implements store.Browser.
func (s *Store) Settling(ctx context.Context, t store.Target, from, to time.Time, limit int) (store.Settlement, error) {
	q := s.reader(ctx)
	stopped := func(term string, args ...any) *where {
		w := targetWhere(t, "session_id")
		w.when(true, term, args...)
		w.time(`stop_at <= ?`, to)
		return w
	}
	// In this order, a lease that ends meanwhile is counted twice, and never missed.
	var result store.Settlement
	var err error
	if result.Revoking, err = sample(q, scanLease, leaseColumns, "leases", stopped(`state = 'revoking'`), limit); err != nil {
		return result, err
	}
	w := stopped(`ended_at >= ?`, millis(from))
	err = q.query(`SELECT count(*), max(ended_at) FROM leases`+w.String(), w.args, func(row scanner) error {
		return row.Scan(&result.Ended.Total, timeColumn{&result.LastEnd})
	})
	if room := min(result.Ended.Total, limit-len(result.Revoking.Some)); err == nil && room > 0 {
		result.Ended.Some, err = all(q, scanLease, `SELECT `+leaseColumns+` FROM leases`+w.String()+` LIMIT ?`, append(w.args, room)...)
	}
	return result, err
}
