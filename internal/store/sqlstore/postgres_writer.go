package sqlstore

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// postgresLanes matches the rows that the first migration puts in audit_lanes.
	postgresLanes = 64
	// recordsPerStatement bounds the lists of appendRecords, whose work grows with the square of their length.
	recordsPerStatement = 64
)

// postgresWriter queues writes, and sends them in one round trip with the next read or the commit.
type postgresWriter struct {
	*postgres
	ctx    context.Context
	conn   *pgxpool.Conn
	queued *pgx.Batch
	err    error
	cache
	// job is the one that is running, and wrote is true if it may have changed something.
	job   *postgresJob
	wrote bool
	// trips counts round trips.
	trips int
	// anyLane is true if the transaction takes another lane of the audit log when its own is locked.
	anyLane bool
	// appended is the last record that the transaction has added to the audit log.
	appended audit.Link
}

// newWriter begins a transaction, which is finished whether or not its caller still waits.
func (p *postgres) newWriter(ctx context.Context, conn *pgxpool.Conn) *postgresWriter {
	w := &postgresWriter{postgres: p, ctx: context.WithoutCancel(ctx), conn: conn, queued: &pgx.Batch{}}
	w.anyLane = store.AccountOf(ctx).Purpose == store.ForAdmin
	w.exec(`BEGIN`)
	return w
}

func (w *postgresWriter) queue(sql string, args []any) *pgx.QueuedQuery {
	w.wrote = w.wrote || mayWrite(sql)
	return w.queued.Queue(w.numberParams(sql), args...)
}

func (w *postgresWriter) exec(sql string, args ...any) { w.queue(sql, args) }

func (w *postgresWriter) count(sql string, args ...any) (n int64, err error) {
	w.queue(sql, args).Exec(func(tag pgconn.CommandTag) error {
		n = tag.RowsAffected()
		return nil
	})
	err = w.flush()
	return n, err
}

func (w *postgresWriter) query(sql string, args []any, each func(scanner) error) error {
	w.queueQuery(sql, args, each)
	return w.flush()
}

// queueQuery queues a query, whose rows come with the next flush.
func (w *postgresWriter) queueQuery(sql string, args []any, each func(scanner) error) {
	w.queue(sql, args).Query(func(rows pgx.Rows) error { return eachPostgresRow(rows, each) })
}

func (w *postgresWriter) UseOnce(id [16]byte, forgetAt time.Time) (bool, error) {
	if j := w.job; j.proofIsMarked && j.Proof.ID == id {
		fresh := j.proofIsFresh
		j.proofIsFresh = false
		return fresh, nil
	}
	n, err := w.count(`INSERT INTO used_once (id, forget_at) VALUES (?, ?) ON CONFLICT DO NOTHING`, id[:], millis(forgetAt))
	return n == 1, err
}

func (w *postgresWriter) forgetUsed(now time.Time) {
	w.exec(`DELETE FROM used_once WHERE forget_at < ?`, millis(now))
}

// waitBriefly is for a transaction that others must not wait behind, while it waits for a replica that has stalled.
const waitBriefly = `SET LOCAL lock_timeout = '50ms'`

func (w *postgresWriter) LockAdmission(exclusive bool) {
	const key = `7311468520041` // An arbitrary number that names this advisory lock.
	if exclusive {
		w.exec(waitBriefly)
		w.exec(`SELECT pg_advisory_xact_lock(` + key + `)`)
	} else {
		w.exec(`SELECT pg_advisory_xact_lock_shared(` + key + `)`)
	}
}

func (w *postgresWriter) lockFamily(root string) (s *store.Session, err error) {
	w.queueQuery(`SELECT `+sessionColumns+` FROM sessions WHERE id = ? FOR UPDATE`, []any{root}, func(row scanner) (err error) {
		s, err = scanSession(row)
		return err
	})
	w.queueFences()
	if err = w.flush(); err == nil && s == nil {
		err = store.ErrNotFound
	}
	return s, err
}

func (w *postgresWriter) TryLockFamilies(roots []string) ([]string, error) {
	if len(roots) == 0 {
		return nil, nil
	}
	w.exec(waitBriefly)
	w.anyLane = true
	named := &where{}
	oneOf(named, "id", roots)
	lock := ` FOR UPDATE SKIP LOCKED`
	// A family that is busy enough is never unlocked, so the only way to get it is to queue.
	if !slices.ContainsFunc(roots, func(root string) bool { return root != roots[0] }) {
		lock = ` FOR UPDATE`
	}
	return all(w, scanValue[string], `SELECT id FROM sessions`+named.String()+lock, named.args...)
}

