package postgres

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
)

var (
	//go:embed sql/shape.sql
	shapeSQL string
	//go:embed sql/extra.sql
	extraSQL string
)

const (
	// rowsSampled bounds the search for another's rows in one table.
	rowsSampled = 10_000
	currentRow  = " WHERE CURRENT OF one"
	// rowSecurityCheck is the routine that PostgreSQL names when a policy refuses a new row. The SQLSTATE alone cannot
	// tell that from a missing privilege.
	rowSecurityCheck = "ExecWithCheckOptions"
)

// tableShape is a table as a trial login sees it. Its columns are quoted.
type tableShape struct {
	IsTable bool
	// Copied is the columns that a trial insert copies from an existing row.
	Readable, Copied, Updatable []string
	// Triggers maps insert, update and delete to a trigger that runs with the login's rights, and only for a real row.
	Triggers    map[string]string
	HasPolicies bool
	// Unset is a setting that the table's policies read and the login lacks.
	Unset string
}

// tryPrivileges uses each privilege of the grant, on a real row where the login can see one.
func (t *trial) tryPrivileges(ctx context.Context) error {
	granted := map[table][]string{}
	var tables []access
	for _, a := range t.grant.Tables {
		if granted[a.table] == nil {
			tables = append(tables, a)
		}
		granted[a.table] = append(granted[a.table], a.Privileges...)
	}
	var pairs []string
	for _, a := range tables {
		// pgx reports the same error through rows.
		rows, _ := t.conn.Query(ctx, shapeSQL, a.String(), a.Rows.Column, ourPolicies)
		s, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[tableShape])
		if err != nil {
			return err
		}
		if err := t.tryTable(ctx, a, s, granted[a.table]); err != nil {
			return err
		}
		for _, privilege := range granted[a.table] {
			pairs = append(pairs, privilege+" "+a.String())
		}
	}
	rows, _ := t.conn.Query(ctx, extraSQL, pairs)
	extra, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, right := range extra {
		t.add(true, "its logins can also %s, through one of the issuer's groups; "+
			"revoke what was granted to that group by hand", right)
	}
	return err
}

// tryTable leaves truncate untried, as that would lock the table against all use.
func (t *trial) tryTable(ctx context.Context, a access, s tableShape, privileges []string) error {
	var seen int64
	if slices.Contains(privileges, "select") {
		var err error
		seen, err = t.try(ctx, fmt.Sprintf("SELECT %s FROM %s LIMIT 1", strings.Join(s.Readable, ", "), a))
		switch {
		case err != nil:
			return t.reportFailure("select", a, s, err)
		case seen == 0 && s.Unset != "":
			t.add(false, "the login saw no rows of table %s, whose policies read the setting %s, which it lacks; "+
				"if they need it, add it to the grant's settings", a, s.Unset)
		case seen == 0 && s.HasPolicies:
			t.add(false, "the login saw no rows of table %s, which has policies of its own; "+
				"give the arguments examples that have rows, or see that the policies admit the logins", a)
		}
	}
	// A cursor picks one row without knowing the table's key. It cannot do so in a view.
	oneRow := "%s WHERE false"
	if seen > 0 && s.IsTable {
		oneRow = "DECLARE one CURSOR FOR SELECT FROM " + strings.ReplaceAll(a.String(), "%", "%%") +
			"; FETCH one; %s" + currentRow
	}
	var errs []error
	if slices.Contains(privileges, "insert") {
		errs = append(errs, t.tryWrite(ctx, "insert", a, s, s.inserts(a, seen > 0)...))
	}
	if slices.Contains(privileges, "update") {
		errs = append(errs, t.tryWrite(ctx, "update", a, s, fmt.Sprintf(oneRow, s.update(a))))
	}
	if slices.Contains(privileges, "delete") {
		errs = append(errs, t.tryWrite(ctx, "delete", a, s, fmt.Sprintf(oneRow, "DELETE FROM "+a.String())))
	}
	return errors.Join(errs...)
}

// inserts returns a row of defaults, which draws on the sequences, and then a copy of a row, which can pass the
// constraints and reach the triggers.
func (s tableShape) inserts(a access, hasRow bool) []string {
	statements := []string{"INSERT INTO " + a.String() + " DEFAULT VALUES"}
	if a.Rows.Equals != "" && slices.Contains(s.Copied, quote(a.Rows.Column)) {
		statements[0] = fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)",
			a, quote(a.Rows.Column), pgguard.Literal(a.Rows.Equals))
	}
	copied := slices.DeleteFunc(slices.Clone(s.Copied), func(column string) bool {
		return !slices.Contains(s.Readable, column)
	})
	if hasRow && len(copied) > 0 {
		statements = append(statements,
			fmt.Sprintf("INSERT INTO %[1]s (%[2]s) SELECT %[2]s FROM %[1]s LIMIT 1", a, strings.Join(copied, ", ")))
	}
	return statements
}

