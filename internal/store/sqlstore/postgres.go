package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// postgresLanes matches the rows that the first migration puts in audit_lanes.
	postgresLanes = 64
	// A connection can die without a word, as in a failover. So each round trip has this
	// long, and a little more for each statement that it carries.
	tripTimeout      = 10 * time.Second
	statementTimeout = time.Millisecond
	clockCheckEvery  = 10 * time.Second
)

// postgres lets any number of equal replicas share the state, under the database's own locks.
type postgres struct {
	pool  *pgxpool.Pool
	clock atomic.Pointer[reading]
	// numbered caches each query with its parameters written $1, $2 and so on.
	numbered sync.Map

	stop    context.CancelFunc
	running sync.WaitGroup
}

// reading is the database's time at a moment of our monotonic clock, so that a step
// of this host's wall clock moves nothing.
type reading struct{ theirs, at time.Time }

func (r *reading) timeAt(t time.Time) time.Time { return r.theirs.Round(0).Add(t.Sub(r.at)) }

// OpenPostgres opens the store at a postgres:// URL, and makes its tables if need be.
func OpenPostgres(ctx context.Context, url string) (*Store, error) {
	return openPostgres(ctx, url, false)
}

// ReadPostgres opens a store for reading, and neither makes nor migrates it.
func ReadPostgres(ctx context.Context, url string) (*Store, error) {
	return openPostgres(ctx, url, true)
}

func openPostgres(ctx context.Context, url string, readOnly bool) (*Store, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's own error may quote the password.
		return nil, errors.New("store: not a valid PostgreSQL URL; write postgres://USER@HOST:5432/DATABASE")
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = 16
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = 5 * time.Second
	}
	for name, value := range map[string]string{
		"application_name": "issuer",
		// A replica that is paused in a transaction loses its locks.
		"idle_in_transaction_session_timeout": "5s",
		// Each statement after a lock must see what the lock's last holder wrote.
		"default_transaction_isolation": "read committed",
	} {
		config.ConnConfig.RuntimeParams[name] = value
	}
	if readOnly {
		config.ConnConfig.RuntimeParams["default_transaction_read_only"] = "on"
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("store: %w", err)
	}
	p := &postgres{pool: pool}
	p.clock.Store(&reading{time.Now(), time.Now()})
	if err = p.checkClock(ctx); err == nil && !readOnly {
		err = p.migrate(ctx)
	}
	if err != nil {
		pool.Close()
		return nil, fmt.Errorf("store: %w", err)
	}
	ctx, p.stop = context.WithCancel(context.WithoutCancel(ctx))
	p.running.Go(func() { p.followClock(ctx) })
	return &Store{p}, nil
}

func (p *postgres) migrate(ctx context.Context) error {
	db := stdlib.OpenDB(*p.pool.Config().ConnConfig)
	defer db.Close()
	// Held around all of goose's work, which would otherwise race to make its own table.
	locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(1, 300))
	if err != nil {
		return err
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := locker.SessionLock(ctx, conn); err != nil {
		return err
	}
	return errors.Join(migrate(ctx, db, goose.DialectPostgres, "postgres"), locker.SessionUnlock(ctx, conn))
}

func (p *postgres) followClock(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(clockCheckEvery):
			_ = p.checkClock(ctx) // The last reading serves meanwhile.
		}
	}
}

func (p *postgres) checkClock(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, tripTimeout)
	defer cancel()
	return p.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		var theirs time.Time
		before := time.Now()
		if err := conn.QueryRow(ctx, `SELECT clock_timestamp()`).Scan(&theirs); err != nil {
			return err
		}
		// A reading is only as good as its round trip, so a smaller change is noise.
		trip := time.Since(before)
		if at := before.Add(trip / 2); theirs.Sub(p.clock.Load().timeAt(at)).Abs() > trip {
			p.clock.Store(&reading{theirs, at})
		}
		return nil
	})
}

func (p *postgres) Now() time.Time { return p.clock.Load().timeAt(time.Now()) }

func (p *postgres) locks() bool { return true }

func (p *postgres) Close() error {
	p.stop()
	p.running.Wait()
	p.pool.Close()
	return nil
}

func (p *postgres) number(sql string) string {
	if cached, ok := p.numbered.Load(sql); ok {
		return cached.(string)
	}
	parts := strings.Split(sql, "?")
	for i := 1; i < len(parts); i++ {
		parts[i] = "$" + strconv.Itoa(i) + parts[i]
	}
	numbered := strings.Join(parts, "")
	p.numbered.Store(sql, numbered)
	return numbered
}

