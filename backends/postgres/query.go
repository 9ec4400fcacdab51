package postgres

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

// retryTimeout bounds the retries of work that keeps conflicting with concurrent transactions.
const retryTimeout = 5 * time.Second

// transaction is a list of statements that are sent, and committed, in one round trip.
type transaction struct {
	batch pgconn.Batch
	limit time.Duration
}

func begin() *transaction { return beginWithin(silenceLimit) }

func beginWithin(limit time.Duration) *transaction { return (&transaction{limit: limit}).add("BEGIN") }

// batchAs returns a batch whose statements run as a role.
func batchAs(role string) *pgx.Batch {
	batch := new(pgx.Batch)
	batch.Queue("SELECT set_config('role', $1, true)", role)
	return batch
}

// shareLock returns statements that keep migrations off a table until the transaction ends. GRANT and REVOKE take no
// such lock, so an ALTER TABLE beside them would fail. Unlike LOCK, this works on any relation, with no privilege.
func shareLock(table string) []string {
	return []string{"PREPARE share_lock AS SELECT FROM " + table, "DEALLOCATE share_lock"}
}

func (t *transaction) add(sql string, params ...string) *transaction {
	values := make([][]byte, len(params))
	for i, param := range params {
		values[i] = []byte(param)
	}
	t.batch.ExecParams(sql, values, nil, nil, nil)
	return t
}

// as makes the statements that follow run as a role.
func (t *transaction) as(role string) *transaction { return t.add("SET LOCAL ROLE " + quote(role)) }

func (b *backend) commit(ctx context.Context, t *transaction) error {
	return b.withConn(ctx, t.limit, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.PgConn().ExecBatch(ctx, &t.add("COMMIT").batch).Close()
		if err != nil {
			_, _ = conn.Exec(ctx, "ROLLBACK") // Failing that, the pool drops the connection.
		}
		return err
	})
}

// queryStrings runs a query that returns one text column.
func (b *backend) queryStrings(ctx context.Context, sql string, args ...any) (values []string, err error) {
	err = b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, sql, args...) // pgx reports the same error through rows.
		values, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	return values, err
}

func (b *backend) exec(ctx context.Context, sql string, args ...any) error {
	return b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql, args...)
		return err
	})
}

func (b *backend) sendBatch(ctx context.Context, batch *pgx.Batch) error {
	return b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.SendBatch(ctx, batch).Close()
	})
}

// blockedStates are the failures that a login can cause for the issuer.
var blockedStates = []string{pgguard.LockTimeout, pgguard.OutOfMemory, pgguard.TooManyConnections}

// retry repeats attempt while it conflicts with a concurrent transaction, or a login is in its way.
func (b *backend) retry(ctx context.Context, attempt func() error) error {
	began := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := attempt()
		b.guard.Relieve(ctx, err)
		blocked := slices.Contains(blockedStates, sqlState(err))
		if !blocked && !lostRace(err) || time.Since(began) > retryTimeout {
			return err
		}
		if sleep.For(ctx, rand.N(pause)) != nil { //nolint:gosec // Jitter.
			return err
		}
	}
}
