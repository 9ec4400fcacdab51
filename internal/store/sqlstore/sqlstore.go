// Package sqlstore implements store.Store and audit.Store on SQLite and on PostgreSQL. The two share their queries, and
// differ in how they lock and commit: SQLite has one server, which runs transactions one at a time, and PostgreSQL has
// any number of replicas, which take row locks. On both, a transaction commits together with its audit records, and is
// durable when it returns.
package sqlstore

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/jitissuer/jit-issuer/internal/store"
)

//go:embed migrations
var migrations embed.FS

// Store implements store.Store.
type Store struct {
	engine
	// stopWatching is nil if the store is open only for reading.
	stopWatching context.CancelFunc
	watching     sync.WaitGroup
}

var _ store.Store = (*Store)(nil)

// engine is what differs between the two databases.
type engine interface {
	transact(context.Context, transaction) error
	reader(context.Context) querier
	// snapshot gives fn one unchanging view of the store, all of which is durable.
	snapshot(ctx context.Context, fn func(querier) error) error
	// isPostgres is false for SQLite, which needs no row locks, and has different SQL for a few things.
	isPostgres() bool
	// Lost delivers, once, the error of a failed disk sync, after which nothing can be written until a restart.
	Lost() <-chan error
	Now() time.Time
	sharedClock() *clock
	// readClock reads the source of time, and says by how much the reading may be off.
	readClock(context.Context) (r clockReading, noise time.Duration, err error)
	// watch looks for the faults that are particular to the engine, and fault returns what has been found.
	watch(context.Context) error
	fault() error
	RestoredAt() time.Time
	// Abort makes all work that waits for a database server fail, now and from now on.
	Abort()
	close() error
}

// transaction does its reads and writes, and returns the audit records that must commit with them.
type transaction func(writer) ([]auditRow, error)

// callRecovering turns a panic into an error. A batch runs in a goroutine of its own, where one request's panic would
// take down the server, and with it every revocation.
func (fn transaction) callRecovering(w writer) (records []auditRow, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic in a transaction: %v\n%s", p, debug.Stack())
		}
	}()
	return fn(w)
}

func mayWrite(sql string) bool { return !strings.HasPrefix(sql, `SELECT `) }

type scanner interface{ Scan(dest ...any) error }

// errEnoughRows ends a query early, without a failure.
var errEnoughRows = errors.New("no more rows are wanted")

// querier runs SQL whose parameters are written "?".
type querier interface {
	query(sql string, args []any, each func(scanner) error) error
}

type queryFunc func(sql string, args []any, each func(scanner) error) error

func (f queryFunc) query(sql string, args []any, each func(scanner) error) error {
	return f(sql, args, each)
}

// writer is a querier inside a transaction.
type writer interface {
	querier
	// exec runs a statement, perhaps only with the next query or the commit, which then reports its error.
	exec(sql string, args ...any)
	// count runs a statement at once, and returns how many rows it changed.
	count(sql string, args ...any) (int64, error)

	LockAdmission(exclusive bool)
	// lockFamily locks and returns a root session that is not in the cache.
	lockFamily(root string) (*store.Session, error)
	TryLockFamilies(roots []string) (locked []string, err error)
	cached() *cache
	UseOnce(id [16]byte, forgetAt time.Time) (fresh bool, err error)
	forgetUsed(now time.Time)
}

// Update implements store.Store.
func (s *Store) Update(ctx context.Context, fn func(store.Tx) error) error {
	return s.update(ctx, func(t *tx) error { return fn(t) })
}

func (s *Store) update(ctx context.Context, fn func(*tx) error) error {
	return s.transact(ctx, func(w writer) ([]auditRow, error) {
		// This comes after the connection was made, which is when a store that went back in time is noticed.
		if store.AccountOf(ctx).Purpose == store.ForGrant {
			if err := s.Fault(); err != nil {
				return nil, err
			}
		}
		t := &tx{reader: reader{w}, writer: w}
		if err := fn(t); err != nil {
			return nil, err
		}
		return t.records, t.err
	})
}

// Read implements store.Store.
func (s *Store) Read(ctx context.Context) store.Reader { return reader{s.reader(ctx)} }

// Claim implements store.Store.
func (s *Store) Claim(ctx context.Context, backend string, now, until time.Time, limit int) (leases []*store.Lease, err error) {
	due := `SELECT id FROM leases WHERE backend = ? AND due_at <= ? ORDER BY due_at LIMIT ?`
	if s.isPostgres() {
		due += ` FOR UPDATE SKIP LOCKED`
	}
	err = s.update(ctx, func(t *tx) error {
		leases, err = all(t.q, scanLease, `UPDATE leases SET due_at = ? WHERE id IN (`+due+`) RETURNING `+leaseColumns,
			millis(until), backend, millis(now), limit)
		return err
	})
	return leases, err
}

// Forget implements store.Store.
func (s *Store) Forget(ctx context.Context, now time.Time) error {
	return s.update(ctx, func(t *tx) error {
		t.forgetUsed(now)
		t.exec(`DELETE FROM blocks WHERE expires_at < ?`, millis(now))
		t.exec(`DELETE FROM ledger WHERE forget_at < ?`, millis(now))
		return nil
	})
}

// migrate brings the schema up to date, and refuses one from a later version.
func migrate(ctx context.Context, db *sql.DB, dialect goose.Dialect, dir string) error {
	files, err := fs.Sub(migrations, "migrations/"+dir)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files, goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrating: %w", err)
	}
	stored, known, err := provider.GetVersions(ctx)
	if err == nil && stored > known {
		return laterFormat(stored, known)
	}
	return err
}
