package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// forever repeats a statement, and keeps the locks that it got when there are no more.
func forever(statement string) string {
	return `DO $$ DECLARE i int := 0; BEGIN LOOP BEGIN i := i + 1; ` + statement + `; EXCEPTION WHEN out_of_memory THEN END; END LOOP; END $$`
}

// lockTableFillers are ways for a read-only login to leave the server without room for one more lock.
var lockTableFillers = map[string]string{
	"advisory locks":          "SELECT count(pg_advisory_lock(i)) FROM generate_series(1, 1000000) i",
	"advisory locks, forever": forever("PERFORM pg_advisory_lock(i)"),
	"temporary tables":        forever("EXECUTE format('CREATE TEMP TABLE t%s ()', i)"),
	// This one needs nothing from PUBLIC: each savepoint that writes has a transaction id, and a lock on it.
	"savepoints": "BEGIN;" + strings.Repeat("SAVEPOINT s; SELECT pg_logical_emit_message(true, '', '');", 6000),
}

func wantDead(t *testing.T, cred backends.Credential, conn *pgx.Conn) {
	t.Helper()
	if conn.PgConn().Exec(t.Context(), "ROLLBACK").Close() == nil {
		t.Error("the connection outlived the revocation")
	}
	expect.Error(t, try(cred, readOrders), invalidPassword)
}

func TestAFullLockTable(t *testing.T) {
	onOldestAndNewest(t, fullLockTable, "max_connections=30", "max_locks_per_transaction=16", "autovacuum=off")
}

func fullLockTable(t *testing.T, server *testenv.Postgres) {
	s := newSite(t, server, shop, allOrders(t))
	b := open(t, s.config)
	sibling := connect(t, issue(t, b, allOrders(t), nil))
	for name, fill := range lockTableFillers {
		for _, whose := range []string{"its own", "another's"} {
			t.Run(name+"/"+whose, func(t *testing.T) {
				hog, victim := issue(t, b, allOrders(t), nil), issue(t, b, allOrders(t), nil)
				hogConn := connect(t, hog)
				if whose == "its own" {
					victim = hog
				}
				victimConn := connect(t, victim)
				filling := start(hogConn, fill)
				testenv.Eventually(t, "a full lock table", func() error {
					if len(filling) > 0 || sqlState(try(victim, "SELECT 1")) == pgguard.OutOfMemory {
						return nil
					}
					return errors.New("there is room")
				})
				expect.OK(t, revoke(t, b, victim))
				expect.OK(t, revoke(t, b, hog))
				if code := sqlState(<-filling); code != pgguard.OutOfMemory && code != adminShutdown {
					t.Errorf("filling the table ended with %q", code)
				}
				wantDead(t, victim, victimConn)
				wantDead(t, hog, hogConn)
				wantItems(t, sibling, "kettle teapot cups")
			})
		}
	}
}

func TestUnrulyLogins(t *testing.T) { onOldestAndNewest(t, unrulyLogins) }

