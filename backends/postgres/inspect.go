package postgres

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
)

var (
	//go:embed sql/rights.sql
	rightsSQL string
	//go:embed sql/limits.sql
	limitsSQL string

	uuidPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
)

const (
	describeServer = `SELECT current_setting('server_version_num')::int / 10000, clock_timestamp(),
		(SELECT id FROM @.identity ORDER BY since LIMIT 1)`
	maySet = "SELECT has_parameter_privilege($1::name, $2::text, 'SET')"
)

// right is one privilege on one table, column, sequence, schema or database.
type right struct {
	// SQL goes between GRANT and TO. PostgreSQL quoted its names.
	SQL string
	// Group is the role that holds this right and no other. Exists and Held say whether it exists and has the right
	// yet.
	Group                   string
	Exists, Held, Grantable bool
}

// loginPlan is what one login needs, according to PostgreSQL's system catalogs at this moment.
type loginPlan struct {
	// rights is keyed by group.
	rights map[string]right
	// rowValues is keyed by the name of the policy that reads the value.
	rowValues map[string]string
	// parentKeys holds the parent's column that each child table refers to.
	parentKeys map[table]string
	// changed lists the tables on which a group must be granted a right before the login can join it.
	changed []table
	version int
	// identity is the id that setup gave the database.
	identity string
	// serverTime is what the database's clock read.
	serverTime time.Time
}

func refuse(format string, args ...any) error {
	return &backends.RefusedError{Reason: fmt.Sprintf(format, args...)}
}

// inspect reads the system catalogs and plans a login for the tables. It runs for every mint, so that a dropped
// policy or a new grant to PUBLIC gives a refusal instead of a wider login.
func (b *backend) inspect(ctx context.Context, grant rendered) (*loginPlan, error) {
	p := &loginPlan{rights: map[string]right{}, rowValues: map[string]string{}, parentKeys: map[table]string{}}
	var batch pgx.Batch
	// The first refusal is kept here, because an error from a callback would make pgx forget its prepared
	// statements.
	var refusal error
	for _, a := range grant.Tables {
		query := batch.Queue(rightsSQL, a.Schema, a.Name, a.Privileges, a.Columns, b.account.grantor(), string(b.account))
		query.Query(func(rows pgx.Rows) error {
			rights, err := pgx.CollectRows(rows, pgx.RowToStructByPos[right])
			refusal = cmp.Or(refusal, p.addRights(a, rights))
			return err
		})
		if a.Columns == nil && a.Rows == (rowLimit{}) {
			continue
		}
		query = batch.Queue(b.account.qualify(limitsSQL),
			a.Schema, a.Name, a.Rows.Column, a.Rows.policyKey(), a.Rows.Parent.Schema, a.Rows.Parent.Name)
		query.Query(func(rows pgx.Rows) error {
			found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[tableLimits])
			refusal = cmp.Or(refusal, p.addLimits(grant, a, found))
			return err
		})
	}
	for name := range grant.Settings {
		batch.Queue(maySet, b.account.grantor(), name).QueryRow(func(row pgx.Row) error {
			var allowed bool
			err := row.Scan(&allowed)
			if !allowed {
				refusal = cmp.Or(refusal, refuse("the issuer may not set %s; as a superuser, %s", name, applySetup))
			}
			return err
		})
	}
	batch.Queue(b.account.qualify(describeServer)).QueryRow(func(row pgx.Row) error {
		return row.Scan(&p.version, &p.serverTime, &p.identity)
	})
	if err := b.sendBatch(ctx, &batch); err != nil {
		return nil, err
	}
	return p, refusal
}

// notGrantable gives the same error for a missing table and a forbidden one, so that a caller cannot find out which
// tables exist.
func notGrantable(a access) error {
	return refuse("table %s does not exist, or is not the issuer's to grant; check its spelling and case, or %s",
		a, applySetup)
}

func (p *loginPlan) addRights(a access, rights []right) error {
	if len(rights) == 0 {
		return notGrantable(a)
	}
	for _, r := range rights {
		if !r.Grantable {
			return refuse("the issuer cannot grant %s; check the spelling and case of its names, or %s", r.SQL, applySetup)
		}
		p.rights[r.Group] = r
		if !r.Held {
			p.changed = append(p.changed, a.table)
		}
	}
	return nil
}

// tableLimits is what decides whether a table can be narrowed to columns or rows.
type tableLimits struct {
	OpenToPublic bool
	Policy       string
	Enforced     bool
	ColumnType   string
	// ParentKey is the column that a foreign key refers to. ParentKeyForPolicy names it in the form that the policy
	// reads.
	ParentKey, ParentKeyForPolicy string
}

func (p *loginPlan) addLimits(grant rendered, a access, found []tableLimits) error {
	if len(found) == 0 {
		return notGrantable(a)
	}
	l := found[0]
	switch {
	case l.OpenToPublic:
		return refuse("PUBLIC has rights on table %s, which every login would share; "+
			"revoke them, and grant them to the roles that need them", a)
	case a.Rows == (rowLimit{}):
		return nil
	case !l.Enforced:
		return refuse("row-level security does not limit table %s by column %s; %s", a, quote(a.Rows.Column), applySetup)
	case a.Rows.hasParent() && l.ParentKey == "":
		return refuse("column %s of table %s has no validated foreign key of its own to a column of the same type "+
			"in table %s, without which a row could have another's parent; add one, or limit the rows by equals",
			quote(a.Rows.Column), a, a.Rows.Parent)
	case a.Rows.hasParent() && !grant.reads(a.Rows.Parent, l.ParentKey):
		return refuse("the rows of table %s follow column %s of table %s; grant select on that column too",
			a, quote(l.ParentKey), a.Rows.Parent)
	case a.Rows.hasParent():
		p.rowValues[l.Policy], p.parentKeys[a.table] = l.ParentKeyForPolicy, l.ParentKey
		return nil
	case !isCanonical(a.Rows.Equals, l.ColumnType):
		return refuse("%.80q is not how PostgreSQL writes a value of column %s, of type %s; "+
			"write it as a query returns it", a.Rows.Equals, quote(a.Rows.Column), l.ColumnType)
	}
	p.rowValues[l.Policy] = a.Rows.Equals
	return nil
}

// isCanonical reports whether value is written as PostgreSQL prints it. Only that spelling is accepted, or "042" would
// reach the rows that the issuer's policy refuses for "42".
func isCanonical(value, columnType string) bool {
	if bits, integer := map[string]int{"smallint": 16, "integer": 32, "bigint": 64}[columnType]; integer {
		n, err := strconv.ParseInt(value, 10, bits)
		return err == nil && strconv.FormatInt(n, 10) == value
	}
	switch columnType {
	case "uuid":
		return uuidPattern.MatchString(value)
	case "boolean":
		return value == "true" || value == "false"
	}
	return true // Setup admits no other types but text, varchar and enums.
}
