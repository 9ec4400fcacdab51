package vault_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

func TestOutages(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}

	t.Run("PostgreSQL is down, long past the lease's end", func(t *testing.T) {
		cred := issue(t, open(t, s.Config(t)), vaulttest.Role)
		later, err := s.Config(t).Open(t.Context(), backendtest.Env(t, func() time.Time { return time.Now().Add(2 * time.Hour) }))
		expect.OK(t, err)
		defer later.Close()
		s.Postgres.Stop()
		_, err = revoke(t, later, cred.Handle)
		expect.Error(t, err, "database cannot be reached")
		if strings.Contains(fmt.Sprintf("%+v %#v", err, err), "vault_jit") {
			t.Errorf("the error quotes Vault's reply: %v", err)
		}
		_, err = later.Issue(t.Context(), subject(t, vaulttest.Role).Request(t))
		expect.Error(t, err, "database cannot be reached")
		s.Postgres.Start()
		expect.OK(t, s.try(cred, readOrders))
		mustRevoke(t, later, cred.Handle, backends.Verified)
	})

	t.Run("Vault is sealed", func(t *testing.T) {
		cred := issue(t, open(t, s.Config(t)), vaulttest.Role)
		s.Vault.Seal()
		b := open(t, s.Config(t))
		_, err := b.Issue(t.Context(), subject(t, vaulttest.Role).Request(t))
		expect.Error(t, err, "sealed")
		_, err = revoke(t, b, cred.Handle)
		expect.Error(t, err, "sealed")
		s.Vault.Unseal()
		mustRevoke(t, b, cred.Handle, backends.Verified)
		expect.OK(t, s.try(issue(t, b, vaulttest.Role), readOrders))
	})
}

// proxy returns the address of a proxy before Vault. It gives Vault's reply to a
// request whose path has the phrase to fault instead, and counts them.
func (s stack) proxy(t *testing.T, phrase string, fault http.HandlerFunc) (string, *atomic.Int32) {
	target, err := url.Parse(s.Vault.Addr)
	expect.OK(t, err)
	forward, count := httputil.NewSingleHostReverseProxy(target), new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, phrase) {
			forward.ServeHTTP(w, r)
			return
		}
		count.Add(1)
		forward.ServeHTTP(httptest.NewRecorder(), r)
		fault(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, count
}

// failedIssue returns the lease of an Issue that must fail, and the last handle that it recorded.
func failedIssue(t *testing.T, b backends.Backend, role string) (lease string, handle []byte) {
	t.Helper()
	req := subject(t, role).Request(t)
	req.ExpiresAt = time.Now().Add(time.Minute)
	req.Record = func(_ context.Context, h []byte) error {
		handle = h
		return nil
	}
	if _, err := b.Issue(t.Context(), req); err == nil || strings.Contains(err.Error(), "planted") {
		t.Fatalf("Issue gave %v", err)
	}
	return req.Lease, handle
}

func TestLostReplies(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	s.addStockRole(t)
	faults := map[string]http.HandlerFunc{
		"dropped": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"502":     func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "planted", http.StatusBadGateway) },
		"garbled": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"planted`) },
	}
	for name, fault := range faults {
		t.Run("with a token role "+name, func(t *testing.T) {
			config := s.Config(t)
			address, reads := s.proxy(t, "/v1/database/creds/"+vaulttest.Role, fault)
			config.Address = address
			b := open(t, config)
			lease, handle := failedIssue(t, b, vaulttest.Role)
			if reads.Load() != 1 || s.logins(t, "jit-"+lease) != 1 {
				t.Fatalf("%d reads were sent", reads.Load())
			}
			mustRevoke(t, b, handle, backends.Accepted)
			s.awaitDrop(t, "jit-"+lease)
			mustRevoke(t, b, handle, backends.Accepted)
		})
		t.Run("without "+name, func(t *testing.T) {
			config := s.configWith(t, mayRead+mayRevoke, map[string]any{})
			config.Address, _ = s.proxy(t, "/v1/database/creds/stock", fault)
			before := s.logins(t, "v-%")
			failedIssue(t, open(t, config), "stock")
			if made := s.logins(t, "v-%") - before; made != 1 {
				t.Errorf("%d logins were made", made)
			}
		})
	}

	t.Run("the reply that sets the TTL", func(t *testing.T) {
		config := s.Config(t)
		config.Address, _ = s.proxy(t, "/sys/leases/renew/", faults["502"])
		b := open(t, config)
		lease, handle := failedIssue(t, b, vaulttest.Role)
		made := s.logins(t, "jit-"+lease)
		wantCaveat(t, mustRevoke(t, b, handle, backends.Accepted), "")
		if left := s.logins(t, "jit-"+lease); made != 1 || left != 0 {
			t.Errorf("%d logins were made, and %d left", made, left)
		}
	})

	t.Run("nothing is minted unless it is recorded", func(t *testing.T) {
		req := subject(t, vaulttest.Role).Request(t)
		req.Record = func(context.Context, []byte) error { return errors.New("disk full") }
		_, err := open(t, s.Config(t)).Issue(t.Context(), req)
		expect.Error(t, err, "disk full")
		if s.logins(t, "jit-"+req.Lease) != 0 {
			t.Error("a login was made")
		}
	})
}

