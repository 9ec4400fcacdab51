package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// A login is dead once it is disabled and disconnected. Dropping it only tidies up, and other logins can delay that
// for as long as they live, so nothing here waits long for a lock.

const (
	// These are how long a revocation and a sweep may spend on a login's objects.
	revokeDropTime     = 500 * time.Millisecond
	sweepDropTime      = 30 * time.Second
	setDropLockTimeout = "SET LOCAL lock_timeout = '50ms'"
	// objectsAtOnce keeps us from filling the lock table ourselves: each dropped object takes a lock.
	objectsAtOnce = 500

	// ownedObjects lists what role $1 owns in this database.
	ownedObjects = `SELECT classid, objid FROM pg_shdepend WHERE refclassid = 'pg_authid'::regclass AND refobjid = to_regrole(quote_ident($1))
		AND deptype = 'o' AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())`
	unlinkSome = "SELECT count(lo_unlink(objid)) FROM (" + ownedObjects +
		" AND classid = 'pg_largeobject'::regclass LIMIT $2) batch"
	countOwned = "SELECT count(*) FROM (" + ownedObjects + " LIMIT $2 + 1) batch"

	forgetLogin  = "DELETE FROM @.logins WHERE name = $1"
	leaveToSweep = "UPDATE @.logins SET valid_until = least(valid_until, now()) WHERE name = $1"
)

var errTooManyObjects = errors.New("it owns too many objects to drop at once")

// drop drops a dead login. It spends about limit on the objects that the login owns.
func (b *backend) drop(ctx context.Context, login string, limit time.Duration) error {
	maker := b.account.maker(login)
	dropRole := func() error {
		t := begin().as(maker).add(setDropLockTimeout).add("DROP ROLE " + quote(login))
		return b.commit(ctx, t.add(b.account.qualify(forgetLogin), login))
	}
	if err := dropRole(); sqlState(err) != dependentObjects || limit == 0 {
		return err
	}
	if err := b.unlinkLargeObjects(ctx, maker, login, limit); err != nil {
		return err
	}
	// This is committed separately, so that the login's objects in this database go even if objects in another one
	// prevent dropping the role.
	t := beginWithin(limit + silenceLimit).as(maker).add(setDropLockTimeout).add(setStatementTimeout(limit))
	if err := b.commit(ctx, t.add("DROP OWNED BY "+quote(login))); err != nil {
		return err
	}
	return dropRole()
}

// unlinkLargeObjects acts as a member of owner, and returns nil once DROP OWNED can take the rest. Temporary tables
// that a connection could not clear away are left to autovacuum.
func (b *backend) unlinkLargeObjects(ctx context.Context, member, owner string, limit time.Duration) error {
	for began := time.Now(); time.Since(began) < limit; {
		var unlinked, left int
		batch := batchAs(member)
		batch.Queue(setDropLockTimeout)
		batch.Queue(setStatementTimeout(limit))
		batch.Queue(unlinkSome, owner, objectsAtOnce).QueryRow(func(row pgx.Row) error { return row.Scan(&unlinked) })
		batch.Queue(countOwned, owner, objectsAtOnce).QueryRow(func(row pgx.Row) error { return row.Scan(&left) })
		err := b.withConn(ctx, limit+silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.SendBatch(ctx, batch).Close()
		})
		if err != nil || left <= objectsAtOnce {
			return err
		}
		if unlinked == 0 {
			break
		}
	}
	return errTooManyObjects
}

func setStatementTimeout(limit time.Duration) string {
	return fmt.Sprint("SET LOCAL statement_timeout = ", limit.Milliseconds())
}
