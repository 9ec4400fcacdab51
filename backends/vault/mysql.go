package vault

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/go-sql-driver/mysql"

	"github.com/jitissuer/jit-issuer/secret"
)

// Error numbers of MySQL and MariaDB.
const (
	errServerFull       = 1040
	errDatabaseDenied   = 1044
	errAccessDenied     = 1045
	errNoDatabaseChosen = 1046
	errNoSuchDatabase   = 1049
	errNoSuchConnection = 1094
	errTableDenied      = 1142
	errColumnDenied     = 1143
	errNoSuchTable      = 1146
	errUserFull         = 1203
	errLockWait         = 1205
	errLoginFull        = 1226
	errBrokenView       = 1356
	// MySQL answers an unknown name as if its account had a plugin chosen at random, which may not be loaded.
	errNoPlugin         = 1524
	errDeniedNoPassword = 1698
	errLockedMySQL      = 3118
	errLockedMariaDB    = 4151
)

// isMySQLError reports whether err is the server's, with one of the numbers or, if none is given, with any.
func isMySQLError(err error, numbers ...uint16) bool {
	refusal, ok := errors.AsType[*mysql.MySQLError](err)
	return ok && (len(numbers) == 0 || slices.Contains(numbers, refusal.Number))
}

// mysqlOutcome says what the result of a connection attempt shows of the login.
func mysqlOutcome(err error) outcome {
	switch {
	case err == nil, isMySQLError(err, errLoginFull, errUserFull, errDatabaseDenied): // These come after the password.
		return works
	case isMySQLError(err, errLockedMySQL, errLockedMariaDB):
		return locked
	case isMySQLError(err, errAccessDenied, errDeniedNoPassword, errNoPlugin):
		return refused
	}
	return inconclusive
}

func (d *database) mysqlConfig() (*mysql.Config, error) {
	roots, err := d.CAFile.CertPool()
	if err != nil {
		return nil, fmt.Errorf("database.ca_file: %w", err)
	}
	config := mysql.NewConfig()
	config.Net, config.Addr = "tcp", d.address(engineMySQL)
	config.InterpolateParams, config.Logger = true, &mysql.NopLogger{}
	config.Params = map[string]string{"lock_wait_timeout": "1", "autocommit": "1"}
	config.ConnectionAttributes = "program_name:jit-issuer"
	if d.SSLMode == "disable" {
		return config, nil
	}
	config.AllowFallbackToPlaintext = d.SSLMode == "allow" || d.SSLMode == "prefer"
	config.TLS = &tls.Config{ServerName: d.Host, RootCAs: roots, InsecureSkipVerify: d.SSLMode != "verify-full"} //nolint:gosec // As sslmode says.
	if d.SSLMode == "verify-ca" {
		config.TLS.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, nil
}

// mysqlConn is one connection, which is never replaced by another.
type mysqlConn struct {
	*sql.Conn
	pool *sql.DB
}

func (b *backend) connectMySQL(ctx context.Context, username string, password secret.Value) (mysqlConn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	config := b.mysql.Clone()
	config.User, config.Passwd = username, password.Reveal()
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return mysqlConn{}, err
	}
	pool := sql.OpenDB(connector)
	conn, err := pool.Conn(ctx)
	if err != nil {
		return mysqlConn{}, errors.Join(err, pool.Close())
	}
	return mysqlConn{conn, pool}, nil
}

func (c mysqlConn) ping(ctx context.Context) error { return c.PingContext(ctx) }

func (c mysqlConn) close(context.Context) {
	_, _ = c.Close(), c.pool.Close() // The server may have ended it.
}

// rows returns a query's rows as text. NULL is empty.
func (c mysqlConn) rows(ctx context.Context, query string, args ...any) (all [][]string, err error) {
	rows, err := c.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values := make([]any, len(columns))
	for i := range values {
		values[i] = new(sql.NullString)
	}
	for rows.Next() {
		if err := rows.Scan(values...); err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = value.(*sql.NullString).String
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
