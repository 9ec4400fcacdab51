package vault

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/secret"
)

// location is the part of a connection URL after the user.
func (d *database) location() string {
	return d.address(enginePostgres) + "/" + url.PathEscape(d.Name) + "?sslmode=" + d.SSLMode
}

func (d *database) postgresConfig() (*pgconn.Config, error) {
	roots, err := d.CAFile.CertPool()
	if err != nil {
		return nil, fmt.Errorf("database.ca_file: %w", err)
	}
	config, err := pgconn.ParseConfig("postgres://" + d.location())
	if err != nil {
		return nil, fmt.Errorf("database: %w", err)
	}
	if config.TLSConfig != nil && roots != nil {
		config.TLSConfig.RootCAs = roots
	}
	// A login that may create operators in public could otherwise decide what our queries return.
	config.RuntimeParams = map[string]string{"application_name": "jit-issuer", "search_path": "pg_catalog"}
	return config, nil
}

func (b *backend) connectPostgres(ctx context.Context, username string, password secret.Value) (*pgconn.PgConn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	config := b.postgres.Copy()
	config.User, config.Password = username, password.Reveal()
	return pgconn.ConnectConfig(ctx, config)
}

// postgresConn is a connection to PostgreSQL.
type postgresConn struct{ *pgconn.PgConn }

func (c postgresConn) ping(ctx context.Context) error { return c.Ping(ctx) }

func (c postgresConn) close(ctx context.Context) { _ = c.Close(ctx) } // It waits for no answer.

func (b *backend) connectPostgresGuard(ctx context.Context, username string, password secret.Value) (postgresConn, error) {
	conn, err := b.connectPostgres(ctx, username, password)
	switch {
	case err == nil:
		return postgresConn{conn}, nil
	case loginRefused(err):
		return postgresConn{}, errGuardRefused
	case isExhausted(err):
		return postgresConn{}, explainExhausted(err)
	}
	return postgresConn{}, noGuard("the issuer cannot connect to %s; check database and pg_hba.conf",
		b.config.Database.location())
}

// isExhausted reports whether PostgreSQL lacked a connection slot or room for a lock. Both are temporary.
func isExhausted(err error) bool {
	return pgguard.Code(err) == pgguard.TooManyConnections || pgguard.Code(err) == pgguard.OutOfMemory
}

// explainExhausted rewords an error for which isExhausted is true, so that it may be shown. It keeps the code.
func explainExhausted(err error) error {
	if pgguard.Code(err) == pgguard.TooManyConnections {
		return errNoSlot
	}
	return &databaseFault{pgguard.OutOfMemory, fullLockTable}
}

// oidOf asks a new login for its oid, and returns 0 if it cannot. After a failure it does not try that role for a
// while, so that an unreachable database does not slow every mint.
func (b *backend) oidOf(ctx context.Context, role, username string, password secret.Value) uint32 {
	if b.isCached(&b.noOID, role) {
		return 0
	}
	queryCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := b.connectPostgres(queryCtx, username, password)
	if err != nil {
		if ctx.Err() == nil && !isExhausted(err) {
			b.noOID.Store(role, b.now().Add(cacheTTL))
		}
		return 0
	}
	defer conn.Close(queryCtx)
	row, err := queryRow(queryCtx, conn, "SELECT oid FROM pg_catalog.pg_roles WHERE rolname = $1", []byte(username))
	if err != nil {
		return 0
	}
	oid, _ := strconv.ParseUint(row[0], 10, 32) // An oid is such a number.
	return uint32(oid)
}

// queryRow returns the columns of a query's one row, as text. A nil parameter is NULL.
func queryRow(ctx context.Context, conn *pgconn.PgConn, sql string, params ...[]byte) ([]string, error) {
	result := conn.ExecParams(ctx, sql, params, nil, nil, nil).Read()
	if result.Err != nil {
		return nil, result.Err
	}
	if len(result.Rows) != 1 {
		return nil, fmt.Errorf("the database returned %d rows for one", len(result.Rows))
	}
	var row []string
	for _, column := range result.Rows[0] {
		row = append(row, string(column))
	}
	return row, nil
}

// postgresOutcome says what the result of a connection attempt shows of the login.
func postgresOutcome(err error) outcome {
	refusal, _ := errors.AsType[*pgconn.PgError](err)
	switch {
	// PostgreSQL says that a login has too many connections only after it has accepted the password.
	case err == nil,
		refusal != nil && refusal.Code == pgguard.TooManyConnections && refusal.Routine == "InitializeSessionUserId":
		return works
	case loginRefused(err):
		return refused
	}
	return inconclusive
}

// loginRefused reports whether PostgreSQL refused the login itself. A refusal of our address by pg_hba.conf also has
// code 28000, but says nothing about the login.
func loginRefused(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refusal.Code == "28P01" || refusal.Code == "28000" && refusal.Routine == "InitializeSessionUserId")
}
