package vault_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const readOrders = "SELECT * FROM orders"

type stack struct{ *vaulttest.Stack }

func open(t testing.TB, config *vault.Config) backends.Backend {
	t.Helper()
	b, err := config.Open(t.Context(), backendtest.Env(t, time.Now))
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, b.Close()) })
	return b
}

func subject(t testing.TB, role string) backendtest.Subject {
	return backendtest.Subject{Call: binding.Call{Type: "orders.read"}, Grant: vaulttest.Action(t, "role: "+role).Grant}
}

func issue(t testing.TB, b backends.Backend, role string) backends.Credential {
	t.Helper()
	_, cred := subject(t, role).Issue(t, b)
	return cred
}

func revoke(t testing.TB, b backends.Backend, handle []byte) (backends.How, error) {
	return b.Revoke(t.Context(), backends.Revocation{Handle: handle})
}

// mustRevoke returns the caveat, if there is one.
func mustRevoke(t testing.TB, b backends.Backend, handle []byte, want backends.How) (caveat string) {
	t.Helper()
	how, err := b.Revoke(t.Context(), backends.Revocation{Handle: handle, Caveat: func(sentence string) { caveat = sentence }})
	if err != nil || how != want {
		t.Fatalf("Revoke gave %q, %v; want %q", how, err, want)
	}
	return caveat
}

// wantCaveat requires a caveat with the phrase, or none if the phrase is empty.
func wantCaveat(t testing.TB, caveat, phrase string) {
	t.Helper()
	if !strings.Contains(caveat, phrase) || phrase == "" && caveat != "" {
		t.Errorf("the caveat is %q, want %q", caveat, phrase)
	}
}

// wantFindings checks the actions, and requires one finding for each phrase, in order. A fatal one starts with FATAL.
func wantFindings(t testing.TB, b backends.Backend, actions []backends.Action, phrases ...string) {
	t.Helper()
	found := b.(backends.Checker).Check(t.Context(), actions)
	matches := func(finding backends.Finding, phrase string) bool {
		phrase, fatal := strings.CutPrefix(phrase, "FATAL ")
		return finding.Fatal == fatal && strings.Contains(finding.Message, phrase)
	}
	if !slices.EqualFunc(found, phrases, matches) {
		t.Errorf("found %+v, want %q", found, phrases)
	}
}

// catalogue returns an action for each grant.
func catalogue(t testing.TB, grants ...string) (actions []backends.Action) {
	for _, grant := range grants {
		actions = append(actions, vaulttest.Action(t, grant))
	}
	return actions
}

func (s stack) conformance(t *testing.T, config *vault.Config, role string) {
	suite := subject(t, role)
	suite.Open = func(t *testing.T) backends.Backend { return open(t, config) }
	suite.Use = func(cred backends.Credential) error { return s.try(cred, readOrders) }
	suite.Overreach = func(cred backends.Credential) error { return s.try(cred, "SELECT * FROM salaries") }
	// Only the role that setup prints names a login after its lease.
	if role == vaulttest.Role {
		suite.Exists = func(req backends.Request) bool { return s.logins(t, "%"+req.Lease) > 0 }
	}
	suite.Connect = func(t *testing.T, cred backends.Credential) func() error {
		conn := s.connect(t, cred, readOrders)
		return func() error { return conn.Ping(t.Context()) }
	}
	suite.Deliver = new(vault.Config).Deliver
	backendtest.Run(t, suite)
}

func (s stack) try(cred backends.Credential, sql string) error {
	return s.Try(context.Background(), cred.Fields["username"].Reveal(), cred.Fields["password"].Reveal(), sql)
}

// connect opens a connection and runs sql on it.
func (s stack) connect(t testing.TB, cred backends.Credential, sql string) *pgx.Conn {
	t.Helper()
	conn, err := s.Connect(t.Context(), cred.Name, cred.Fields["password"].Reveal())
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	_, err = conn.Exec(t.Context(), sql)
	expect.OK(t, err)
	return conn
}

