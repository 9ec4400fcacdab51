package vault_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// defaultStatements revokes with Vault's own statements, which drop a login and leave its connections.
func (s stack) defaultStatements(t *testing.T) {
	s.addStockRole(t)
	s.Postgres.Exec(t, vaulttest.Database, "CREATE ROLE readers; GRANT SELECT ON orders TO readers")
	s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{
		"creation_statements": `CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}' IN ROLE readers`,
	})
	b, prepared := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{})), open(t, s.Config(t))
	cred, idle, sibling := issue(t, b, "stock"), issue(t, b, "stock"), issue(t, b, "stock")
	conn := s.connect(t, cred, "SET ROLE readers; SET application_name = 'jit-issuer'")
	siblingConn := s.connect(t, sibling, "SET ROLE readers")

	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "A connection of login "+cred.Name)
	_, err := conn.Exec(t.Context(), readOrders)
	expect.OK(t, err)

	// That connection casts no doubt on other logins, unless their handles are of a release that kept no oid.
	wantCaveat(t, mustRevoke(t, b, idle.Handle, backends.Verified), "")
	wantCaveat(t, mustRevoke(t, prepared, issue(t, prepared, vaulttest.Role).Handle, backends.Verified), "")
	wantCaveat(t, mustRevoke(t, b, withoutOID(t, cred.Handle), backends.Verified), "perhaps "+cred.Name)

	s.Postgres.Exec(t, vaulttest.Database, "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usesysid IS NOT NULL AND usename IS NULL")
	wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
	wantCaveat(t, mustRevoke(t, b, withoutOID(t, cred.Handle), backends.Verified), "")
	expect.OK(t, siblingConn.Ping(t.Context()))

	// This client is past its password, and not yet in pg_stat_activity.
	late, outcome := issue(t, b, "stock"), make(chan error, 1)
	go func() {
		conn, err := pgx.Connect(t.Context(), s.Postgres.URLFor(late.Name, late.Fields["password"].Reveal(), vaulttest.Database)+"&post_auth_delay=60")
		if err == nil {
			err = errors.Join(conn.Ping(t.Context()), conn.Close(t.Context()))
		}
		outcome <- err
	}()
	const starting = "FROM pg_locks WHERE classid = 'pg_database'::regclass"
	testenv.Eventually(t, "the login to be held", func() error {
		if ask[int](t, s, "SELECT count(*) "+starting) == 0 {
			return errors.New("not yet")
		}
		return nil
	})
	s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{"revocation_statements": `ALTER ROLE "{{name}}" NOLOGIN`})
	wantCaveat(t, mustRevoke(t, b, late.Handle, backends.Verified), "still starting")
	s.Postgres.Exec(t, vaulttest.Database, "SELECT pg_terminate_backend(pid) "+starting)
	expect.Error(t, <-outcome, terminated)
}

func withoutOID(t *testing.T, handle []byte) []byte {
	var members map[string]any
	expect.OK(t, json.Unmarshal(handle, &members))
	delete(members, "oid")
	old, err := json.Marshal(members)
	expect.OK(t, err)
	return old
}

func TestCaveats(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	s.addStockRole(t)

	t.Run("without a database", func(t *testing.T) {
		config := s.Config(t)
		config.Database = nil
		b := open(t, config)
		wantCaveat(t, mustRevoke(t, b, issue(t, b, vaulttest.Role).Handle, backends.Accepted), "with database set")
	})

	t.Run("when Vault will not mint an inspector", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{}))
		cred := issue(t, b, "stock")
		s.setPolicy(t, mayRevoke)
		wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "could not look")
	})

	t.Run("a passing fault is retried instead", func(t *testing.T) {
		// The first loses the guard's login, and the second an inspector's.
		for role, config := range map[string]*vault.Config{vaulttest.Role: s.Config(t), "stock": s.configWith(t, mayRead+mayRevoke, map[string]any{})} {
			b := open(t, config)
			cred := issue(t, b, role)
			lost := map[string]string{vaulttest.Role: "jit-guard", "stock": "stock"}[role]
			config.Address, _ = s.proxy(t, "/v1/database/creds/"+lost, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
			_, err := revoke(t, open(t, config), cred.Handle)
			expect.Error(t, err, "broke before a reply")
			wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "")
		}
		s.Vault.Call(t, "PUT", "sys/leases/revoke-prefix/database/creds/stock", map[string]any{"sync": true})
	})

	t.Run("many revocations at once each get their own answer", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{}))
		var creds [12]backends.Credential
		for i := range creds {
			creds[i] = issue(t, b, "stock")
			if i%2 == 0 {
				s.connect(t, creds[i], readOrders)
			}
		}
		var revocations sync.WaitGroup
		for i, cred := range creds {
			revocations.Go(func() {
				var caveat string
				_, err := b.Revoke(t.Context(), backends.Revocation{Handle: cred.Handle, Caveat: func(sentence string) { caveat = sentence }})
				if err != nil || (caveat != "") != (i%2 == 0) {
					t.Errorf("login %d: %v, with the caveat %q", i, err, caveat)
				}
			})
		}
		revocations.Wait()
		if left := s.logins(t, "v-%"); left != 0 {
			t.Errorf("%d logins are left", left)
		}
	})

	t.Run("a changed password does not pass for a dead login", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{}))
		cred := issue(t, b, "stock")
		expect.OK(t, s.try(cred, "ALTER ROLE CURRENT_USER PASSWORD 'mine'"))
		s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{"revocation_statements": "SELECT 1"})
		wantCaveat(t, mustRevoke(t, b, cred.Handle, backends.Verified), "can still log in")
		expect.OK(t, s.Try(t.Context(), cred.Name, "mine", readOrders))
	})
}