// commit appends the audit records, and returns when the server has confirmed the commit.
func (w *postgresWriter) commit(records []auditRow) error {
	for some := range slices.Chunk(records, recordsPerStatement) {
		w.append(laneOf(records[0]), some)
	}
	w.exec(`COMMIT`)
	if err := w.flush(); err != nil {
		return w.rollback(err)
	}
	w.history.saw(w.appended)
	return nil
}

// rollback undoes the transaction, and returns the cause as callers know it.
func (w *postgresWriter) rollback(cause error) error {
	if w.conn.Conn().PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(w.ctx, roundTripTimeout)
		defer cancel()
		_, _ = w.conn.Exec(ctx, `ROLLBACK`) // If this fails, the pool closes the connection, which does the same.
	}
	if failed, ok := errors.AsType[*pgconn.PgError](cause); ok && failed.Code == "55P03" { // lock_not_available
		return store.ErrBusy
	}
	return cause
}

func (w *postgresWriter) flush() error {
	if w.err == nil {
		ctx, cancel := context.WithTimeout(w.ctx, roundTripTimeout+time.Duration(w.queued.Len())*statementTimeout)
		defer cancel()
		w.err = w.conn.SendBatch(ctx, w.queued).Close()
	}
	w.queued = &pgx.Batch{}
	w.trips++
	return w.err
}

// laneOf spreads families over the lanes of the audit log.
func laneOf(r auditRow) int {
	return int(crc32.ChecksumIEEE([]byte(binding.RootID(r.Session))) % postgresLanes)
}

const (
	lockOwnLane = `WITH RECURSIVE head AS (SELECT lane, seq, hash FROM audit_lanes WHERE lane = ? FOR UPDATE),`
	// lockAnyLane waits only if every lane is locked. LIMIT keeps "own" from running otherwise.
	lockAnyLane = `WITH RECURSIVE wanted (lane) AS (SELECT ?::bigint),
		free AS (SELECT lane, seq, hash FROM audit_lanes ORDER BY lane <> (TABLE wanted) LIMIT 1 FOR UPDATE SKIP LOCKED),
		own AS (SELECT lane, seq, hash FROM audit_lanes WHERE lane = (TABLE wanted) FOR UPDATE),
		head AS (TABLE free UNION ALL TABLE own LIMIT 1),`
	// appendRecords follows one of those, and hashes as audit.Link.Next does. Since the database does that, the lane is
	// locked only from here to the commit, in the same round trip. The join makes the insert fail if there is no lane.
	appendRecords = `
		given (` + auditColumns + `) AS NOT MATERIALIZED
			(SELECT ?::bigint[], ?::text[], ?::text[], ?::text[], ?::text[], ?::text[], ?::text[], ?::text[]),
		chain (n, lane, seq, hash) AS (
			SELECT 0, lane, seq, hash FROM (SELECT 1) AS one LEFT JOIN head ON true
			UNION ALL
			SELECT n + 1, lane, seq + 1, sha256(hash || convert_to(body[n + 1], pg_client_encoding()))
			FROM chain, given WHERE n < cardinality(body)),
		inserted AS (
			INSERT INTO audit (lane, seq, hash, ` + auditColumns + `)
			SELECT lane, seq, hash, at[n], event[n], session_id[n], principal[n], agent[n], action[n], lease_id[n], body[n]
			FROM chain, given WHERE n > 0 ORDER BY n)
		UPDATE audit_lanes SET seq = last.seq, hash = last.hash FROM (SELECT * FROM chain ORDER BY n DESC LIMIT 1) AS last
		WHERE audit_lanes.lane = last.lane RETURNING last.lane, last.seq, last.hash`
)

// append adds records to the hash chain of a lane. With anyLane, it takes another if that one is locked.
func (w *postgresWriter) append(lane int, records []auditRow) {
	var at []int64
	var events, sessions, principals, agents, actions, leases, bodies []string
	for _, r := range records {
		at, events, sessions = append(at, r.Time.UnixMilli()), append(events, string(r.Event)), append(sessions, r.Session)
		principals, agents, actions = append(principals, r.Principal), append(agents, r.Agent), append(actions, r.Action)
		leases, bodies = append(leases, r.Lease), append(bodies, string(r.body))
	}
	sql := lockOwnLane + appendRecords
	if w.anyLane {
		sql = lockAnyLane + appendRecords
	}
	w.queueQuery(sql, []any{lane, at, events, sessions, principals, agents, actions, leases, bodies}, func(row scanner) (err error) {
		w.appended, err = scanLink(row)
		return err
	})
}
