package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	// retryFor bounds the retries of work that keeps conflicting with concurrent transactions.
	retryFor   = 5 * time.Second
	applySetup = "apply what `issuer setup postgres` prints"
)

// The SQLSTATE codes that we act on.
const (
	uniqueViolation       = "23505"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	dependentObjects      = "2BP01"
	unknownDatabase       = "3D000"
	unknownSchema         = "3F000"
	deadlock              = "40P01"
	insufficientPrivilege = "42501"
	unknownObject         = "42704"
	duplicateObject       = "42710"
	unknownFunction       = "42883"
	unknownTable          = "42P01"
	queryCanceled         = "57014"
	adminShutdown         = "57P01"
	internalError         = "XX000"
)

type backend struct {
	Config
	pool *pgxpool.Pool
	// minting leaves some of the pool to revocations, since a login can keep mints waiting.
	minting  *semaphore.Weighted
	guard    *pgguard.Guard
	log      *slog.Logger
	now      func() time.Time
	unwanted func(ctx context.Context, leases []string) ([]string, error)
	stop     context.CancelFunc
	sweeper  sync.WaitGroup
	// leftover wakes the sweep for a login that was ended and not dropped.
	leftover chan struct{}
}

func (b *backend) Close() error {
	b.stop()
	b.sweeper.Wait()
	b.guard.Close()
	b.pool.Close()
	return nil
}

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
	return b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error { return conn.SendBatch(ctx, batch).Close() })
}

// retry repeats attempt while it conflicts with a concurrent transaction, or a login is in its way.
func (b *backend) retry(ctx context.Context, attempt func() error) error {
	began := time.Now()
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := attempt()
		b.guard.Relieve(ctx, err)
		blocked := slices.Contains([]string{pgguard.LockTimeout, pgguard.OutOfMemory, pgguard.TooManyConnections}, sqlState(err))
		if !blocked && !lostRace(err) || time.Since(began) > retryFor || sleep.For(ctx, rand.N(pause)) != nil { //nolint:gosec // Jitter.
			return err
		}
	}
}

// catalogRace matches the internal errors of a race, which have no code of their own and are never translated.
var catalogRace = regexp.MustCompile(`tuple concurrently|cache lookup failed|could not find tuple`)

// lostRace reports whether another transaction changed the same role or access list. PostgreSQL does not queue such
// changes: it fails all but the first.
func lostRace(err error) bool {
	switch sqlState(err) {
	case uniqueViolation, duplicateObject, unknownObject, deadlock, adminShutdown:
		return true
	case internalError:
		return catalogRace.MatchString(err.Error())
	}
	return false
}

func sqlState(err error) string { return pgguard.Code(err) }

// explain returns an error that an agent may see. The server's own words go to the log.
func (b *backend) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("PostgreSQL at %s did not answer in time; check its load and the network to it (%w)", b.address(), context.DeadlineExceeded)
	}
	state := sqlState(err)
	if _, unreachable := errors.AsType[*pgconn.ConnectError](err); state == "" && !unreachable {
		return err
	}
	b.log.Warn("a call to PostgreSQL failed", "error", err)
	switch state {
	case "":
		return fmt.Errorf("cannot connect to PostgreSQL at %s; check that it runs, and check url and ca_file", b.address())
	case invalidPassword, invalidAuthorization:
		return fmt.Errorf("PostgreSQL refused the account %s; if it is new, %s, and else check password_file and pg_hba.conf", b.account, applySetup)
	case unknownDatabase:
		return fmt.Errorf("PostgreSQL has no database %s; correct url", quote(b.database))
	case unknownSchema, unknownTable, unknownFunction, unknownObject, insufficientPrivilege:
		return fmt.Errorf("the database is not prepared for %s (SQLSTATE %s); %s", b.account, state, applySetup)
	case pgguard.TooManyConnections:
		return fmt.Errorf("PostgreSQL at %s has no free connection; `issuer check` says how to keep one for the issuer", b.address())
	case pgguard.OutOfMemory:
		return errors.New("PostgreSQL is out of memory, or its lock table is full; look in pg_locks for who fills it")
	case pgguard.LockTimeout:
		return errors.New("another transaction holds a lock that the issuer needs; look for it in pg_locks")
	}
	return fmt.Errorf("PostgreSQL failed with SQLSTATE %s; the issuer's log has its message", state)
}
