package vault_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const (
	takeEveryLock = "SELECT count(pg_advisory_lock(i)) FROM generate_series(1,1000000) i"
	// fillWithTables stays in its transaction once the lock table is full.
	fillWithTables = `BEGIN; DO $$ DECLARE i int := 0; BEGIN LOOP i := i + 1;
		BEGIN EXECUTE format('CREATE TEMP TABLE t%s ()', i); EXCEPTION WHEN out_of_memory THEN RETURN; END; END LOOP; END $$`
)

func TestPostgresLoginsCannotResist(t *testing.T) {
	t.Parallel()
	for _, major := range []int{15, 18} {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			postgres := testenv.StartPostgresVersion(t, major, "max_connections=30", "autovacuum_naptime=1")
			s := stack{vaulttest.StartOn(t, postgres, testenv.StartVault(t))}
			t.Run("advisory locks", func(t *testing.T) { s.fullLockTable(t, takeEveryLock) })
			t.Run("temporary tables", func(t *testing.T) { s.fullLockTable(t, fillWithTables) })
			t.Run("a grant in an open transaction", s.openGrant)
			t.Run("large objects", s.largeObjects)
			t.Run("full connection slots", s.fullSlots)
			t.Run("the guard", s.guardLife)
			t.Run("restrict_public", s.restrictsPublic)
		})
	}
}

// revokeAtLast repeats a revocation as the issuer would, and requires that it ends without a caveat.
func revokeAtLast(t *testing.T, b backends.Backend, cred backends.Credential) {
	t.Helper()
	var caveat string
	testenv.Eventually(t, "the end of "+cred.Name, func() error {
		_, err := b.Revoke(t.Context(), backends.Revocation{Handle: cred.Handle, Caveat: func(sentence string) { caveat = sentence }})
		return err
	})
	wantCaveat(t, caveat, "")
}

func (s stack) wantGone(t *testing.T, creds ...backends.Credential) {
	t.Helper()
	for _, cred := range creds {
		expect.Error(t, s.try(cred, readOrders), "28P01")
		if s.logins(t, cred.Name) != 0 {
			t.Errorf("%s was not dropped", cred.Name)
		}
	}
}

func (s stack) fullLockTable(t *testing.T, fill string) {
	b := open(t, s.Config(t))
	hog, victim, sibling := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	running, siblingConn, hogConn := s.startQuery(t, victim), s.connect(t, sibling, readOrders), s.connect(t, hog, readOrders)
	_, err := hogConn.Exec(t.Context(), fill)
	if fill == takeEveryLock && err == nil {
		t.Fatal("the lock table had room for a million")
	}
	_, _ = revoke(t, b, victim.Handle) // Whatever becomes of the first try, it ends the query.
	expect.Error(t, <-running, terminated)
	revokeAtLast(t, b, victim)
	revokeAtLast(t, b, hog)
	if hogConn.Ping(t.Context()) == nil {
		t.Error("the connection that had the locks survived")
	}
	s.wantGone(t, victim, hog)
	_, err = siblingConn.Exec(t.Context(), readOrders)
	expect.OK(t, err)
}

func (s stack) openGrant(t *testing.T) {
	b := open(t, s.Config(t))
	granter, grantee, unrelated := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	running := s.startQuery(t, grantee)
	conn := s.connect(t, granter, "CREATE TEMP TABLE bait ()")
	_, err := conn.Exec(t.Context(), fmt.Sprintf("BEGIN; GRANT SELECT ON bait TO %q", grantee.Name))
	expect.OK(t, err)
	wantCaveat(t, mustRevoke(t, b, unrelated.Handle, backends.Verified), "")
	expect.OK(t, conn.Ping(t.Context()))
	// One try is enough, so no queue of retries forms at Vault. The granter loses that connection, and keeps its lease.
	wantCaveat(t, mustRevoke(t, b, grantee.Handle, backends.Verified), "")
	expect.Error(t, <-running, terminated)
	s.wantGone(t, grantee, unrelated)
	expect.OK(t, s.try(granter, readOrders))

	// The application's transaction is never ended: the login is dead, and its drop waits.
	running = s.startQuery(t, granter)
	app, err := s.Connect(t.Context(), "postgres", s.Postgres.Password)
	expect.OK(t, err)
	defer app.Close(t.Context())
	_, err = app.Exec(t.Context(), fmt.Sprintf("BEGIN; GRANT SELECT ON salaries TO %q", granter.Name))
	expect.OK(t, err)
	_, err = revoke(t, b, granter.Handle)
	expect.Error(t, err, "timed out on a lock")
	expect.Error(t, <-running, terminated)
	expect.Error(t, s.try(granter, readOrders), "28P01")
	_, err = app.Exec(t.Context(), "ROLLBACK")
	expect.OK(t, err)
	revokeAtLast(t, b, granter)
}

func (s stack) largeObjects(t *testing.T) {
	b := open(t, s.Config(t))
	cred, sibling := issue(t, b, vaulttest.Role), issue(t, b, vaulttest.Role)
	s.connect(t, sibling, "SELECT lo_create(0)")
	s.connect(t, cred, "SELECT count(lo_create(0)) FROM generate_series(1,30000)")
	revokeAtLast(t, b, cred)
	s.wantGone(t, cred)
	if left := ask[int](t, s, "SELECT count(*) FROM pg_largeobject_metadata"); left != 1 {
		t.Errorf("%d large objects are left, want the sibling's", left)
	}
}