// update returns a statement that changes no value, if the login can read a column that it can write.
func (s tableShape) update(a access) string {
	for _, column := range s.Updatable {
		if slices.Contains(s.Readable, column) {
			return fmt.Sprintf("UPDATE %s SET %s = %[2]s", a, column)
		}
	}
	return fmt.Sprintf("UPDATE %s SET %s = DEFAULT", a, append(s.Updatable, "none")[0])
}

// tryWrite tries statements that use one privilege. The application's rules may refuse our made-up row, which says
// nothing against the grant.
func (t *trial) tryWrite(ctx context.Context, privilege string, a access, s tableShape, statements ...string) error {
	var written int64
	for i, sql := range statements {
		rows, err := t.try(ctx, sql)
		refusal, refused := errors.AsType[*pgconn.PgError](err)
		madeUp, last := privilege == "insert" && i == 0, i == len(statements)-1
		switch {
		case err == nil && rows == 0 && strings.HasSuffix(sql, currentRow):
			t.add(false, "%s on %s left alone a row that the login can read; "+
				"see that the table's policies and triggers admit the logins", privilege, a)
		case err == nil:
			written += rows
		case !refused:
			return err
		case slices.Contains([]string{"22", "23", "24", "44"}, refusal.Code[:2]):
			// The made-up values or the cursor are at fault.
		case refusal.Code[:2] == "P0": // Such a message can quote a row.
			if last {
				t.add(false, "%s on %s was not proved, as a trigger raised an error; try one yourself", privilege, a)
			}
		case madeUp && refusal.Routine == rowSecurityCheck && s.Unset == "" &&
			(s.HasPolicies || !s.IsTable || a.Rows.hasParent()):
			if last && s.HasPolicies {
				t.add(false, "insert on %s was not proved, "+
					"as its policies refused a row of defaults and there was none to copy; try one yourself", a)
			}
		case madeUp && refusal.Routine == rowSecurityCheck && !last:
		default:
			return t.reportFailure(privilege, a, s, err)
		}
	}
	if trigger := s.Triggers[privilege]; written == 0 && trigger != "" {
		t.add(false, "trigger %s on %s runs with the login's rights, and the trial had no row that reached it; "+
			"try one %s yourself", trigger, a, privilege)
	}
	return nil
}

// reportFailure reports the server's refusal of a statement, or else returns err.
func (t *trial) reportFailure(privilege string, a access, s tableShape, err error) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case !refused:
		return err
	case refusal.Code == pgguard.LockTimeout || refusal.Code == queryCanceled || refusal.Code == deadlock:
		t.add(false, "%s on %s was not proved, as it was slow or had to wait for a lock; check again", privilege, a)
	case s.Unset != "" && (refusal.Code == unknownObject || refusal.Code[:2] == "22" || refusal.Routine == rowSecurityCheck):
		t.add(true, "the policies of table %s read the setting %s, which the logins lack; add it to the grant's settings",
			a, s.Unset)
	case refusal.Code[:2] == "22": // Such a message can quote a row.
		t.add(true, "%s on %s fails with SQLSTATE %s; "+
			"see that the grant's settings are what the policies and views expect", privilege, a, refusal.Code)
	case refusal.Routine == "aclcheck_error" && !s.IsTable:
		t.add(true, "%s on %s fails: %s; a view with security_invoker needs its tables in the grant, "+
			"and an insert needs their sequences", privilege, a, refusal.Message)
	default:
		t.add(true, "%s on %s fails: %s; add what its triggers, defaults and policies need to the grant",
			privilege, a, refusal.Message)
	}
	return nil
}

// lookForOthersRows reads some of a table's rows, and reports any that the grant does not allow.
func (t *trial) lookForOthersRows(ctx context.Context, a access, parentKey string) error {
	others := "whose::text IS DISTINCT FROM " + pgguard.Literal(a.Rows.Equals)
	if a.Rows.hasParent() {
		others = fmt.Sprintf("NOT EXISTS (SELECT FROM %s parent WHERE parent.%s = seen.whose)",
			a.Rows.Parent, quote(parentKey))
	}
	found, err := t.try(ctx, fmt.Sprintf("SELECT FROM (SELECT %s FROM %s LIMIT %d) AS seen (whose) WHERE %s LIMIT 1",
		quote(a.Rows.Column), a, rowsSampled, others))
	if found > 0 {
		t.add(true, "a login sees rows of table %s that are not its own, "+
			"so someone has changed the issuer's policy there; drop it, and %s", a, applySetup)
	}
	if code := sqlState(err); code == queryCanceled || code == pgguard.LockTimeout {
		t.add(false, "the rows of table %s were not looked at, as that was slow; index column %s", a, quote(a.Rows.Column))
	} else if code == "" {
		return err
	}
	return nil // Any other refusal was reported when select was tried.
}
