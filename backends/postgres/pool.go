package postgres

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// pgx spends up to 15 s cleaning up a connection that it has given up on, and the pool keeps the slot taken meanwhile.
// With a silent server that would delay the next revocation, and Close. So all use of the pool goes through withConn,
// which takes such a connection out of the pool, and which does the pool's pinging for the same reason.

const (
	// silenceLimit bounds the wait for a connection, and then for an answer on it, so that a call that was lost is
	// soon made again.
	silenceLimit = 5 * time.Second
	// pingAfter is how long a connection may be idle and still be used untested.
	pingAfter = time.Second
	// lastUsed is a key in a connection's CustomData.
	lastUsed = "last used"
)

func (c *Config) poolConfig() (*pgxpool.Config, error) {
	if _, err := c.PasswordFile.Secret(); err != nil {
		return nil, fmt.Errorf("password_file: %w", err)
	}
	roots, err := c.CAFile.CertPool()
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	// Every part is given explicitly, so that no PG* environment variable can redirect the connection.
	u := url.URL{
		Scheme: "postgres", User: url.User(string(c.account)), Host: c.address(), Path: "/" + c.database,
		RawQuery: "sslmode=" + c.sslMode,
	}
	settings, err := pgxpool.ParseConfig(u.String())
	if err != nil {
		return nil, fmt.Errorf("url: %w", err)
	}
	if roots != nil {
		settings.ConnConfig.TLSConfig.RootCAs = roots
	}
	settings.MaxConns, settings.ConnConfig.ConnectTimeout = c.MaxConnections, silenceLimit
	settings.ShouldPing = neverPing
	// A connection that is closed for its age gives its slot to whichever login asks first.
	settings.MaxConnLifetime = 10 * 365 * 24 * time.Hour
	settings.ConnConfig.RuntimeParams = map[string]string{
		"application_name": "jit-issuer", "client_encoding": "UTF8", "client_min_messages": "error",
		"search_path": "pg_catalog", "default_transaction_isolation": "read committed",
		"lock_timeout": "2s", "idle_in_transaction_session_timeout": "5s",
		// Planning the catalogue queries costs several times as much as running them.
		"plan_cache_mode": "force_generic_plan", "jit": "off",
	}
	settings.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
		password, err := c.PasswordFile.Secret()
		conn.Password = password.Reveal()
		return err
	}
	return settings, nil
}

func neverPing(context.Context, pgxpool.ShouldPingParams) bool { return false }

// withConn gives work a pooled connection, and limit to finish in.
func (b *backend) withConn(ctx context.Context, limit time.Duration, work func(context.Context, *pgx.Conn) error) error {
	conn, err := b.acquire(ctx)
	if err == nil {
		workCtx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err = work(workCtx, conn.Conn())
		release(conn)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		// What silenced one connection has probably broken the idle ones too.
		for _, idle := range b.pool.AcquireAllIdle(ctx) {
			_ = idle.Hijack().Close(ctx) // It waits for no answer.
		}
	}
	return err
}

// connectOutsidePool opens a connection of the account's that is not the pool's.
func (b *backend) connectOutsidePool(ctx context.Context) (*pgconn.PgConn, error) {
	settings := b.pool.Config()
	if err := settings.BeforeConnect(ctx, settings.ConnConfig); err != nil {
		return nil, err
	}
	return pgconn.ConnectConfig(ctx, &settings.ConnConfig.Config)
}

func (b *backend) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	for {
		conn, err := b.pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		used, _ := conn.Conn().PgConn().CustomData()[lastUsed].(time.Time)
		if time.Since(used) < pingAfter || conn.Ping(ctx) == nil {
			return conn, nil
		}
		release(conn)
	}
}

func release(conn *pgxpool.Conn) {
	if conn.Conn().IsClosed() {
		conn.Hijack()
		return
	}
	conn.Conn().PgConn().CustomData()[lastUsed] = time.Now()
	conn.Release()
}
