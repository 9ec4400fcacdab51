package testenv

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// MySQL is a MySQL or MariaDB server that takes password logins on loopback.
type MySQL struct {
	// Engine is mysql or mariadb, which is also the name of its client.
	Engine string
	// Addr is its host and port.
	Addr string
	// Password belongs to the account admin, which has every right.
	Password string
	// Client is the path of the engine's client, which runs with the variables in ClientEnv and reads files under
	// Installation.
	Client, Installation string
	ClientEnv            []string
	// Admin is a pool of the admin's connections. A query may hold several statements.
	Admin *sql.DB
}

// StartMySQL starts a pinned MySQL if engine is mysql, and Debian's MariaDB if it is mariadb. Each option is one of
// the server's, such as --max-connections=20.
func StartMySQL(t testing.TB, engine string, options ...string) *MySQL {
	t.Helper()
	// The path of a socket is too short for t.TempDir.
	dir, err := os.MkdirTemp("", engine)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, os.RemoveAll(dir)) })
	m := &MySQL{Engine: engine, Addr: FreeAddr(t), Password: rand.Text()}
	host, port, err := net.SplitHostPort(m.Addr)
	expect.OK(t, err)
	me, err := user.Current()
	expect.OK(t, err)
	initFile := filepath.Join(dir, "init.sql")
	expect.OK(t, os.WriteFile(initFile, fmt.Appendf(nil,
		"CREATE USER admin IDENTIFIED BY '%s';\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n", m.Password), 0o600))
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--skip-name-resolve", "--innodb-buffer-pool-size=32M"}
	serve := append([]string{
		"--user=" + me.Username, "--bind-address=" + host, "--port=" + port, "--socket=" + filepath.Join(dir, "socket"), "--init-file=" + initFile,
	}, options...)

	var initialize, server *exec.Cmd
	if engine == "mariadb" {
		root := Debian(t, "mariadb-server-core", "mariadb-client-core")
		m.Client, m.Installation, m.ClientEnv = filepath.Join(root, "usr/bin/mariadb"), root, []string{debianLibraries(root)}
		common = append(common, "--basedir="+filepath.Join(root, "usr"), "--innodb-log-file-size=8M")
		initialize = DebianCommand(root, "usr/bin/mariadb-install-db", append(common, "--skip-test-db")...)
		server = DebianCommand(root, "usr/sbin/mariadbd", append(common, serve...)...)
	} else {
		bin := Conda(t, "mysql-server=9.6.0", "mysql-client=9.6.0")
		m.Client, m.Installation = filepath.Join(bin, "mysql"), filepath.Dir(bin)
		common = append(common, "--innodb-redo-log-capacity=8M", "--innodb-doublewrite=OFF")
		initialize = command(filepath.Join(bin, "mysqld"), append(common, "--initialize-insecure", "--user="+me.Username)...)
		server = command(filepath.Join(bin, "mysqld"), append(append(common, serve...), "--mysqlx=OFF")...)
	}
	if out, err := initialize.CombinedOutput(); err != nil {
		t.Fatalf("initializing %s: %v\n%s", engine, err, out)
	}
	Start(t, server, syscall.SIGKILL)
	m.Admin = m.Open(t, "admin", m.Password, "")
	Eventually(t, engine, m.Admin.Ping)
	return m
}

// Open returns a pool of a user's connections, which closes with the test. The database may be empty.
func (m *MySQL) Open(t testing.TB, user, password, database string) *sql.DB {
	t.Helper()
	config := mysql.NewConfig()
	config.User, config.Passwd, config.Net, config.Addr, config.DBName = user, password, "tcp", m.Addr, database
	config.MultiStatements, config.InterpolateParams, config.Logger = true, true, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	expect.OK(t, err)
	db := sql.OpenDB(connector)
	t.Cleanup(func() { _ = db.Close() }) // The server may have ended its connections.
	return db
}

// Exec runs one or more statements as the admin.
func (m *MySQL) Exec(t testing.TB, statements string) {
	t.Helper()
	_, err := m.Admin.ExecContext(context.Background(), statements) // A test's own context has ended by its cleanup.
	expect.OK(t, err)
}
