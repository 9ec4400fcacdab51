package vault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/jitissuer/jit-issuer/backends"
)

const (
	// These views show a login only what it has a right on.
	listColumns = `SELECT CONCAT(table_schema, '.', table_name), column_name FROM information_schema.columns
		WHERE table_schema NOT IN ('information_schema', 'performance_schema') ORDER BY 1, ordinal_position`
	// The event that setup makes on MySQL reads this attribute.
	findMySQLTimeout = `SELECT attribute->>'$.jit_statement_timeout' FROM information_schema.user_attributes
		WHERE user = ? AND @@event_scheduler = 'ON'`
)

// tryMySQLRights uses each granted privilege in a way that changes nothing, and looks for further ones.
func (b *backend) tryMySQLRights(ctx context.Context, cred backends.Credential, r *report) error {
	conn, err := b.connectMySQL(ctx, cred.Name, cred.Fields["password"])
	if err != nil {
		return errors.New("its login could not connect")
	}
	defer conn.close(ctx)
	if name := b.config.Database.Name; name != "" {
		_, err := conn.ExecContext(ctx, "USE "+backquote(name))
		if isMySQLError(err, errDatabaseDenied, errNoSuchDatabase) {
			r.fail("tools start in database %s, where logins of role %s have no rights; "+
				"grant a table there, or correct or remove database.name", name, r.role.name)
		} else if err != nil {
			return err
		}
	}
	if r.role.statementTimeout != 0 {
		r.warnOfTimeout(mysqlTimeout(ctx, conn, cred.Name))
	}
	excess, visible, err := b.tryMySQLTables(ctx, conn, r)
	if err != nil {
		return err
	}
	rights, err := mysqlRights(ctx, conn)
	if err != nil {
		return err
	}
	var unsafe []string
	for _, right := range rights {
		visible = slices.DeleteFunc(visible, func(table string) bool { return table == right.object })
		table, listed := b.listedAs(r.role, right.object)
		privilege := strings.Replace(right.privilege, "SHOW VIEW", "SELECT", 1) // Setup grants them together.
		switch {
		case right.isUnsafe():
			unsafe = append(unsafe, right.String())
		case len(r.role.tables) > 0 && (!listed || !slices.Contains(r.role.privileges, privilege)):
			excess = append(excess, mysqlRight{right.privilege, table}.String())
		}
	}
	for _, table := range visible {
		excess = append(excess, "some on "+table)
	}
	r.warnOfUnsafe(unsafe)
	r.warnOfExcess(excess)
	return nil
}

// listedAs returns a database.table as the role's grant spells it, or unchanged if the grant does not list it.
func (b *backend) listedAs(r role, qualified string) (table string, listed bool) {
	for _, table := range r.tables {
		if strings.EqualFold(b.config.Database.qualify(table), qualified) {
			return table, true
		}
	}
	return qualified, false
}

// tryMySQLTables tries the grant's tables, if it has any. It returns the further privileges that work on them, and the
// other tables that the login sees: SHOW GRANTS leaves out what a login has through an anonymous account.
func (b *backend) tryMySQLTables(ctx context.Context, conn mysqlConn, r *report) (excess, visible []string, err error) {
	if len(r.role.tables) == 0 {
		return nil, nil, nil
	}
	columns, err := conn.rows(ctx, listColumns)
	if err != nil {
		return nil, nil, err
	}
	for _, table := range r.role.tables {
		qualified, column := b.config.Database.qualify(table), "any" // A table that shows no column refuses any.
		if i := slices.IndexFunc(columns, func(row []string) bool { return strings.EqualFold(row[0], qualified) }); i >= 0 {
			column = columns[i][1]
		}
		unlisted, err := tryMySQLTable(ctx, conn, table, column, r)
		if err != nil {
			return nil, nil, err
		}
		excess = append(excess, unlisted...)
	}
	for _, row := range columns {
		if _, listed := b.listedAs(r.role, row[0]); !listed {
			visible = append(visible, row[0])
		}
	}
	return excess, slices.Compact(visible), nil
}

// mysqlTimeout returns the limit on the login's statements, or 0 if it has none.
func mysqlTimeout(ctx context.Context, conn mysqlConn, username string) time.Duration {
	rows, err := conn.rows(ctx, "SELECT @@max_statement_time") // Only MariaDB has this.
	if err != nil {
		rows, err = conn.rows(ctx, findMySQLTimeout, username)
	}
	if err != nil || len(rows) == 0 {
		return 0
	}
	limit, _ := strconv.ParseFloat(rows[0][0], 64) // NULL means none.
	return time.Duration(limit * float64(time.Second))
}

// tryMySQLTable returns the login's privileges on the table that the grant does not list.
func tryMySQLTable(ctx context.Context, conn mysqlConn, table, column string, r *report) (unlisted []string, err error) {
	name := mysqlTable(table)
	for _, probe := range []struct{ privilege, statement string }{
		{"DELETE", "DELETE FROM " + name},
		{"INSERT", "INSERT INTO " + name + " (" + backquote(column) + ") VALUES (?)"},
		{"SELECT", "SELECT * FROM " + name + " LIMIT 1"},
		{"UPDATE", "UPDATE " + name + " SET " + backquote(column) + " = ?"},
	} {
		// A write is only prepared, which checks the rights: not every table's engine can roll back.
		prepared, err := conn.PrepareContext(ctx, probe.statement)
		if err == nil {
			err = prepared.Close()
		}
		granted := slices.Contains(r.role.privileges, probe.privilege)
		if err == nil && granted && probe.privilege == "SELECT" {
			_, err = conn.ExecContext(ctx, probe.statement)
		}
		refusal, _ := errors.AsType[*mysql.MySQLError](err)
		switch {
		case err != nil && refusal == nil:
			return nil, err
		case err == nil && !granted:
			unlisted = append(unlisted, strings.ToLower(probe.privilege)+" on "+table)
		case err == nil, !granted:
		case isMySQLError(err, errNoDatabaseChosen, errTableDenied, errColumnDenied, errNoSuchTable, errBrokenView):
			r.failToUse(probe.privilege, table)
		default:
			r.warnOfUse(probe.privilege, table, fmt.Sprint("error ", refusal.Number))
		}
	}
	return unlisted, nil
}

func backquote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// mysqlTable quotes a table or a database.table.
func mysqlTable(name string) string { return strings.ReplaceAll(backquote(name), ".", "`.`") }

// qualify puts the database's name, if there is one, before a MySQL table that has none.
func (d *database) qualify(table string) string {
	if d == nil || d.Name == "" || strings.Contains(table, ".") {
		return table
	}
	return d.Name + "." + table
}
