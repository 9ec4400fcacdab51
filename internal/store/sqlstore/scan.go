package sqlstore

import (
	"math"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// scanStep is the most records that one query looks at. A query that finds nothing is
// silent, and after long enough is taken for a dead connection.
const scanStep = 50_000

// fewEntries is as many as are quick to fetch through the session's index and sort.
const fewEntries = 5000

func searchAudit(q querier, f store.AuditSearch) (entries []audit.Entry, resume int64, err error) {
	span, err := auditSpanOf(q, f.Session)
	if err != nil {
		return nil, 0, err
	}
	if f.Before != 0 {
		span.last = min(span.last, f.Before-1)
	}
	// Scanning pays only if it can stop early.
	few := f.Session != "" && (span.count <= fewEntries || f.Limit == 0 && f.Depth == 0)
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

// inSteps splits the audit log's ids from first to last into ranges, and visits them
// newest first while there is more to find.
func inSteps(q querier, first, last int64, visit func(first, last int64) (more bool, err error)) error {
	for last >= first {
		top, err := one(q, scanValue[int64], `SELECT coalesce(max(id), 0) FROM audit WHERE id <= ?`, last)
		if err != nil || top < max(first, 1) {
			return err
		}
		last = top - scanStep
		if more, err := visit(max(first, last+1), top); err != nil || !more {
			return err
		}
	}
	return nil
}

// scanAudit returns up to limit entries that match w, newest first, or all if limit is zero.
func scanAudit(q querier, w *where, first, last int64, limit int) (entries []audit.Entry, err error) {
	if limit <= 0 {
		limit = math.MaxInt
	}
	err = inSteps(q, first, last, func(first, last int64) (bool, error) {
		step := &where{terms: slices.Clone(w.terms), args: slices.Clone(w.args)}
		step.when(true, `id BETWEEN ? AND ?`, first, last)
		found, err := all(q, scanEntry, selectEntries+step.String()+` ORDER BY id DESC LIMIT ?`, append(step.args, limit-len(entries))...)
		entries = append(entries, found...)
		return len(entries) < limit, err
	})
	return entries, err
}

// sessionAudit is scanAudit for a w that names a session. As in list, id + 0 makes the
// planner use the session's index.
func sessionAudit(q querier, w *where, last int64, limit int) ([]audit.Entry, error) {
	w.when(true, `id + 0 <= ?`, last)
	sql := selectEntries + w.String() + ` ORDER BY id + 0 DESC`
	if limit > 0 {
		return all(q, scanEntry, sql+` LIMIT ?`, append(w.args, limit)...)
	}
	return all(q, scanEntry, sql, w.args...)
}

const selectEntries = `SELECT id, lane, seq, hash, body FROM audit`
