package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	// passwordWait is how long we wait for a starting connection that has not yet locked a database. After that it
	// must still be waiting for its password to be checked, and a disabled login will fail that check.
	passwordWait = 200 * time.Millisecond
	// startupWait is how long a client may keep its connection in start-up before we terminate it.
	startupWait    = time.Second
	disconnectWait = 5 * time.Second

	// findLogin returns the oid of login $1, or 0; whether someone else dropped it and left connections open; and
	// whether this database's id differs from $2.
	findLogin = `SELECT coalesce(to_regrole(quote_ident($1))::oid, 0), EXISTS (
		SELECT FROM @.logins l JOIN pg_stat_activity a ON a.usesysid = l.id
		WHERE to_regrole(quote_ident($1)) IS NULL AND l.name = $1 AND a.usename IS NULL),
		$2 <> '' AND NOT EXISTS (SELECT FROM @.identity WHERE id = $2)`
	// terminate ends the connections of the role with oid $1. It avoids the view pg_stat_activity, which joins this
	// function to every role on the server.
	terminate = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_get_activity(NULL) WHERE usesysid = $1"
	// findStarting lists the connections that are still starting. One that authenticated just before NOLOGIN has no
	// user in pg_stat_activity yet, but its first transaction shows in pg_locks.
	findStarting = `SELECT DISTINCT virtualtransaction FROM pg_locks l
		WHERE pid IS NOT NULL AND ($1::text[] IS NULL OR virtualtransaction = ANY ($1)) AND ($2 OR classid = 'pg_database'::regclass)
		AND pid NOT IN (SELECT pid FROM pg_stat_get_activity(NULL) WHERE usesysid IS NOT NULL OR datid IS NOT NULL)`
)

// handle is stored, so its JSON names never change.
type handle struct {
	Login string `json:"login"`
	// Database is the id that setup stored where the login was made. It is empty for a
	// login that was found in this database's own record.
	Database string `json:"database"`
}

func (h handle) encode() []byte {
	data, _ := json.Marshal(h) // Strings always encode.
	return data
}

func (b *backend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	var h handle
	if err := json.Unmarshal(rev.Handle, &h); err != nil || h.Login == "" {
		return "", errors.New("the lease was not made by a postgres backend; give its backend the type that it had")
	}
	if err := b.revokeLogin(ctx, h); err != nil {
		return "", b.explain(err)
	}
	return backends.Accepted, nil
}

// revokeLogin ends a login, and leaves it to the sweep if it cannot be dropped at once.
func (b *backend) revokeLogin(ctx context.Context, h handle) error {
	dropErr, err := b.endLogin(ctx, h, revokeDropTime)
	if dropErr != nil {
		select {
		case b.wakeSweep <- struct{}{}:
		default:
		}
	}
	return err
}

// endLogin kills a login's connections, disables it, waits until it has none, and drops it. Each step is committed
// separately, so that a later failure cannot let the login back in. If err is nil the login is dead. dropErr then
// says why it could not be dropped yet.
func (b *backend) endLogin(ctx context.Context, h handle, dropTime time.Duration) (dropErr, err error) {
	login := h.Login
	err = b.retry(ctx, func() error {
		b.guard.Kill(ctx, login)
		var id uint32
		var orphaned, otherDatabase bool
		err := b.withConn(ctx, silenceLimit, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, b.account.qualify(findLogin), login, h.Database).Scan(&id, &orphaned, &otherDatabase)
		})
		switch {
		case err != nil:
			return err
		case otherDatabase:
			return fmt.Errorf("login %s was made in another database, whose id is %s; "+
				"put the backend's url back until its leases have ended", login, h.Database)
		case orphaned:
			return fmt.Errorf("someone dropped login %s and left its connections open; "+
				"end those that have no usename in pg_stat_activity", login)
		case id == 0:
			// The login does not exist, but an interrupted mint may still commit it. Its row is then kept, so that
			// sweep finds it.
			return b.exec(ctx, b.account.qualify(forgetLogin+" AND to_regrole(quote_ident(name)) IS NULL"), login)
		}
		if err := b.disable(ctx, login, id); err != nil {
			return err
		}
		if err := b.disconnect(ctx, login, id); err != nil {
			return err
		}
		dropErr = b.drop(ctx, login, dropTime)
		if dropErr == nil || lostRace(dropErr) {
			return dropErr
		}
		return b.exec(ctx, b.account.qualify(leaveToSweep), login)
	})
	return dropErr, err
}

func (b *backend) disable(ctx context.Context, login string, id uint32) error {
	maker := b.account.maker(login)
	return b.commit(ctx, begin().as(maker).
		// The last commit of endLogin flushes this one too, before anything is reported.
		add("SET LOCAL synchronous_commit = off").
		add("SET LOCAL lock_timeout = '100ms'").
		// Membership lets the maker end the login's connections and drop its objects. It may have it already.
		add("GRANT "+quote(login)+" TO "+quote(maker)).
		// A connection can lock the row of its own role, so end them before each try.
		add(terminate, fmt.Sprint(id)).
		add("ALTER ROLE "+quote(login)+" NOLOGIN PASSWORD NULL"))
}

// disconnect returns once a disabled login has no connection, open or starting. Only a connection that was already
// starting on the first pass can be the login's, so later passes look at those alone.
func (b *backend) disconnect(ctx context.Context, login string, id uint32) error {
	var starting []string
	for began := time.Now(); ; {
		var open int
		batch := batchAs(b.account.maker(login))
		batch.Queue(findStarting, starting, time.Since(began) < passwordWait).Query(func(rows pgx.Rows) (err error) {
			starting, err = pgx.AppendRows([]string{}, rows, pgx.RowTo[string])
			return err
		})
		batch.Queue("SELECT pg_stat_clear_snapshot()")
		batch.Queue(terminate, id).QueryRow(func(row pgx.Row) error { return row.Scan(&open) })
		if err := b.sendBatch(ctx, batch); err != nil || open == 0 && len(starting) == 0 {
			return err
		}
		if len(starting) > 0 && time.Since(began) > startupWait {
			// A maker may terminate only its own logins, so a refusal means that the connection is someone else's.
			err := b.commit(ctx, begin().as(b.account.maker(login)).
				add("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE virtualtransaction = $1", starting[0]))
			if sqlState(err) == insufficientPrivilege {
				starting = starting[1:]
			} else if err != nil {
				return err
			}
		}
		if time.Since(began) > disconnectWait || sleep.For(ctx, time.Millisecond) != nil {
			return fmt.Errorf("login %s is disabled, but its connections may still be open", login)
		}
	}
}
