package sqltool

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/go-sql-driver/mysql"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// maxReadBytes is the most that is read of a result. MySQL cannot be told to stop after some rows, and a statement that
// is cut off may be undone, so the rows that do not fit are read and dropped.
const maxReadBytes = 64 << 20

// meter ends a connection's reads when they pass a limit, since the driver would read a row of any size into memory.
type meter struct {
	read, limit atomic.Int64
}

func (m *meter) passed() bool { return m.read.Load() > m.limit.Load() }

func (m *meter) allowRow() { m.limit.Store(min(m.read.Load()+maxRowBytes, maxReadBytes)) }

type meteredConn struct {
	net.Conn
	*meter
}

func (c meteredConn) Read(p []byte) (int, error) {
	if c.passed() {
		return 0, io.ErrUnexpectedEOF
	}
	// One read can return megabytes, and so finish a row that is far past the limit.
	n, err := c.Conn.Read(p[:min(int64(len(p)), c.limit.Load()-c.read.Load()+1)])
	c.read.Add(int64(n))
	return n, err
}

// openMySQL returns a pool for a login. The driver sends a file for LOAD DATA LOCAL only if the program has registered
// it or sets AllowAllFiles, and this one does neither.
func openMySQL(l login, m *meter) (*sql.DB, error) {
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", net.JoinHostPort(l.Host, l.Port), l.Name
	config.User, config.Passwd = l.username, l.password.Reveal()
	config.TLS, config.AllowFallbackToPlaintext, config.Logger = l.tls, l.mayFallBack(), &mysql.NopLogger{}
	config.Params = map[string]string{"autocommit": "1", "sql_select_limit": strconv.Itoa(maxRows + 1)}
	config.ConnectionAttributes = "program_name:jit-issuer tool"
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return meteredConn{conn, m}, err
	}
	m.allowRow()
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func queryMySQL(ctx context.Context, l login, statement string, t *table) error {
	var m meter
	pool, err := openMySQL(l, &m)
	if err != nil {
		return err
	}
	defer pool.Close()
	connecting, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := pool.Conn(connecting)
	if err != nil {
		return cannotConnect(err)
	}
	defer conn.Close()
	var id uint64
	if err := conn.QueryRowContext(connecting, "SELECT CONNECTION_ID()").Scan(&id); err != nil {
		return cannotConnect(err)
	}
	err = readMySQL(ctx, conn, statement, t, &m)
	if refused, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return &statementError{refused.Error()}
	}
	if err == nil {
		return nil
	}
	killMySQL(ctx, l, id)
	switch {
	case m.read.Load() > maxReadBytes:
		return refusal.New(refusal.TooLarge, "The statement returned more than %d MiB, so it was stopped; select less. "+
			"If it changes data, check whether it did.", maxReadBytes>>20)
	case m.passed():
		return rowTooLarge()
	case strings.HasSuffix(err.Error(), "is not registered"):
		return refusal.New(refusal.InvalidDetails, "A tool has no files for LOAD DATA LOCAL; use INSERT.")
	}
	return connectionLost(err)
}

func readMySQL(ctx context.Context, conn *sql.Conn, statement string, t *table, m *meter) error {
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	raw, values, into := make([]sql.RawBytes, len(columns)), make([][]byte, len(columns)), make([]any, len(columns))
	for i, c := range columns {
		name, k := c.DatabaseTypeName(), asText
		if strings.HasSuffix(name, "INT") || name == "FLOAT" || name == "DOUBLE" {
			k = asNumber
		}
		t.addColumn([]byte(c.Name()), name, k)
		into[i] = &raw[i]
	}
	for ; rows.Next(); m.allowRow() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		for i := range raw {
			values[i] = raw[i]
		}
		t.addRow(values)
	}
	if rows.NextResultSet() {
		t.Truncated = strings.TrimSpace(t.Truncated + " Only the first of several results is here.")
	}
	if err := errors.Join(rows.Err(), rows.Close()); err != nil || len(columns) > 0 {
		return err
	}
	var affected int64
	if conn.QueryRowContext(ctx, "SELECT ROW_COUNT()").Scan(&affected) == nil && affected >= 0 {
		t.Affected = &affected
	}
	return nil
}

// killMySQL stops a statement, which the server would go on with after its connection has closed. A login may do that
// to its own.
func killMySQL(ctx context.Context, l login, connection uint64) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
	defer cancel()
	if pool, err := openMySQL(l, new(meter)); err == nil {
		defer pool.Close()
		_, _ = pool.ExecContext(ctx, "KILL "+strconv.FormatUint(connection, 10)) // See cancelTimeout.
	}
}
