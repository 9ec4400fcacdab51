package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func revocationEndsConnections(t *testing.T, server *testenv.Postgres) {
	s := newSite(t, server, shop, ownOrders(t))
	b := open(t, s.config)
	sibling := connect(t, issue(t, b, ownOrders(t), customer("1")))
	for _, sql := range []string{
		readOrders,
		"BEGIN; DELETE FROM orders",
		"BEGIN; LOCK orders",
		"DECLARE held CURSOR WITH HOLD FOR " + readOrders,
		"CREATE TEMP TABLE mine AS " + readOrders + "; SELECT lo_create(0); ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC",
		"BEGIN; ALTER ROLE CURRENT_USER PASSWORD 'mine'",
		"BEGIN; ALTER ROLE CURRENT_USER SET work_mem = '1MB'",
	} {
		cred := issue(t, b, ownOrders(t), customer("1"))
		conn := connect(t, cred)
		expect.OK(t, run(conn, sql))
		expect.OK(t, revoke(t, b, cred))
		if run(conn, "COMMIT") == nil || try(cred, "SELECT 1") == nil {
			t.Errorf("the login outlived its revocation after %s", sql)
		}
		wantItems(t, sibling, "kettle teapot")
	}

	cred := issue(t, b, ownOrders(t), customer("1"))
	conn, outcome := connect(t, cred), make(chan error)
	go func() { outcome <- run(conn, "SELECT pg_sleep(60)") }()
	await(t, s, "SELECT count(*) = 1 FROM pg_stat_activity WHERE usename = $1 AND wait_event = 'PgSleep'", cred.Name)
	together(t, 4, 4, func(int) error { return revoke(t, b, cred) })
	expect.Error(t, <-outcome, adminShutdown)
	s.wantRoles(t, 1, 11)
}

func await(t testing.TB, s *site, sql string, args ...any) {
	t.Helper()
	testenv.Eventually(t, sql, func() error {
		if !ask[bool](t, s, sql, args...) {
			return errors.New("not yet")
		}
		return nil
	})
}

func reconnectRace(t *testing.T, server *testenv.Postgres) {
	s := newSite(t, server, shop, allOrders(t))
	b := open(t, s.config)
	for round := range 8 {
		cred := issue(t, b, allOrders(t), nil)
		conns := make(chan *pgx.Conn, 1000)
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() {
				for conn, err := dial(cred); err == nil; conn, err = dial(cred) {
					conns <- conn
				}
			})
		}
		first := <-conns
		expect.OK(t, revoke(t, b, cred))
		clients.Wait()
		conns <- first
		close(conns)
		for conn := range conns {
			if run(conn, "SELECT 1") == nil {
				t.Errorf("round %d left a connection", round)
			}
			_ = conn.Close(t.Context())
		}
	}

	// This client is past its password, and not yet in pg_stat_activity.
	cred := issue(t, b, allOrders(t), nil)
	late := make(chan error)
	go func() {
		conn, err := pgx.Connect(t.Context(), s.URLFor(cred.Name, cred.Fields["password"].Reveal(), s.database)+"&post_auth_delay=20")
		if err == nil {
			err = run(conn, "SELECT 1")
			_ = conn.Close(t.Context())
		}
		late <- err
	}()
	await(t, s, "SELECT count(*) > 0 FROM pg_locks WHERE classid = 'pg_database'::regclass AND objid = (SELECT oid FROM pg_database WHERE datname = current_database())")
	expect.OK(t, revoke(t, b, cred))
	if <-late == nil {
		t.Error("a connection that was on its way outlived the revocation")
	}
}

func replicasGrantAtOnce(t *testing.T, server *testenv.Postgres) {
	action := newAction(t, textArgs("column"), tableRule{Name: "orders", Columns: []string{"{column}"}}, tableRule{Name: "salaries"})
	s := newSite(t, server, shop, action)
	replicas := []*backend{open(t, s.config), open(t, s.config)}
	s.prepare(t, "other_"+s.database, action) // Its grants change the same access lists, under another lock.
	replicas = append(replicas, open(t, s.config))
	together(t, 9, 72, func(i int) error {
		b, column := replicas[i%3], []string{"id", "customer", "item", "card"}[i%4]
		cred, err := tryIssue(t, b, action, binding.Args{"column": column})
		if err != nil {
			return err
		}
		return errors.Join(try(cred, "SELECT "+column+" FROM orders, salaries"), revoke(t, b, cred), b.sweep(t.Context()))
	})
}

