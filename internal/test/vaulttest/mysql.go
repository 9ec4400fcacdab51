package vaulttest

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// MySQLEngines are the engines that StartMySQL takes.
var MySQLEngines = []string{"mariadb", "mysql"}

// MySQLStack is a Vault that mints logins for a MySQL or a MariaDB. It has the tables and the Role that Stack has.
type MySQLStack struct {
	MySQL *testenv.MySQL
	Vault *testenv.Vault
	// TokenFile and BackendYAML are as in Stack.
	TokenFile, BackendYAML string
}

// StartMySQL starts both servers and prepares them.
func StartMySQL(t testing.TB, engine string) *MySQLStack {
	t.Helper()
	return StartMySQLOn(t, testenv.StartMySQL(t, engine), testenv.StartVault(t))
}

// StartMySQLOn prepares new servers of the caller's choosing.
func StartMySQLOn(t testing.TB, m *testenv.MySQL, v *testenv.Vault) *MySQLStack {
	t.Helper()
	s := &MySQLStack{MySQL: m, Vault: v, TokenFile: filepath.Join(t.TempDir(), "vault-token")}
	host, port, err := net.SplitHostPort(m.Addr)
	expect.OK(t, err)
	s.BackendYAML = fmt.Sprintf("{name: db, type: vault, engine: %s, address: %q, token_file: %q, database: {host: %s, port: %s, name: %s}}",
		m.Engine, v.Addr, s.TokenFile, host, port, Database)
	m.Exec(t, `CREATE DATABASE shop;
		CREATE TABLE shop.orders (id int PRIMARY KEY, item text NOT NULL);
		INSERT INTO shop.orders VALUES (1, 'kettle'), (2, 'teapot'), (3, 'cups');
		CREATE TABLE shop.salaries (name text, amount int)`)
	steps, err := s.Config(t).Setup([]backends.Action{Action(t, "role: "+Role+", tables: [orders]")})
	expect.OK(t, err)
	s.Apply(t, steps)
	return s
}

// Config returns the settings that BackendYAML spells.
func (s *MySQLStack) Config(t testing.TB) *vault.Config {
	t.Helper()
	config := new(vault.Config)
	expect.OK(t, yaml.Unmarshal([]byte(s.BackendYAML), config))
	return config
}

// Apply runs setup's steps unchanged, as their titles say to, with a new password and any further variables.
func (s *MySQLStack) Apply(t testing.TB, steps []backends.Step, env ...string) {
	t.Helper()
	env = append(env, "JIT_VAULT_PASSWORD="+rand.Text())
	for _, step := range steps {
		if out, err := s.Run(step, env...); err != nil {
			t.Fatalf("%s: %v\n%s", step.Name, err, out)
		}
	}
}

// Run runs one step with only the given variables beside the admins' logins, and returns what it printed.
func (s *MySQLStack) Run(step backends.Step, env ...string) (string, error) {
	args := []string{"-c", step.Text, step.Name}
	if strings.HasSuffix(step.Name, "database.sh") {
		host, port, _ := net.SplitHostPort(s.MySQL.Addr) // StartMySQLOn has split it.
		args = append(args, "--no-defaults", "-h", host, "-P", port, "-u", "admin")
	}
	path := strings.Join([]string{filepath.Dir(s.MySQL.Client), filepath.Dir(s.Vault.Binary), os.Getenv("PATH")}, string(os.PathListSeparator))
	cmd := exec.Command("sh", args...) //nolint:gosec // Running the printed script is the point.
	cmd.Env = slices.Concat(s.Vault.Env(), s.MySQL.ClientEnv, env, []string{"PATH=" + path, "MYSQL_PWD=" + s.MySQL.Password})
	out, err := cmd.CombinedOutput()
	return string(out), err
}
