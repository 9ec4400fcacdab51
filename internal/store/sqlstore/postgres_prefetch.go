package sqlstore

import (
	"bytes"
	"slices"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// These statements take lists, and are written so that PostgreSQL plans each once, as a look-up by index for each
// element. It would plan a list of known length anew at every use, so "(SELECT ?)" hides the length. And it would scan
// a table that is still small, and keep that plan as the table grows, so LIMIT keeps each look-up apart.
const (
	selectSessionsByID = `SELECT found.* FROM unnest((SELECT ?::text[])) AS wanted (id),
		LATERAL (SELECT ` + sessionColumns + ` FROM sessions WHERE id = wanted.id LIMIT 1`
	selectLeasesByID = `SELECT found.* FROM unnest((SELECT ?::text[])) AS wanted (id),
		LATERAL (SELECT ` + leaseColumns + ` FROM leases WHERE id = wanted.id LIMIT 1) AS found`
	selectCallsWithoutLease = `SELECT wanted.* FROM unnest((SELECT ?::text[]), (SELECT ?::bigint[]), (SELECT ?::text[]), (SELECT ?::text[]))
		AS wanted (session_id, turn, call_id, action) WHERE (SELECT 1 FROM leases WHERE session_id = wanted.session_id
		AND turn = wanted.turn AND call_id = wanted.call_id AND action = wanted.action AND failed = '' LIMIT 1) IS NULL`
	insertUnusedProofs = `INSERT INTO used_once (id, forget_at) SELECT * FROM unnest((SELECT ?::bytea[]), (SELECT ?::bigint[]))
		ON CONFLICT DO NOTHING RETURNING id`
)

// prefetch locks the jobs' families, uses up their proofs and fills the cache, in one round trip. Unless wait is set, it
// passes over a family that another transaction has locked, whose root session is then not in the cache.
func (w *postgresWriter) prefetch(jobs []*postgresJob, wait bool) error {
	var roots, children, leases []string
	for _, j := range jobs {
		roots = append(roots, j.root)
		for id := j.Session; binding.ParentID(id) != ""; id = binding.ParentID(id) {
			children = append(children, id)
		}
		if j.Lease != "" {
			leases = append(leases, j.Lease)
		}
	}
	if wait {
		w.queueSessions(roots, ` FOR UPDATE`)
	} else {
		w.queueSessions(roots, ` FOR UPDATE SKIP LOCKED`)
	}
	// The rest are statements of their own, after the lock, so that they see what its last holder wrote.
	w.queueSessions(children, ``)
	w.queueLeases(leases)
	w.queueCalls(jobs)
	w.queueFences()
	if !wait {
		w.exec(waitBriefly) // A proof's insert waits for any other of the same proof.
	}
	fresh := w.queueProofs(jobs)
	if !wait {
		w.exec(`SET LOCAL lock_timeout TO DEFAULT`)
	}
	if err := w.flush(); err != nil {
		return err
	}
	for _, j := range jobs {
		if j.Proof.Key != "" && !j.proofIsMarked {
			j.proofIsMarked, j.proofIsFresh = true, fresh[j.Proof.ID]
			delete(fresh, j.Proof.ID) // It is fresh only for the first job that has it.
		}
	}
	return nil
}

func (w *postgresWriter) queueSessions(ids []string, lock string) {
	if len(ids) == 0 {
		return
	}
	slices.Sort(ids)
	w.queueQuery(selectSessionsByID+lock+`) AS found`, []any{slices.Compact(ids)}, func(row scanner) error {
		s, err := scanSession(row)
		w.keepSession(s)
		return err
	})
}

func (w *postgresWriter) queueLeases(ids []string) {
	if len(ids) == 0 {
		return
	}
	w.leases = map[string]*store.Lease{}
	w.queueQuery(selectLeasesByID, []any{ids}, func(row scanner) error {
		l, err := scanLease(row)
		w.leases[l.ID] = l
		return err
	})
}

func (w *postgresWriter) queueCalls(jobs []*postgresJob) {
	var sessions, ids, actions []string
	var turns []int
	for _, j := range jobs {
		if c := j.Call; c != (store.CallKey{}) {
			sessions, turns = append(sessions, c.Session), append(turns, c.Turn)
			ids, actions = append(ids, c.CallID), append(actions, c.Action)
		}
	}
	if len(ids) == 0 {
		return
	}
	w.noLease = map[store.CallKey]bool{}
	w.queueQuery(selectCallsWithoutLease, []any{sessions, turns, ids, actions}, func(row scanner) error {
		var c store.CallKey
		err := row.Scan(&c.Session, &c.Turn, &c.CallID, &c.Action)
		w.noLease[c] = true
		return err
	})
}

// queueProofs marks the jobs' proofs as used. The next flush puts those that were not into fresh.
func (w *postgresWriter) queueProofs(jobs []*postgresJob) (fresh map[[16]byte]bool) {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j *postgresJob) bool { return j.Proof.Key == "" || j.proofIsMarked })
	if len(jobs) == 0 {
		return nil
	}
	// In one order, or two transactions with the same proofs could each wait for the other.
	slices.SortFunc(jobs, func(a, b *postgresJob) int { return bytes.Compare(a.Proof.ID[:], b.Proof.ID[:]) })
	ids, forgetAt := make([][]byte, len(jobs)), make([]int64, len(jobs))
	for n, j := range jobs {
		ids[n], forgetAt[n] = j.Proof.ID[:], j.Proof.ForgetAt.UnixMilli()
	}
	fresh = map[[16]byte]bool{}
	w.queueQuery(insertUnusedProofs, []any{ids, forgetAt}, func(row scanner) error {
		id, err := scanValue[[]byte](row)
		if err == nil {
			fresh[[16]byte(id)] = true
		}
		return err
	})
	return fresh
}

func (w *postgresWriter) queueFences() {
	if w.fencesKnown {
		return
	}
	w.fences, w.fencesKnown = nil, true
	w.queueQuery(selectFences, nil, func(row scanner) error {
		f, err := scanFence(row)
		w.fences = append(w.fences, f)
		return err
	})
}
