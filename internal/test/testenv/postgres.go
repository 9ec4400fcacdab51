package testenv

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

var postgresPackages = map[int]string{
	15: "postgresql=15.18",
	16: "postgresql=16.14",
	17: "postgresql=17.10",
	18: "postgresql=18.6",
}

// Postgres is a PostgreSQL server that takes password logins on loopback.
type Postgres struct {
	// Addr is its host and port.
	Addr string
	// Password belongs to the superuser, postgres.
	Password string
	// Psql is the path of psql.
	Psql string

	t        testing.TB
	bin, dir string
	settings []string
	process  *Process
}

// StartPostgres starts the PostgreSQL on PATH, or else version 18. Each setting
// is name=value; a benchmark passes "fsync=on".
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	server, err := filepath.EvalSymlinks(Tool(t, "postgres", postgresPackages[18]))
	expect.OK(t, err)
	return startPostgres(t, filepath.Dir(server), settings)
}

// StartPostgresVersion starts one major version, from 15 to 18.
func StartPostgresVersion(t testing.TB, major int, settings ...string) *Postgres {
	t.Helper()
	if postgresPackages[major] == "" {
		t.Fatalf("PostgreSQL %d is not pinned; ask for 15 to 18", major)
	}
	return startPostgres(t, Conda(t, postgresPackages[major]), settings)
}

func startPostgres(t testing.TB, bin string, settings []string) *Postgres {
	t.Helper()
	p := &Postgres{Psql: filepath.Join(bin, "psql"), t: t, bin: bin, dir: serverDir(t, "postgres"), settings: settings}
	if _, err := os.Stat(p.Psql); err != nil {
		p.Psql = Tool(t, "psql", postgresPackages[18])
	}
	template := p.template()
	password, err := os.ReadFile(filepath.Clean(filepath.Join(template, "password")))
	expect.OK(t, err)
	if out, err := command("cp", "-Rp", filepath.Join(template, "data"), p.dir).CombinedOutput(); err != nil {
		t.Fatalf("copying %s: %v\n%s", template, err, out)
	}
	p.Addr, p.Password = FreeAddr(t), string(password)
	p.Start()
	return p
}

// template returns a folder with the data of a new server, and its password. Copying that costs a fifth of an initdb.
func (p *Postgres) template() string {
	p.t.Helper()
	args := []string{
		"-D", "data", "-U", "postgres", "--pwfile", "password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync",
	}
	server, err := os.Stat(filepath.Join(p.bin, "postgres"))
	expect.OK(p.t, err)
	digest := sha256.Sum256(fmt.Appendln(nil, p.bin, server.ModTime().Unix(), os.Geteuid(), args))
	return install(p.t, fmt.Sprintf("initdb-%x", digest[:4]), func(dir string) *exec.Cmd {
		password := filepath.Join(dir, "password")
		expect.OK(p.t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(password, []byte(rand.Text()), 0o600)))
		giveToServer(p.t, dir, password)
		initdb := p.command("initdb", args...)
		initdb.Dir = dir
		return initdb
	})
}

func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	cmd := command(filepath.Join(p.bin, program), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, asServerUser()
	return cmd
}

// Start brings a stopped server back, with the same data and port.
func (p *Postgres) Start() {
	p.t.Helper()
	host, port, err := net.SplitHostPort(p.Addr)
	expect.OK(p.t, err)
	args := []string{"-D", "data", "-h", host, "-p", port}
	for _, s := range append([]string{"unix_socket_directories=", "fsync=off", "max_connections=200", "shared_buffers=32MB"}, p.settings...) {
		args = append(args, "-c", s)
	}
	p.process = Start(p.t, p.command("postgres", args...), syscall.SIGINT)
	Eventually(p.t, "PostgreSQL", func() error { return p.exec("postgres", "SELECT 1") })
}

// Stop ends every connection and shuts the server down.
func (p *Postgres) Stop() { p.process.Stop(syscall.SIGINT) }

// URL returns the superuser's connection URL for a database.
func (p *Postgres) URL(database string) string { return p.URLFor("postgres", p.Password, database) }

// URLFor returns another user's connection URL.
func (p *Postgres) URLFor(user, password, database string) string {
	u := url.URL{Scheme: "postgres", User: url.UserPassword(user, password), Host: p.Addr, Path: "/" + database, RawQuery: "sslmode=disable"}
	return u.String()
}

// NewDatabase makes an empty database and returns its name.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "db_" + strings.ToLower(rand.Text()[:12])
	p.Exec(t, "postgres", "CREATE DATABASE "+name)
	return name
}

// Exec runs one or more statements in a database as the superuser.
func (p *Postgres) Exec(t testing.TB, database, sql string) {
	t.Helper()
	expect.OK(t, p.exec(database, sql))
}

func (p *Postgres) exec(database, sql string) error {
	ctx := context.Background() // A test's own context has ended by the time of its cleanup.
	conn, err := pgconn.Connect(ctx, p.URL(database))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, sql).Close()
}