func TestExistingRole(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	s.addStockRole(t)

	t.Run("rights to read and revoke are enough", func(t *testing.T) {
		config := s.configWith(t, page.Example(t, "capabilities"), map[string]any{"no_default_policy": true})
		config.Database = nil
		s.conformance(t, config, "stock")
		b := open(t, config)
		cred := issue(t, b, "stock")
		s.wantEnd(t, cred, time.Now().Add(time.Hour)) // It may not shorten the lease, and says so.
		if strings.Contains(string(cred.Handle), cred.Fields["password"].Reveal()) {
			t.Error("a password was kept with nowhere to try it")
		}
		mustRevoke(t, b, cred.Handle, backends.Accepted)
	})

	t.Run("the default policy lets the TTL be set", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{}))
		s.wantEnd(t, issue(t, b, "stock"), time.Now().Add(5*time.Minute))
	})

	t.Run("no promise outlasts the token", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{"ttl": "2m", "renewable": false}))
		end := time.Now().Add(2 * time.Minute)
		cred := issue(t, b, "stock")
		s.wantEnd(t, cred, end)
		if cred.ValidUntil.After(end.Add(time.Second)) { // Vault counts in whole seconds.
			t.Errorf("valid until %v, with a token that ends by %v", cred.ValidUntil, end)
		}
	})

	t.Run("Vault ends a lease while the issuer is away", func(t *testing.T) {
		b := open(t, s.Config(t))
		req := subject(t, vaulttest.Role).Request(t)
		req.ExpiresAt = time.Now().Add(time.Second)
		cred, err := b.Issue(t.Context(), req)
		expect.OK(t, err)
		expect.OK(t, b.Close())
		s.awaitDrop(t, cred.Name)
	})

	t.Run("no mint without the right to revoke", func(t *testing.T) {
		bodyOnly := `path "sys/leases/revoke" { capabilities = ["update"] }`
		before := s.logins(t, "v-%")
		_, err := open(t, s.configWith(t, mayRead+bodyOnly, map[string]any{})).Issue(t.Context(), subject(t, "stock").Request(t))
		expect.Error(t, err, "sys/leases/revoke/database/creds/stock/*")
		if s.logins(t, "v-%") != before {
			t.Error("a login was made")
		}
	})

	t.Run("a 403 is not a revocation", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{}))
		cred := issue(t, b, "stock")
		s.setPolicy(t, mayRead)
		_, err := revoke(t, b, cred.Handle)
		expect.Error(t, err, "may not revoke")
		_, err = b.Issue(t.Context(), subject(t, "stock").Request(t))
		expect.Error(t, err, "may not revoke")
		s.setPolicy(t, mayRevoke)
		mustRevoke(t, b, cred.Handle, backends.Verified)
	})

	t.Run("a drop that fails is not a revocation", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{}))
		cred := issue(t, b, "stock")
		expect.OK(t, s.try(cred, "SELECT lo_create(0)"))
		_, err := revoke(t, b, cred.Handle)
		expect.Error(t, err, "owns objects")
		expect.OK(t, s.try(cred, "SELECT 1"))
	})

	t.Run("nor is a yes that leaves the login working", func(t *testing.T) {
		b := open(t, s.configWith(t, mayRead+mayRevoke, map[string]any{}))
		cred := issue(t, b, "stock")
		s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{"revocation_statements": "SELECT 1"})
		_, err := revoke(t, b, cred.Handle)
		expect.Error(t, err, "still works")

		// An expired password ends no connection, so it does not settle the matter.
		s.Postgres.Exec(t, vaulttest.Database, `ALTER ROLE "`+cred.Name+`" VALID UNTIL '2000-01-01'`)
		_, err = revoke(t, b, cred.Handle)
		expect.Error(t, err, "still works")
		s.Postgres.Exec(t, vaulttest.Database, `DROP OWNED BY "`+cred.Name+`"; DROP ROLE "`+cred.Name+`"`)
		mustRevoke(t, b, cred.Handle, backends.Verified)
	})

	t.Run("errors name the fix", func(t *testing.T) {
		s.Vault.Call(t, "PUT", "database/roles/unlisted", map[string]any{"db_name": "stock", "creation_statements": "SELECT 1"})
		config := s.configWith(t, mayRead+mayRevoke, map[string]any{})
		for role, phrase := range map[string]string{"absent": "no database role absent", "unlisted": "allowed_roles"} {
			_, err := open(t, config).Issue(t.Context(), subject(t, role).Request(t))
			if expect.Error(t, err, phrase); !errors.As(err, new(*backends.RefusedError)) {
				t.Errorf("role %s is worth a retry: %v", role, err)
			}
		}
		config.TokenRole = "required"
		_, err := open(t, config).Issue(t.Context(), subject(t, "stock").Request(t))
		expect.Error(t, err, "token role required")
		_, err = revoke(t, open(t, config), []byte("{}"))
		expect.Error(t, err, "not made by a vault backend")
	})
}
