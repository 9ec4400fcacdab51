package vault

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
)

const (
	// describeTable takes a table's name, as a tool would write it. It returns the oid, the first column, whether the
	// login may truncate it, a sequence of its defaults that the login may not use, and whether row security applies.
	describeTable = `SELECT t::oid,
		(SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = t AND attnum > 0 AND NOT attisdropped ORDER BY attnum LIMIT 1),
		has_table_privilege(t, 'TRUNCATE'),
		(SELECT min(s.oid::regclass::text) FROM pg_attrdef a JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid
			JOIN pg_class s ON d.refclassid = 'pg_class'::regclass AND s.oid = d.refobjid
			WHERE a.adrelid = t AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END),
		row_security_active(t::oid)
		FROM CAST($1 AS regclass) AS t`
	// findExcess lists the login's rights on tables, apart from the privileges $2 on the oids $1. What an extension
	// gives everyone is left out.
	findExcess = `SELECT lower(p) || ' on ' || c.oid::regclass FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
		unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE', 'TRIGGER']) AS p
		WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)' AND has_schema_privilege(n.oid, 'USAGE')
			AND CASE WHEN p IN ('DELETE', 'TRUNCATE', 'TRIGGER') THEN has_table_privilege(c.oid, p) ELSE has_any_column_privilege(c.oid, p) END
			AND NOT (c.oid = ANY ($1::oid[]) AND p = ANY ($2::text[]))
			AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
		ORDER BY 1`
	// findUnsafe lists what the login and the roles that it is a member of may do to the server.
	findUnsafe = `SELECT what FROM pg_roles r, LATERAL (VALUES (rolsuper, 'superuser'), (rolcreaterole, 'createrole'), (rolcreatedb, 'createdb'),
			(rolreplication, 'replication'), (rolbypassrls, 'bypassrls'), (rolname ~ '^pg_', rolname::text)) AS held (has, what)
		WHERE has AND pg_has_role(r.oid, 'MEMBER')
		UNION SELECT 'admin option on ' || roleid::regrole FROM pg_auth_members WHERE admin_option AND pg_has_role(member, 'MEMBER')`
	findLoginGroups = "SELECT rolname FROM pg_roles WHERE rolcanlogin AND rolname <> session_user " +
		"AND pg_has_role(oid, 'MEMBER')"
)

// tryPostgresRights uses each granted privilege in a way that changes nothing, and looks for further ones.
func (b *backend) tryPostgresRights(ctx context.Context, cred backends.Credential, r *report) error {
	config := b.postgres.Copy()
	config.User, config.Password = cred.Name, cred.Fields["password"].Reveal()
	delete(config.RuntimeParams, "search_path") // A table's name must mean what it does to a tool.
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return errors.New("its login could not connect")
	}
	defer conn.Close(ctx)
	row, err := queryRow(ctx, conn, "SELECT setting FROM pg_catalog.pg_settings WHERE name = 'statement_timeout'")
	if err != nil {
		return err
	}
	milliseconds, _ := strconv.Atoi(row[0]) // The setting is such a number.
	r.warnOfTimeout(time.Duration(milliseconds) * time.Millisecond)
	if err := conn.Exec(ctx, "SET lock_timeout = '1s'; SET statement_timeout = '5s'").Close(); err != nil {
		return err
	}
	open, err := queryColumn(ctx, conn, pgguard.PublicWarning)
	if err != nil {
		return err
	}
	r.backendWarnings = append(r.backendWarnings, open...)
	if err := tryPostgresMemberships(ctx, conn, r); err != nil {
		return err
	}
	var oids []string
	for _, table := range r.role.tables {
		oid, err := tryPostgresTable(ctx, conn, table, r)
		if err != nil {
			return err
		}
		oids = append(oids, oid)
	}
	if len(oids) == 0 {
		return nil
	}
	array := func(items []string) []byte { return []byte("{" + strings.Join(items, ",") + "}") }
	excess, err := queryColumn(ctx, conn, findExcess, array(oids), array(r.role.privileges))
	r.warnOfExcess(excess)
	return err
}

// tryPostgresMemberships looks at what the login has apart from rights on tables.
func tryPostgresMemberships(ctx context.Context, conn *pgconn.PgConn, r *report) error {
	unsafe, err := queryColumn(ctx, conn, findUnsafe)
	if err != nil {
		return err
	}
	r.warnOfUnsafe(unsafe)
	logins, err := queryColumn(ctx, conn, findLoginGroups)
	if len(logins) > 0 {
		r.warn("logins of role %s are members of a role that can log in (%s), "+
			"so they can end its connections and read its queries; give them a NOLOGIN group", r.role.name, firstFew(logins))
	}
	return err
}

// tryPostgresTable returns the table's oid, which is 0 if the login cannot find it.
func tryPostgresTable(ctx context.Context, conn *pgconn.PgConn, table string, r *report) (oid string, err error) {
	name := pgx.Identifier(strings.Split(table, ".")).Sanitize()
	row, err := queryRow(ctx, conn, describeTable, []byte(name))
	if slices.Contains([]string{"42501", "42P01", "3F000"}, pgguard.Code(err)) {
		r.fail("logins of role %s cannot find table %s; "+
			"spell it as PostgreSQL stores it, with its schema, and apply `issuer setup vault`", r.role.name, table)
		return "0", nil
	}
	if err != nil {
		return "", err
	}
	oid, column, mayTruncate, sequence := row[0], row[1], row[2] == "t", row[3]
	if row[4] == "t" {
		r.warn("row security on %s applies to logins of role %s, so a call may see no rows or fail; "+
			"make sure that a policy admits their group", table, r.role.name)
	}
	// EXPLAIN checks the rights, and fires no trigger. TRUNCATE is never tried: even rolled back, it stops all others.
	statements := map[string]string{
		"SELECT": "SELECT * FROM " + name + " LIMIT 1", "INSERT": "EXPLAIN INSERT INTO " + name + " DEFAULT VALUES",
		"UPDATE": "EXPLAIN UPDATE " + name + " SET " + column + " = DEFAULT", "DELETE": "EXPLAIN DELETE FROM " + name,
	}
	for _, privilege := range r.role.privileges {
		code := pgguard.Code(conn.Exec(ctx, "BEGIN; "+statements[privilege]).Close())
		if err := conn.Exec(ctx, "ROLLBACK").Close(); err != nil {
			return "", err
		}
		switch {
		case code == "42501", privilege == "TRUNCATE" && !mayTruncate:
			r.failToUse(privilege, table)
		case code != "":
			r.warnOfUse(privilege, table, "SQLSTATE "+code)
		case privilege == "INSERT" && sequence != "":
			r.failToUse("USAGE", fmt.Sprintf("sequence %s, which an insert into %s needs", sequence, table))
		}
	}
	return oid, nil
}

// queryColumn returns the first column of each row, as text.
func queryColumn(ctx context.Context, conn *pgconn.PgConn, sql string, params ...[]byte) (values []string, err error) {
	result := conn.ExecParams(ctx, sql, params, nil, nil, nil).Read()
	for _, row := range result.Rows {
		values = append(values, string(row[0]))
	}
	return values, result.Err
}