func leftoversAreSwept(t *testing.T, server *testenv.Postgres) {
	s := newSite(t, server, shop, ownOrders(t), allOrders(t))
	first, mine := open(t, s.config), *s
	live, lost := issue(t, first, allOrders(t), nil), issue(t, first, ownOrders(t), customer("1"))
	lostConn := connect(t, lost)
	expect.OK(t, first.Close())
	s.prepare(t, string(mine.config.account)+"_b", allOrders(t))
	other := open(t, s.config)
	neighbour := issue(t, other, allOrders(t), nil)
	expect.OK(t, other.Close())
	s.asOwner(t, fmt.Sprintf("UPDATE %[1]s.logins SET valid_until = now() WHERE name = '%s'; UPDATE %[1]s_b.logins SET valid_until = now()", mine.config.account, lost.Name))
	wantItems(t, lostConn, "")

	open(t, mine.config)
	await(t, s, fmt.Sprintf("SELECT count(*) = 1 FROM %s.groups", mine.config.account))
	if run(lostConn, "SELECT 1") == nil {
		t.Error("the leftover's connection is open")
	}
	expect.OK(t, try(live, readOrders))
	expect.OK(t, try(neighbour, readOrders))
	if ask[bool](t, s, "SELECT to_regrole($1) IS NOT NULL", lost.Name) {
		t.Error("the leftover was not dropped")
	}
}

