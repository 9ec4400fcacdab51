package sqlstore

import (
	"context"
	"database/sql"
	"errors"
)

// sqliteConn is the one connection that writes. It undoes a failed job by rolling the whole batch back and running the
// earlier jobs' statements again. Failures are rare, so that costs less than a savepoint for each job, which would copy
// every page that the job touches.
type sqliteConn struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt
	// written is every statement of this transaction that may have changed something.
	written []statement
	// changed counts the rows that statements have changed, until the writer takes the count.
	changed int
	// err is the first failure. No statement runs until it has been undone.
	err error
}

type statement struct {
	sql  string
	args []any
}

func (c *sqliteConn) begin() { _, _ = c.run(`BEGIN IMMEDIATE`) } // c.err keeps the error.

func (c *sqliteConn) commit() error {
	c.written = nil
	_, err := c.run(`COMMIT`)
	return err
}

func (c *sqliteConn) rollback() {
	c.err = nil
	_, _ = c.run(`ROLLBACK`) // SQLite may have done so already. If not, the next begin fails.
	c.err, c.written = nil, nil
}

// undo takes the transaction back to when written had that length, and clears err.
func (c *sqliteConn) undo(mark int) {
	if c.err == nil && mark == len(c.written) {
		return
	}
	earlier := c.written[:mark]
	c.rollback()
	c.begin()
	c.replay(earlier)
}

func (c *sqliteConn) replay(statements []statement) {
	for _, s := range statements {
		c.exec(s.sql, s.args...)
	}
}

func (c *sqliteConn) exec(sql string, args ...any) { _, _ = c.count(sql, args...) } // c.err keeps the error.

func (c *sqliteConn) count(sql string, args ...any) (int64, error) {
	c.written = append(c.written, statement{sql, args})
	n, err := c.run(sql, args...)
	c.changed += int(n)
	return n, err
}

func (c *sqliteConn) run(sql string, args ...any) (int64, error) {
	prepared := c.prepared(sql)
	if c.err != nil {
		return 0, c.err
	}
	result, err := prepared.Exec(args...)
	if err != nil {
		c.err = err
		return 0, err
	}
	return result.RowsAffected()
}

func (c *sqliteConn) query(sql string, args []any, each func(scanner) error) error {
	if mayWrite(sql) {
		c.written = append(c.written, statement{sql, args})
		returned := each
		each = func(row scanner) error { c.changed++; return returned(row) }
	}
	prepared := c.prepared(sql)
	if c.err != nil {
		return c.err
	}
	rows, err := prepared.Query(args...)
	if err == nil {
		err = eachRow(rows, each)
	}
	c.err = err
	return err
}

func (c *sqliteConn) prepared(sql string) *sql.Stmt {
	if c.err == nil && c.statements[sql] == nil {
		c.statements[sql], c.err = c.conn.PrepareContext(context.Background(), sql)
	}
	return c.statements[sql]
}

func (c *sqliteConn) close() (err error) {
	for _, prepared := range c.statements {
		if prepared != nil {
			err = errors.Join(err, prepared.Close())
		}
	}
	return errors.Join(err, c.conn.Close())
}