func unrulyLogins(t *testing.T, server *testenv.Postgres) {
	s := newSite(t, server, shop, allOrders(t))
	b := open(t, s.config)
	login := func() (backends.Credential, *pgx.Conn) {
		cred := issue(t, b, allOrders(t), nil)
		return cred, connect(t, cred)
	}
	exists := func(cred backends.Credential) bool {
		return ask[bool](t, s, "SELECT to_regrole($1) IS NOT NULL", cred.Name)
	}
	_, sibling := login()

	for name, hold := range map[string]string{
		"an open grant":      "BEGIN; CREATE TEMP TABLE gift (); GRANT SELECT ON gift TO %s",
		"a committed grant":  "SELECT lo_create(7); GRANT SELECT ON LARGE OBJECT 7 TO %s",
		"default privileges": "BEGIN; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO %s",
	} {
		t.Run("another login delays only the drop, by "+name, func(t *testing.T) {
			holder, holderConn := login()
			victim, victimConn := login()
			// A maker has its logins' rights, so one that made both could take the holder's grant back.
			for b.account.maker(victim.Name) == b.account.maker(holder.Name) {
				expect.OK(t, revoke(t, b, victim))
				victim, victimConn = login()
			}
			expect.OK(t, run(holderConn, fmt.Sprintf(hold, victim.Name)))
			expect.OK(t, revoke(t, b, victim))
			wantDead(t, victim, victimConn)
			if !exists(victim) {
				t.Error("the drop was not held up, so this proves nothing")
			}
			expect.OK(t, run(holderConn, readOrders))
			expect.OK(t, revoke(t, b, holder))
			expect.OK(t, b.sweep(t.Context()))
			await(t, s, "SELECT to_regrole($1) IS NULL", victim.Name)
		})
	}

	t.Run("a lock that is queued for the roles' catalog", func(t *testing.T) {
		blocker, reading := login()
		queued := connect(t, blocker)
		victim, victimConn := login()
		expect.OK(t, run(reading, "BEGIN; SELECT FROM pg_roles"))
		outcome := start(queued, "CREATE RULE r AS ON DELETE TO pg_authid DO NOTHING")
		expect.OK(t, revoke(t, b, victim))
		expect.Error(t, <-outcome, adminShutdown)
		wantDead(t, victim, victimConn)
		expect.OK(t, revoke(t, b, blocker))
	})

	t.Run("mints that wait for a table leave room for revocations", func(t *testing.T) {
		blocker, reading := login()
		victim, victimConn := login()
		expect.OK(t, run(reading, "BEGIN; "+readOrders))
		queued := start(connect(t, blocker), "CREATE RULE r AS ON DELETE TO orders DO NOTHING")
		await(t, s, "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
		ctx, stop := context.WithCancel(t.Context())
		var mints sync.WaitGroup
		for range 32 {
			req := subject(newAction(t, nil, tableRule{Name: "orders", Columns: []string{"item"}}), nil).Request(t)
			mints.Go(func() {
				for _, err := b.Issue(ctx, req); err != nil && ctx.Err() == nil; _, err = b.Issue(ctx, req) {
				}
			})
		}
		await(t, s, "SELECT count(*) > 3 FROM pg_locks WHERE NOT granted")
		expect.OK(t, revoke(t, b, victim))
		wantDead(t, victim, victimConn)
		stop()
		mints.Wait()
		expect.OK(t, revoke(t, b, blocker))
		<-queued
	})

	t.Run("a lock on the issuer's own table", func(t *testing.T) {
		blocker, conn := login()
		expect.OK(t, run(conn, "BEGIN; DO $$ BEGIN PERFORM nextval((SELECT oid FROM pg_class WHERE relname = 'logins')); EXCEPTION WHEN OTHERS THEN END $$"))
		expect.OK(t, try(issue(t, b, newAction(t, nil, tableRule{Name: "orders", Columns: []string{"id"}}), nil), readOrders))
		expect.Error(t, run(conn, "COMMIT"), adminShutdown)
		expect.OK(t, revoke(t, b, blocker))
	})

	t.Run("30,000 large objects", func(t *testing.T) {
		cred, conn := login()
		// Version 15 lets it make them as its group, too.
		group := column(t, conn, "SELECT roleid::regrole::text FROM pg_auth_members WHERE member = session_user::text::regrole")[0]
		for range 2 {
			for range 15 {
				expect.OK(t, run(conn, "SELECT count(lo_create(0)) FROM generate_series(1, 2000)"))
			}
			if run(conn, "SET ROLE "+group) != nil {
				break
			}
		}
		expect.OK(t, revoke(t, b, cred))
		wantDead(t, cred, conn)
		await(t, s, "SELECT to_regrole($1) IS NULL", cred.Name)
		wantItems(t, sibling, "kettle teapot cups")
		s.asOwner(t, "UPDATE "+string(s.config.account)+".logins SET valid_until = now()")
		testenv.Eventually(t, "the sweep", func() error {
			if err := b.sweep(t.Context()); err != nil || ask[bool](t, s, "SELECT EXISTS (SELECT FROM "+string(s.config.account)+".logins)") {
				return errors.Join(err, errors.New("a login is left"))
			}
			return nil
		})
		await(t, s, "SELECT count(*) = 0 FROM pg_largeobject_metadata")
		s.wantRoles(t, 0, 0)
	})
}

// takeEverySlot connects until the server, or each login's limit, refuses.
func takeEverySlot(t *testing.T, creds ...backends.Credential) (conns []*pgx.Conn) {
	for _, cred := range creds {
		conn, err := dial(cred)
		for ; err == nil; conn, err = dial(cred) {
			conns = append(conns, conn)
		}
		expect.Error(t, err, pgguard.TooManyConnections)
	}
	t.Cleanup(func() {
		for _, conn := range conns {
			_ = conn.PgConn().Conn().Close()
		}
	})
	return conns
}

func TestFullConnectionSlots(t *testing.T) {
	t.Parallel()
	const slots = "max_connections=23"
	mint := func(t *testing.T, b *backend, n int) (creds []backends.Credential) {
		for range n {
			creds = append(creds, issue(t, b, allOrders(t), nil))
		}
		return creds
	}
	warns := func(t *testing.T, b *backend) bool {
		return strings.Contains(fmt.Sprint(b.Check(t.Context(), nil)), "could take every connection")
	}
	restart := func(t *testing.T, s *site, b *backend, creds []backends.Credential) {
		expect.OK(t, b.Close())
		await(t, s, "SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = $1", string(s.config.account))
		conns := takeEverySlot(t, creds...)
		expect.OK(t, revoke(t, open(t, s.config), creds[0]))
		expect.Error(t, run(conns[0], readOrders), adminShutdown)
		expect.OK(t, run(conns[len(conns)-1], readOrders))
	}

	t.Run("a running issuer has its own", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, testenv.StartPostgres(t, slots), shop, allOrders(t))
		b := open(t, s.config)
		if !warns(t, b) {
			t.Error("check did not warn")
		}
		creds := mint(t, b, 3)
		conns := takeEverySlot(t, creds...)
		expect.Error(t, try(creds[2], readOrders), "slots")
		together(t, 2, 2, func(i int) error { return revoke(t, b, creds[2*i]) })
		expect.Error(t, run(conns[0], readOrders), adminShutdown)
		expect.OK(t, run(conns[defaultConnections], readOrders))
	})

	t.Run("one that restarts has reserved_connections", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, testenv.StartPostgresVersion(t, 18, slots, "reserved_connections=4"), shop, allOrders(t))
		b := open(t, s.config)
		before := warns(t, b)
		if out := complaints(s.psql(t, "postgres", s.script(t, allOrders(t)))); out != "" || !before || warns(t, b) {
			t.Errorf("check did not warn until a superuser's setup, or does after it: %s", out)
		}
		restart(t, s, b, mint(t, b, 3))
	})

	t.Run("or lease_connections", func(t *testing.T) {
		t.Parallel()
		s := newSite(t, testenv.StartPostgresVersion(t, 15, slots), shop, allOrders(t))
		s.config.LeaseConnections = 10
		b, half := open(t, s.config), withSession(t, allOrders(t), loginGrant{Connections: 5})
		if warns(t, b) {
			t.Error("check warned")
		}
		_, err := tryIssue(t, b, withSession(t, half, loginGrant{Connections: 11}), nil)
		wantRefusal(t, err, "lower the grant's connections")
		first, second := issue(t, b, half, nil), issue(t, b, half, nil)
		req := subject(half, nil).Request(t)
		_, err = b.Issue(t.Context(), req)
		expect.Error(t, err, "release one")
		expect.OK(t, b.revokeLogin(t.Context(), handle{Login: b.account.login(req.Lease)})) // As the issuer does after a failed mint.
		expect.OK(t, revoke(t, b, first))
		restart(t, s, b, []backends.Credential{second, issue(t, b, half, nil)})
	})
}