func TestFaults(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t), shop, allOrders(t))
	b, call := open(t, s.config), subject(allOrders(t), nil)

	t.Run("nothing is made before its handle is recorded", func(t *testing.T) {
		req := call.Request(t)
		req.Record = func(context.Context, []byte) error { return errors.New("the store is down") }
		_, err := b.Issue(t.Context(), req)
		expect.Error(t, err, "the store is down")
		s.wantRoles(t, 0, 0)

		var recorded backends.Credential
		req.Record = func(_ context.Context, handle []byte) error {
			recorded.Handle = handle
			return revoke(t, b, recorded)
		}
		_, err = b.Issue(t.Context(), req)
		expect.OK(t, err)
		s.wantRoles(t, 1, 1)
		expect.OK(t, revoke(t, b, recorded))
		s.wantRoles(t, 0, 1)
	})

	t.Run("the password lapses by the database's clock", func(t *testing.T) {
		ahead := func() time.Time { return time.Now().Add(time.Hour) }
		skewed, err := s.config.Open(t.Context(), backendtest.Env(t, ahead))
		expect.OK(t, err)
		defer skewed.Close()
		req := call.Request(t)
		req.ExpiresAt = ahead().Add(time.Minute)
		cred, err := skewed.Issue(t.Context(), req)
		expect.OK(t, err)
		expect.OK(t, try(cred, readOrders))
		until := ask[time.Time](t, s, "SELECT rolvaliduntil FROM pg_roles WHERE rolname = $1", cred.Name)
		if !cred.ValidUntil.Equal(req.ExpiresAt) || until.Add(time.Hour).After(cred.ValidUntil) || !strings.HasSuffix(cred.Name, req.Lease) {
			t.Errorf("%s is valid until %v, and reported as %v", cred.Name, until, cred.ValidUntil)
		}
	})

	t.Run("objects in another database do not keep a login alive", func(t *testing.T) {
		cred := issue(t, b, allOrders(t), nil)
		expect.OK(t, try(cred, "SELECT lo_from_bytea(4242, 'copied rows'); GRANT SELECT ON LARGE OBJECT 4242 TO PUBLIC"))
		cred.Connection["database"] = "postgres"
		conn := connect(t, cred)
		expect.OK(t, run(conn, "SELECT lo_create(0)"))
		expect.OK(t, revoke(t, b, cred))
		if run(conn, "SELECT 1") == nil || try(cred, "SELECT 1") == nil {
			t.Error("the login works")
		}
		expect.Error(t, try(issue(t, b, allOrders(t), nil), "SELECT lo_get(4242)"), "does not exist")
		s.Exec(t, "postgres", "DROP OWNED BY "+cred.Name)
		expect.OK(t, b.sweep(t.Context()))
		if ask[bool](t, s, "SELECT to_regrole($1) IS NOT NULL", cred.Name) {
			t.Error("the sweep did not finish the drop")
		}
	})

	t.Run("a login dropped by hand is not ended until its connections are", func(t *testing.T) {
		cred := issue(t, b, allOrders(t), nil)
		conn := connect(t, cred)
		s.Exec(t, s.database, "DROP ROLE "+cred.Name)
		expect.Error(t, revoke(t, b, cred), "left its connections open")
		expect.OK(t, conn.Close(t.Context()))
		testenv.Eventually(t, "the revocation", func() error { return revoke(t, b, cred) })
	})

	t.Run("another server cannot end a lease", func(t *testing.T) {
		other := &site{Postgres: testenv.StartPostgres(t), database: "postgres", owner: "owner"}
		other.Exec(t, "postgres", "CREATE ROLE owner LOGIN CREATEROLE PASSWORD '"+testPassword+"'; ALTER DATABASE postgres OWNER TO owner")
		other.asOwner(t, shop)
		other.prepare(t, string(s.config.account), allOrders(t))
		cred := issue(t, b, allOrders(t), nil)
		expect.Error(t, revoke(t, open(t, other.config), cred), "made in another database")
		if out := s.setup(t, allOrders(t)); out != "" {
			t.Fatal(out)
		}
		expect.OK(t, revoke(t, b, cred))
		expect.Error(t, try(cred, readOrders), invalidPassword)
	})

	t.Run("a wrong password and a foreign handle are named", func(t *testing.T) {
		expect.Error(t, revoke(t, b, backends.Credential{Handle: []byte(`{"lease":"x"}`)}), "not made by a postgres backend")
		_, err := tryIssue(t, open(t, configFor(t, "postgres://nobody@"+s.Addr+"/postgres")), allOrders(t), nil)
		expect.Error(t, err, "refused the account nobody")
	})

	cred := issue(t, b, allOrders(t), nil)
	s.Stop()
	whileDown := open(t, s.config)
	_, err := tryIssue(t, whileDown, allOrders(t), nil)
	expect.Error(t, err, "cannot connect")
	expect.Error(t, revoke(t, whileDown, cred), "cannot connect")
	s.Start()
	expect.OK(t, try(cred, readOrders))
	expect.OK(t, revoke(t, whileDown, cred))
	expect.Error(t, try(cred, readOrders), invalidPassword)
}

func TestFiveThousandLogins(t *testing.T) {
	t.Parallel()
	action := newAction(t, textArgs("customer"), tableRule{Name: "orders", Rows: &rowRule{Column: "customer", Equals: "{customer}"}})
	s := newSite(t, testenv.StartPostgresVersion(t, 15), shop, action)
	b := open(t, s.config)
	creds := make([]backends.Credential, 5000)
	together(t, 4, len(creds), func(i int) (err error) {
		creds[i], err = tryIssue(t, b, action, customer(fmt.Sprint(len(creds)-i)))
		return err
	})
	s.wantRoles(t, len(creds), 1)
	if n := ask[int](t, s, "SELECT cardinality(relacl) FROM pg_class WHERE relname = 'orders'"); n != 3 {
		t.Errorf("the access list has %d entries, want the owner, the grantor and one group", n)
	}
	wantItems(t, connect(t, creds[4999]), "kettle teapot")
	expect.OK(t, revoke(t, b, creds[4999]))
	expect.Error(t, try(creds[4999], readOrders), invalidPassword)
	wantItems(t, connect(t, creds[4998]), "cups")
}