func (p *postgres) transact(ctx context.Context, fn func(writer) ([]auditRow, error)) error {
	conn, err := p.acquire(ctx)
	if err != nil {
		return err
	}
	// The pool closes a connection that comes back inside a transaction.
	defer conn.Release()
	// Once begun, a transaction is finished whether or not its caller still waits.
	ctx = context.WithoutCancel(ctx)

	w := &postgresWriter{postgres: p, ctx: ctx, conn: conn, queued: &pgx.Batch{}}
	w.exec(`BEGIN`)
	records, err := fn(w)
	if err == nil {
		w.append(records)
		w.exec(`COMMIT`)
		err = w.flush()
	}
	if err != nil && conn.Conn().PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(ctx, tripTimeout)
		defer cancel()
		_, _ = conn.Exec(ctx, `ROLLBACK`) // If this fails, closing the connection does the same.
	}
	return err
}

func (p *postgres) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, tripTimeout)
	defer cancel()
	return p.pool.Acquire(ctx)
}

func (p *postgres) reader(ctx context.Context) querier { return postgresReader{p, ctx} }

type postgresReader struct {
	*postgres
	ctx context.Context
}

func (r postgresReader) query(sql string, args []any, each func(scanner) error) error {
	// The time counts only while nothing arrives, so that a long scan can finish.
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	silence := time.AfterFunc(tripTimeout, cancel)
	defer silence.Stop()
	rows, err := r.pool.Query(ctx, r.number(sql), args...)
	if err != nil {
		return err
	}
	return eachPostgresRow(rows, func(row scanner) error {
		silence.Stop()
		defer silence.Reset(tripTimeout)
		return each(row)
	})
}

func eachPostgresRow(rows pgx.Rows, each func(scanner) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// postgresWriter holds writes back, and sends them in one round trip with the
// next read or the commit.
type postgresWriter struct {
	*postgres
	ctx    context.Context
	conn   *pgxpool.Conn
	queued *pgx.Batch
	err    error
}

func (w *postgresWriter) exec(sql string, args ...any) { w.queued.Queue(w.number(sql), args...) }

func (w *postgresWriter) count(sql string, args ...any) (n int64, err error) {
	w.queued.Queue(w.number(sql), args...).Exec(func(tag pgconn.CommandTag) error {
		n = tag.RowsAffected()
		return nil
	})
	err = w.flush()
	return n, err
}

func (w *postgresWriter) query(sql string, args []any, each func(scanner) error) error {
	w.queued.Queue(w.number(sql), args...).Query(func(rows pgx.Rows) error { return eachPostgresRow(rows, each) })
	return w.flush()
}

const (
	insertUsed = `INSERT INTO used_once (id, forget_at) VALUES (?, ?) ON CONFLICT DO NOTHING`
	lockRoot   = `SELECT ` + sessionColumns + ` FROM sessions WHERE id = ? FOR UPDATE`
)

func (w *postgresWriter) useOnce(id [16]byte, forgetAt time.Time) (bool, error) {
	n, err := w.count(insertUsed, id[:], millis(forgetAt))
	return n == 1, err
}

func (w *postgresWriter) forgetUsed(now time.Time) {
	w.exec(`DELETE FROM used_once WHERE forget_at < ?`, millis(now))
}

func (w *postgresWriter) lockAdmission(exclusive bool) {
	const key = `7311468520041` // Among the database's advisory locks.
	if exclusive {
		w.exec(`SELECT pg_advisory_xact_lock(` + key + `)`)
	} else {
		w.exec(`SELECT pg_advisory_xact_lock_shared(` + key + `)`)
	}
}

func (w *postgresWriter) lockFamily(root string) (*store.Session, error) {
	return one(w, scanSession, lockRoot, root)
}

func (w *postgresWriter) sessionChanged(string) {}

func (w *postgresWriter) flush() error {
	if w.err == nil {
		ctx, cancel := context.WithTimeout(w.ctx, tripTimeout+time.Duration(w.queued.Len())*statementTimeout)
		defer cancel()
		w.err = w.conn.SendBatch(ctx, w.queued).Close()
	}
	w.queued = &pgx.Batch{}
	return w.err
}

// append extends one lane's chain, as audit.Link.Next does. The database does the
// hashing, so the lane is locked only from here to the commit in the same round trip.
// The join draws the id after the lock, and fails on a lane that is missing.
func (w *postgresWriter) append(records []auditRow) {
	if len(records) == 0 {
		return
	}
	lane := int(crc32.ChecksumIEEE([]byte(binding.RootID(records[0].Session))) % postgresLanes)
	for _, r := range records {
		w.exec(`WITH head AS (UPDATE audit_lanes SET seq = seq + 1, hash = sha256(hash || ?::bytea) WHERE lane = ? RETURNING seq, hash)
			INSERT INTO audit (lane, seq, hash, `+auditColumns+`)
			SELECT ?, seq, hash, ?, ?, ?, ?, ?, ?, ?, ? FROM (SELECT 1) AS one LEFT JOIN head ON true`, append([]any{r.body, lane, lane}, r.values()...)...)
	}
}
