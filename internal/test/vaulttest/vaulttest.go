// Package vaulttest gives a test a real database and Vault, prepared by the
// very steps that the vault backend prints for operators.
package vaulttest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	// Role is the Vault role whose logins may read the table orders, which has three
	// rows. They may not read the table salaries.
	Role = "orders-read"
	// Database is the name of the database that holds both tables.
	Database = "shop"
)

// Stack is a Vault that mints logins for a PostgreSQL.
type Stack struct {
	Postgres *testenv.Postgres
	Vault    *testenv.Vault
	// TokenFile holds a token with only the policy that setup prints.
	TokenFile string
	// BackendYAML is an item for a config's backends, named db: "{name: db, type: vault, …}".
	BackendYAML string
}

// Start starts both servers and prepares them.
func Start(t testing.TB) *Stack {
	t.Helper()
	return StartOn(t, testenv.StartPostgres(t), testenv.StartVault(t))
}

// StartOn prepares new servers of the caller's choosing.
func StartOn(t testing.TB, p *testenv.Postgres, v *testenv.Vault) *Stack {
	t.Helper()
	s := &Stack{Postgres: p, Vault: v, TokenFile: filepath.Join(t.TempDir(), "vault-token")}
	addr := netip.MustParseAddrPort(p.Addr)
	s.BackendYAML = fmt.Sprintf("{name: db, type: vault, address: %q, token_file: %q, database: {host: %s, port: %d, name: %s}}",
		v.Addr, s.TokenFile, addr.Addr(), addr.Port(), Database)
	p.Exec(t, "postgres", "CREATE DATABASE "+Database)
	p.Exec(t, Database, `
		CREATE TABLE orders (id int PRIMARY KEY, item text NOT NULL);
		INSERT INTO orders VALUES (1, 'kettle'), (2, 'teapot'), (3, 'cups');
		CREATE TABLE salaries (name text, amount int)`)
	steps, err := s.Config(t).Setup([]backends.Action{Action(t, "role: "+Role+", tables: [orders]")})
	expect.OK(t, err)
	s.Apply(t, steps)
	return s
}

// Config returns the settings that BackendYAML spells.
func (s *Stack) Config(t testing.TB) *vault.Config {
	t.Helper()
	config := new(vault.Config)
	expect.OK(t, yaml.Unmarshal([]byte(s.BackendYAML), config))
	return config
}

// Action returns a compiled action named orders.read, with the default TTLs. Its
// grant is written as between braces in the config file: "role: r, tables: [orders]".
func Action(t testing.TB, grant string, args ...binding.Arg) backends.Action {
	t.Helper()
	action := backends.Action{Action: binding.Action{Name: "orders.read", Backend: "db", Args: args}, Grant: new(vault.Config).NewGrant()}
	expect.OK(t, action.Validate())
	expect.OK(t, yaml.Unmarshal([]byte("{"+grant+"}"), action.Grant))
	_, err := action.Grant.Compile(&action.Action)
	expect.OK(t, err)
	return action
}

// Apply runs setup's steps unchanged, as their titles say to, with a new password and any further variables.
func (s *Stack) Apply(t testing.TB, steps []backends.Step, env ...string) {
	t.Helper()
	env = append(env, "JIT_VAULT_PASSWORD="+rand.Text())
	for _, step := range steps {
		if out, err := s.Run(step, env...); err != nil {
			t.Fatalf("%s: %v\n%s", step.Name, err, out)
		}
	}
}

// Run runs one step with only the given variables beside the admins' logins, and returns what it printed.
func (s *Stack) Run(step backends.Step, env ...string) (string, error) {
	cmd := exec.Command("sh", "-c", step.Text) //nolint:gosec // Running the printed script is the point.
	if strings.HasSuffix(step.Name, ".sql") {
		cmd = exec.Command(s.Postgres.Psql, "-X", "postgres://postgres@"+s.Postgres.Addr+"/"+Database) //nolint:gosec // The test's own server.
		cmd.Stdin = strings.NewReader(step.Text)
	}
	cmd.Env = slices.Concat(s.Vault.Env(), env, []string{"PGPASSWORD=" + s.Postgres.Password})
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// Connect logs in to the database. The caller closes the connection.
func (s *Stack) Connect(ctx context.Context, username, password string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, s.Postgres.URLFor(username, password, Database))
}

// Try logs in, runs sql and logs out. It returns nil if the database allowed all of it.
func (s *Stack) Try(ctx context.Context, username, password, sql string) error {
	conn, err := s.Connect(ctx, username, password)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}