func (s stack) fullSlots(t *testing.T) {
	b := open(t, s.Config(t))
	var creds [5]backends.Credential
	for i := range creds {
		creds[i] = issue(t, b, vaulttest.Role)
	}
	running := []<-chan error{s.startQuery(t, creds[0]), s.startQuery(t, creds[1])}
	var conns []*pgx.Conn
	fill := func() (err error) {
		for _, cred := range creds[2:] {
			for {
				var conn *pgx.Conn
				if conn, err = s.Connect(t.Context(), cred.Name, cred.Fields["password"].Reveal()); err != nil {
					break
				}
				t.Cleanup(func() { _ = conn.Close(context.Background()) })
				conns = append(conns, conn)
			}
		}
		return err
	}
	expect.Error(t, fill(), "53300", "slots")
	revokeAtLast(t, b, creds[0])
	expect.Error(t, <-running[0], terminated)

	// An issuer that restarts finds no slot, but Vault has kept its own.
	expect.OK(t, b.Close())
	expect.Error(t, fill(), "53300", "slots")
	b = open(t, s.Config(t))
	revokeAtLast(t, b, creds[1])
	expect.Error(t, <-running[1], terminated)
	expect.OK(t, conns[0].Ping(t.Context()))
	for _, cred := range creds[2:] {
		revokeAtLast(t, b, cred)
	}
	s.wantGone(t, creds[:]...)
}

func (s stack) guardLife(t *testing.T) {
	const guards = "vault_jit_guard_%"
	var skipped atomic.Int64
	b, err := s.Config(t).Open(t.Context(), backendtest.Env(t, func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }))
	expect.OK(t, err)
	cred := issue(t, b, vaulttest.Role)

	// It is renewed long before it lapses.
	s.Vault.Call(t, "PUT", "database/roles/jit-guard", map[string]any{"default_ttl": "9h"})
	for skip, want := range []bool{false, true} {
		skipped.Store(int64(skip) * int64(time.Hour))
		vault.RenewGuard(t.Context(), b)
		if renewed := ask[bool](t, s, "SELECT rolvaliduntil > now() + interval '8 h' FROM pg_roles WHERE rolname LIKE $1", guards); renewed != want {
			t.Errorf("after %d hours, renewed is %v", skip, renewed)
		}
	}
	skipped.Store(0)

	// Its login can end no connection but a lease's.
	login := s.Vault.Call(t, "GET", "database/creds/jit-guard", nil)["data"].(map[string]any)
	const end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '%s'"
	try := func(sql string) error {
		return s.Try(t.Context(), login["username"].(string), login["password"].(string), sql)
	}
	running := s.startQuery(t, cred)
	expect.Error(t, try(fmt.Sprintf(end, "vault_jit_database")), "42501")
	expect.OK(t, try(fmt.Sprintf(end, cred.Name)))
	expect.Error(t, <-running, terminated)

	// It is replaced if Vault ends it, and then ends connections even while Vault is sealed.
	s.Vault.Call(t, "PUT", "sys/leases/revoke-prefix/database/creds/jit-guard", map[string]any{"sync": true})
	wantCaveat(t, mustRevoke(t, b, issue(t, b, vaulttest.Role).Handle, backends.Verified), "")
	running = s.startQuery(t, cred)
	s.Vault.Seal()
	testenv.Eventually(t, "the query's end", func() error {
		_, err := revoke(t, b, cred.Handle)
		if expect.Error(t, err, "sealed"); len(running) == 0 {
			return errors.New("it runs")
		}
		return nil
	})
	expect.Error(t, <-running, terminated)
	s.Vault.Unseal()
	revokeAtLast(t, b, cred)

	during := s.logins(t, guards)
	expect.OK(t, b.Close())
	if after := s.logins(t, guards); during != 1 || after != 0 {
		t.Errorf("%d guards while the backend was open, and %d after", during, after)
	}
}

func (s stack) restrictsPublic(t *testing.T) {
	s.Postgres.Exec(t, vaulttest.Database, "CREATE ROLE app LOGIN PASSWORD 'app'")
	config := s.Config(t)
	config.RestrictPublic = true
	actions := catalogue(t, "role: "+vaulttest.Role+", tables: [orders], statement_timeout: 2s")
	s.setUp(t, config, actions)
	b := open(t, config)
	wantFindings(t, b, actions)
	cred := issue(t, b, vaulttest.Role)
	for _, sql := range []string{"SELECT pg_advisory_lock(1)", "CREATE TEMP TABLE t ()", "SELECT lo_create(0)"} {
		expect.Error(t, s.try(cred, sql), "42501")
		expect.OK(t, s.Try(t.Context(), "app", "app", sql))
	}
	expect.Error(t, s.try(cred, "SELECT pg_sleep(60)"), "57014")
	_, err := s.connect(t, cred, "SET statement_timeout = 0").Exec(t.Context(), "SELECT pg_sleep(2.1)")
	expect.OK(t, err)
}
