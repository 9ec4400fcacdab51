package vault

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
)

const (
	fullLockTable  = "the database's lock table is full; end the connection that has the most rows in pg_locks"
	mysqlLockWait  = "the role's statements timed out on a lock in the database; look in the process list if this lasts"
	noSlotForVault = "the database has no free connection for Vault; end some, or reserve one for its account"
)

// databaseFault is a message of ours for a failure in the database. It unwraps to its code, if PostgreSQL gave one.
type databaseFault struct{ code, sentence string }

func (f *databaseFault) Error() string { return f.sentence }
func (f *databaseFault) Unwrap() error { return &pgconn.PgError{Code: f.code} }

// databaseFaults maps a phrase in Vault's error, which is not safe to show, to a message of ours. The first match
// wins.
var databaseFaults = []struct{ phrase, sentence string }{
	{"SQLSTATE 28P01", "the database refused Vault's own password; correct the connection's settings in Vault"},
	{"SQLSTATE 53200", fullLockTable},
	{"SQLSTATE 53300", noSlotForVault},
	{"failed to connect", "the database cannot be reached from Vault; check that it is running"},
	{"SQLSTATE 2BP01", "the login owns objects or holds grants, so it was not dropped and may still work; " +
		"use the revocation statements that `issuer setup vault` prints"},
	{"SQLSTATE 42501", "the database account of Vault lacks a right that the role's statements need; " +
		"apply the SQL that `issuer setup vault` prints"},
	{"SQLSTATE 42704", "the role's statements name a database role that does not exist; " +
		"apply the SQL that `issuer setup vault` prints"},
	{"SQLSTATE 42710", "the login already exists; " +
		"stop any proxy from repeating requests to Vault, and check the username_template"},
	{"SQLSTATE 55P03", "the role's statements timed out on a lock in the database; look in pg_locks if this lasts"},
	{"SQLSTATE 55006", "the login is disabled and has no connection, and its large objects are still being removed"},
	{"SQLSTATE", "the role's statements failed in the database; its log has the cause"},
	{"Error 1040", noSlotForVault},
	{"Error 1045", "the database refused Vault's account, or a right to it; " +
		"apply what `issuer setup vault` prints, with a new password"},
	{"Error 1205", mysqlLockWait},
	{"Error 1969", mysqlLockWait},
	{"Error 1227", "the database account of Vault lacks a right that the role's statements need; " +
		"apply what `issuer setup vault` prints"},
	{"Error 1305", "the role's statements call a procedure that does not exist; apply what `issuer setup vault` prints"},
	{"Error 1396", "the database would not make or drop the login; " +
		"check that the role's statements name it alike, and the username_template"},
	{"Error 1470", "the login's name is longer than the database allows; shorten the connection's username_template"},
	{"dial tcp", "the database cannot be reached from Vault; check that it is running"},
}

func explainDatabase(err error) error {
	for _, fault := range databaseFaults {
		if vaultclient.Mentions(err, fault.phrase) {
			return &databaseFault{strings.TrimPrefix(fault.phrase, "SQLSTATE "), fault.sentence}
		}
	}
	return err
}

func explainMint(err error, role string) error {
	switch {
	case vaultclient.Mentions(err, "unknown role"):
		return refuse("Vault has no database role %s; an operator must make it, as `issuer setup vault` shows",
			role)
	case vaultclient.Mentions(err, "not an allowed role"):
		return refuse("Vault's database connection does not allow role %s; "+
			"an operator must add it to allowed_roles", role)
	}
	return explainDatabase(err)
}

func refuse(format string, args ...any) error {
	return &backends.RefusedError{Reason: fmt.Sprintf(format, args...)}
}
