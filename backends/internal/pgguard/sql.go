package pgguard

import (
	_ "embed"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATE codes of the failures that a login can cause for others.
const (
	// OutOfMemory is the code of a full lock table.
	OutOfMemory        = "53200"
	TooManyConnections = "53300"
	LockTimeout        = "55P03"
)

// Open lists, as rows of (privilege, object), what PUBLIC has that lets a login fill the lock table with one statement
// or leave objects behind.
const Open = `SELECT 'TEMPORARY', format('DATABASE %I', current_database()) WHERE has_database_privilege('public', current_database(), 'TEMPORARY')
      UNION ALL SELECT 'EXECUTE', 'FUNCTION ' || oid::regprocedure FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace
        AND proname ~ '^(pg_(try_)?advisory_(xact_)?lock|lo_creat|lo_from_bytea)' AND has_function_privilege('public', oid, 'EXECUTE')`

// PublicWarning is a query for a check. It returns one sentence while PUBLIC has anything that RestrictPublic takes.
const PublicWarning = `SELECT 'every login can use ' || string_agg(DISTINCT CASE WHEN privilege = 'TEMPORARY' THEN 'temporary tables'
		WHEN object ~ 'advisory' THEN 'advisory locks' ELSE 'large objects' END, ', ')
	|| ' through PUBLIC, and so disturb other users until it is ended; set restrict_public: true on the backend, and apply its setup as a superuser'
	FROM (` + Open + `) AS open (privilege, object) HAVING count(*) > 0`

var (
	//go:embed restrict.sql
	restrict string
	// RestrictPublic is one statement, for a search_path of pg_catalog. It moves what Open lists from PUBLIC to a group
	// of all existing roles but the issuers' own. It changes nothing when it is repeated.
	RestrictPublic = strings.Replace(restrict, "OPEN_TO_PUBLIC", Open, 1)
	// RestorePublic is the statement that undoes RestrictPublic, if that was applied.
	//go:embed restore.sql
	RestorePublic string
)

// Code returns the SQLSTATE of err, if the server sent one.
func Code(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// Literal quotes text for SQL, even in the body of a DO block, which a dollar sign could end.
func Literal(text string) string {
	if !strings.ContainsAny(text, "\\'$\n") {
		return "'" + text + "'"
	}
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`, `$`, `\044`, "\n", `\n`).Replace(text) + "'"
}