func TestRestrictPublic(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t), shop, allOrders(t))
	b := open(t, s.config)
	_, app := s.newUser(t, "app")
	conn := connect(t, issue(t, b, allOrders(t), nil))
	warning := func() string {
		_, rest, _ := strings.Cut(fmt.Sprint(b.Check(t.Context(), nil)), "every login can use ")
		before, _, _ := strings.Cut(rest, " through PUBLIC")
		return before
	}
	const temp, advisory = "CREATE TEMP TABLE t (); DROP TABLE t", "SELECT pg_advisory_xact_lock(1)"
	expect.OK(t, run(conn, temp+";"+advisory))

	s.config.RestrictPublic = true
	if out := s.setup(t, allOrders(t)); !strings.Contains(out, "only a superuser") || warning() != "advisory locks, large objects" {
		t.Errorf("the owner's setup gave %q, and check %q", out, warning())
	}
	expect.Error(t, run(conn, temp), "permission denied")
	if out := s.psql(t, "postgres", s.script(t, allOrders(t))); !strings.Contains(out, "needs: GRANT jit_issuer_others_") || warning() != "" {
		t.Errorf("the superuser's setup gave %q, and check %q", out, warning())
	}
	expect.Error(t, run(conn, advisory), "permission denied")
	expect.OK(t, run(app, temp+";"+advisory))
	expect.OK(t, run(s.connectAs(t, s.owner), temp+";"+advisory))
}
