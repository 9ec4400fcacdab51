package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// A connection can die silently, as in a failover. So each round trip times out after roundTripTimeout, plus
	// statementTimeout for each statement that it carries.
	roundTripTimeout = 10 * time.Second
	statementTimeout = time.Millisecond
	// goodbyeTimeout is how long closing waits for the server.
	goodbyeTimeout = time.Second
)

// postgres lets any number of equal replicas share the state, under the database's own locks.
type postgres struct {
	pool    *pgxpool.Pool
	shares  *shares
	batches batchQueues
	// clock follows the database's, so that all replicas share one.
	clock
	history history
	// numbered caches each query with its parameters written $1, $2 and so on.
	numbered sync.Map
	// abort closes every connection, and refuses new ones.
	abort context.CancelFunc
}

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
		// Compiling a query takes far longer than running any of ours.
		"jit": "off",
		// A replica that is paused in a transaction loses its locks.
		"idle_in_transaction_session_timeout": "5s",
		// Each statement after a lock must see what the lock's last holder wrote.
		"default_transaction_isolation": "read committed",
	} {
		config.ConnConfig.RuntimeParams[name] = value
	}
	life, abort := context.WithCancel(context.WithoutCancel(ctx))
	p := &postgres{shares: sharesOf(int(config.MaxConns)), abort: abort, history: history{heads: map[int]audit.Link{}}}
	p.batches.byAgent = map[string][]*postgresJob{}
	config.ConnConfig.DialFunc = dialUntil(life, config.ConnConfig.DialFunc)
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
		defer cancel()
		if !readOnly {
			return p.history.check(ctx, conn)
		}
		// Set only now, since target_session_attrs=read-write refuses a connection that starts so.
		_, err := conn.Exec(ctx, `SET default_transaction_read_only = on`)
		return err
	}
	if p.pool, err = pgxpool.NewWithConfig(life, config); err != nil {
		abort()
		return nil, fmt.Errorf("store: %w", err)
	}
	opened := &Store{engine: p}
	if err := p.start(ctx, opened, readOnly); err != nil {
		return nil, errors.Join(fmt.Errorf("store: %w", err), opened.Close())
	}
	return opened, nil
}

func (p *postgres) start(ctx context.Context, opened *Store, readOnly bool) error {
	if !readOnly {
		if err := p.migrate(ctx); err != nil {
			return err
		}
	}
	reading, noise, err := p.readClock(ctx)
	if err != nil {
		return err
	}
	p.reading.Store(&clockReading{time.Now(), time.Now()})
	if reading.source.Sub(reading.at).Abs() > noise {
		p.reading.Store(&reading)
	}
	if readOnly {
		return nil
	}
	return opened.startWatching(ctx)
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

// withConn runs fn on a connection of the pool, for one round trip or a few.
func (p *postgres) withConn(ctx context.Context, fn func(context.Context, *pgxpool.Conn) error) error {
	conn, release, err := p.acquire(ctx, false)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	defer cancel()
	return fn(ctx, conn)
}

func (p *postgres) readClock(ctx context.Context) (r clockReading, noise time.Duration, err error) {
	err = p.withConn(ctx, func(ctx context.Context, conn *pgxpool.Conn) error {
		before := time.Now()
		err := conn.QueryRow(ctx, `SELECT clock_timestamp()`).Scan(&r.source)
		noise = time.Since(before)
		r.at = before.Add(noise / 2)
		return err
	})
	return r, noise, err
}

// watch takes a connection outside the shares, since it must free the locks for which all the others may be waiting.
func (p *postgres) watch(ctx context.Context) error {
	return p.withConn(store.WithAccount(ctx, store.Account{Purpose: store.ForAdmin}), func(ctx context.Context, conn *pgxpool.Conn) error {
		if err := p.history.check(ctx, conn.Conn()); err != nil {
			return err
		}
		if p.history.missing.Load() && !p.history.marked.Load() {
			// This stops the replicas that saw less, and keeps any from starting. It yields to a restore that came first.
			_, err := conn.Exec(ctx, `UPDATE origin SET place = 'copy' WHERE coalesce((`+selectRestoredAt+`), 0) <= $1`,
				max(0, p.RestoredAt().UnixMilli()))
			return err
		}
		_ = endSilentTransactions(ctx, conn) // A role that may not do this leaves them to the server's own timeouts.
		return nil
	})
}

func (p *postgres) fault() error {
	if p.history.missing.Load() || p.history.marked.Load() {
		return store.ErrWentBack
	}
	return nil
}

func (p *postgres) RestoredAt() time.Time { return p.history.restored() }

func (p *postgres) Now() time.Time { return p.timeAt(time.Now()) }

func (p *postgres) isPostgres() bool { return true }

func (p *postgres) Lost() <-chan error { return nil }

func (p *postgres) Abort() { p.abort() }

func (p *postgres) close() error {
	defer p.abort()
	defer time.AfterFunc(goodbyeTimeout, p.abort).Stop()
	p.pool.Close()
	return nil
}

func (p *postgres) numberParams(sql string) string {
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

// acquire returns a connection within the share of ctx's account. locks says whether it will lock that account's family.
func (p *postgres) acquire(ctx context.Context, locks bool) (conn *pgxpool.Conn, release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTripTimeout)
	defer cancel()
	free, err := p.shares.take(ctx, locks)
	if err != nil {
		return nil, nil, err
	}
	if conn, err = p.pool.Acquire(ctx); err != nil {
		free()
		return nil, nil, err
	}
	return conn, func() { conn.Release(); free() }, nil
}

func (p *postgres) snapshot(ctx context.Context, fn func(querier) error) error {
	conn, release, err := p.acquire(ctx, false)
	if err != nil {
		return err
	}
	defer release()
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return pgx.BeginTxFunc(ctx, conn, options, func(t pgx.Tx) error {
		return fn(queryFunc(func(sql string, args []any, each func(scanner) error) error {
			rows, _ := t.Query(ctx, p.numberParams(sql), args...) // pgx reports this error through rows too.
			return eachPostgresRow(rows, each)
		}))
	})
}

func (p *postgres) reader(ctx context.Context) querier {
	return queryFunc(func(sql string, args []any, each func(scanner) error) error {
		conn, release, err := p.acquire(ctx, false)
		if err != nil {
			return err
		}
		defer release()
		// The timeout runs only while no row arrives, so that a long scan can finish.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		silence := time.AfterFunc(roundTripTimeout, cancel)
		defer silence.Stop()
		rows, _ := conn.Query(ctx, p.numberParams(sql), args...) // pgx reports this error through rows too.
		return eachPostgresRow(rows, func(row scanner) error {
			silence.Stop()
			defer silence.Reset(roundTripTimeout)
			return each(row)
		})
	})
}

func eachPostgresRow(rows pgx.Rows, each func(scanner) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); errors.Is(err, errEnoughRows) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return rows.Err()
}