// startQuery returns once a long query runs. The channel gives its outcome.
func (s stack) startQuery(t testing.TB, cred backends.Credential) <-chan error {
	t.Helper()
	conn, outcome := s.connect(t, cred, readOrders), make(chan error, 1)
	go func() {
		_, err := conn.Exec(t.Context(), "SELECT pg_sleep(60)")
		outcome <- err
	}()
	testenv.Eventually(t, "the query to start", func() error {
		if ask[int](t, s, "SELECT count(*) FROM pg_stat_activity WHERE usename = $1 AND wait_event = 'PgSleep'", cred.Name) == 0 {
			return errors.New("not running")
		}
		return nil
	})
	return outcome
}

// ask returns one value, as the superuser sees it.
func ask[T any](t testing.TB, s stack, sql string, args ...any) (value T) {
	t.Helper()
	conn, err := s.Connect(t.Context(), "postgres", s.Postgres.Password)
	expect.OK(t, err)
	defer conn.Close(t.Context())
	expect.OK(t, conn.QueryRow(t.Context(), sql, args...).Scan(&value))
	return value
}

func (s stack) logins(t testing.TB, pattern string) int {
	t.Helper()
	return ask[int](t, s, "SELECT count(*) FROM pg_roles WHERE rolname LIKE $1", pattern)
}

func (s stack) awaitDrop(t testing.TB, name string) {
	t.Helper()
	testenv.Eventually(t, "Vault to drop "+name, func() error {
		if s.logins(t, name) > 0 {
			return errors.New("it exists")
		}
		return nil
	})
}

// addStockRole makes the role "stock" as Vault's tutorials do: on a superuser's
// connection, with a TTL of an hour and no revocation statements.
func (s stack) addStockRole(t testing.TB) {
	s.Vault.Call(t, "PUT", "database/config/stock", map[string]any{
		"plugin_name": "postgresql-database-plugin", "allowed_roles": "stock", "username": "postgres", "password": s.Postgres.Password,
		"connection_url": "postgresql://{{username}}:{{password}}@" + s.Postgres.Addr + "/" + vaulttest.Database,
	})
	s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{
		"db_name": "stock", "default_ttl": "1h",
		"creation_statements": `CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'; GRANT SELECT ON orders TO "{{name}}"`,
	})
}

const (
	// mayRead leaves out the guard's role, which a deployment with roles of its own may lack.
	mayRead   = `path "database/creds/*" { capabilities = ["read"] }` + "\n" + `path "database/creds/jit-guard" { capabilities = ["deny"] }` + "\n"
	mayLook   = `path "database/roles/*" { capabilities = ["read"] }` + "\n"
	mayRevoke = `path "sys/leases/revoke/database/*" { capabilities = ["update"] }` + "\n"
)

func policyName(t testing.TB) string { return strings.ToLower(filepath.Base(t.Name())) }

func setPolicy(t testing.TB, v *testenv.Vault, policy string) {
	v.Call(t, "PUT", "sys/policies/acl/"+policyName(t), map[string]any{"policy": policy})
}

func (s stack) setPolicy(t testing.TB, policy string) { setPolicy(t, s.Vault, policy) }

// tokenWith returns the file of a token that has the policy, and is made with the options.
func tokenWith(t testing.TB, v *testenv.Vault, policy string, options map[string]any) setting.File {
	t.Helper()
	setPolicy(t, v, policy)
	options["policies"] = []string{policyName(t)}
	auth := v.Call(t, "POST", "auth/token/create", options)["auth"].(map[string]any)
	file := filepath.Join(t.TempDir(), "token")
	expect.OK(t, os.WriteFile(file, fmt.Append(nil, auth["client_token"]), 0o600))
	return setting.File(file)
}

func (s stack) configWith(t testing.TB, policy string, options map[string]any) *vault.Config {
	t.Helper()
	config := s.Config(t)
	config.TokenFile = tokenWith(t, s.Vault, policy, options)
	return config
}
