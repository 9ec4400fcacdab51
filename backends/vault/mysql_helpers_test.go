package vault_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

type mysqlStack struct{ *vaulttest.MySQLStack }

func (s mysqlStack) pool(t testing.TB, cred backends.Credential) *sql.DB {
	return s.MySQL.Open(t, cred.Name, cred.Fields["password"].Reveal(), vaulttest.Database)
}

// try logs in, runs the statements and logs out.
func (s mysqlStack) try(t testing.TB, cred backends.Credential, statements string) error {
	db := s.pool(t, cred)
	defer db.Close()
	_, err := db.Exec(statements)
	return err
}

// connect opens a connection, which is never replaced, and runs the statements on it.
func (s mysqlStack) connect(t testing.TB, cred backends.Credential, statements string) *sql.Conn {
	t.Helper()
	return hold(t, s.pool(t, cred), statements)
}

func hold(t testing.TB, db *sql.DB, statements string) *sql.Conn {
	t.Helper()
	conn, err := db.Conn(t.Context())
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	expect.OK(t, run(conn, statements))
	return conn
}

func run(conn *sql.Conn, statements string) error {
	_, err := conn.ExecContext(context.Background(), statements)
	return err
}

// longQuery fails when it is stopped, whereas a SLEEP by itself would return.
const longQuery = "SELECT * FROM orders WHERE SLEEP(30)"

// startQuery returns once a long query runs. The channel gives its outcome.
func (s mysqlStack) startQuery(t testing.TB, cred backends.Credential) <-chan error {
	t.Helper()
	conn, outcome := s.connect(t, cred, readOrders), make(chan error, 1)
	go func() { outcome <- run(conn, longQuery) }()
	testenv.Eventually(t, "the query to start", func() error {
		if s.count(t, "information_schema.processlist WHERE user = ? AND state = 'User sleep'", cred.Name) == 0 {
			return errors.New("not running")
		}
		return nil
	})
	return outcome
}

// count counts rows as the admin.
func (s mysqlStack) count(t testing.TB, from string, args ...any) (n int) {
	t.Helper()
	expect.OK(t, s.MySQL.Admin.QueryRow("SELECT COUNT(*) FROM "+from, args...).Scan(&n))
	return n
}

func (s mysqlStack) accounts(t testing.TB, pattern string) int {
	t.Helper()
	return s.count(t, "mysql.user WHERE User LIKE ?", pattern)
}

func (s mysqlStack) setUp(t *testing.T, config *vault.Config, grants ...string) {
	t.Helper()
	steps, err := config.Setup(catalogue(t, grants...))
	expect.OK(t, err)
	s.Apply(t, steps[:2])
}

// addStockRole makes the role "stock" as Vault's tutorials do: on an admin's connection, with no revocation statements.
func (s mysqlStack) addStockRole(t testing.TB) {
	s.Vault.Call(t, "PUT", "database/config/stock", map[string]any{
		"plugin_name": "mysql-database-plugin", "allowed_roles": "stock", "username": "admin", "password": s.MySQL.Password,
		"connection_url": "{{username}}:{{password}}@tcp(" + s.MySQL.Addr + ")/",
	})
	s.Vault.Call(t, "PUT", "database/roles/stock", map[string]any{
		"db_name": "stock", "default_ttl": "1h", "revocation_statements": "",
		"creation_statements": `CREATE USER '{{name}}'@'%' IDENTIFIED BY '{{password}}'; GRANT SELECT, DELETE ON shop.* TO '{{name}}'@'%'`,
	})
}

func (s mysqlStack) configWith(t testing.TB, policy string) *vault.Config {
	config := s.Config(t)
	config.TokenFile = tokenWith(t, s.Vault, policy, map[string]any{})
	return config
}
