package postgres

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
)

const applySetup = "apply what `issuer setup postgres` prints"

// The SQLSTATE codes that we act on.
const (
	uniqueViolation       = "23505"
	invalidAuthorization  = "28000"
	invalidPassword       = "28P01"
	dependentObjects      = "2BP01"
	unknownDatabase       = "3D000"
	unknownSchema         = "3F000"
	deadlock              = "40P01"
	insufficientPrivilege = "42501"
	unknownObject         = "42704"
	duplicateObject       = "42710"
	unknownFunction       = "42883"
	unknownTable          = "42P01"
	queryCanceled         = "57014"
	adminShutdown         = "57P01"
	internalError         = "XX000"
)

// catalogRace matches the internal errors of a race, which have no code of their own and are never translated.
var catalogRace = regexp.MustCompile(`tuple concurrently|cache lookup failed|could not find tuple`)

// lostRace reports whether another transaction changed the same role or access list. PostgreSQL does not queue such
// changes: it fails all but the first.
func lostRace(err error) bool {
	switch sqlState(err) {
	case uniqueViolation, duplicateObject, unknownObject, deadlock, adminShutdown:
		return true
	case internalError:
		return catalogRace.MatchString(err.Error())
	}
	return false
}

func sqlState(err error) string { return pgguard.Code(err) }

// explain returns an error that an agent may see. The server's own words go to the log.
func (b *backend) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("PostgreSQL at %s did not answer in time; check its load and the network to it (%w)",
			b.address(), context.DeadlineExceeded)
	}
	state := sqlState(err)
	if _, unreachable := errors.AsType[*pgconn.ConnectError](err); state == "" && !unreachable {
		return err
	}
	b.log.Warn("a call to PostgreSQL failed", "error", err)
	switch state {
	case "":
		return fmt.Errorf("cannot connect to PostgreSQL at %s; check that it runs, and check url and ca_file", b.address())
	case invalidPassword, invalidAuthorization:
		return fmt.Errorf("PostgreSQL refused the account %s; if it is new, %s, and else check password_file and pg_hba.conf",
			b.account, applySetup)
	case unknownDatabase:
		return fmt.Errorf("PostgreSQL has no database %s; correct url", quote(b.database))
	case unknownSchema, unknownTable, unknownFunction, unknownObject, insufficientPrivilege:
		return fmt.Errorf("the database is not prepared for %s (SQLSTATE %s); %s", b.account, state, applySetup)
	case pgguard.TooManyConnections:
		return fmt.Errorf("PostgreSQL at %s has no free connection; `issuer check` says how to keep one for the issuer",
			b.address())
	case pgguard.OutOfMemory:
		return errors.New("PostgreSQL is out of memory, or its lock table is full; look in pg_locks for who fills it")
	case pgguard.LockTimeout:
		return errors.New("another transaction holds a lock that the issuer needs; look for it in pg_locks")
	}
	return fmt.Errorf("PostgreSQL failed with SQLSTATE %s; the issuer's log has its message", state)
}
