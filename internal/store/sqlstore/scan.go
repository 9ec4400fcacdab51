package sqlstore

import (
	"math"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/audit"
)

// scanStep is the most records that one query looks at. A query that finds nothing is
// silent, and after long enough is taken for a dead connection.
const scanStep = 50_000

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
