package postgres

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	testPassword = "only-for-this-test"
	readOrders   = "SELECT id FROM orders"
	shop         = `
		CREATE TABLE orders (id serial PRIMARY KEY, customer int NOT NULL, item text NOT NULL, card text);
		CREATE INDEX ON orders (customer);
		INSERT INTO orders (customer, item) VALUES (1, 'kettle'), (1, 'teapot'), (2, 'cups');
		CREATE TABLE salaries (name text, amount int);`
)

// site is a database, owned and prepared by a role that is no superuser.
type site struct {
	*testenv.Postgres
	database, owner string
	config          *Config
}

// newSite makes a database with the tables, and prepares it for the actions.
func newSite(t testing.TB, server *testenv.Postgres, tables string, actions ...backends.Action) *site {
	t.Helper()
	s := newBareSite(t, server, tables)
	s.prepare(t, "jit_"+s.database, actions...)
	return s
}

// newBareSite makes a database with the tables, which setup has not touched.
func newBareSite(t testing.TB, server *testenv.Postgres, tables string) *site {
	t.Helper()
	s := &site{Postgres: server, database: server.NewDatabase(t)}
	s.owner = "owner_" + s.database
	s.Exec(t, "postgres", "CREATE ROLE "+s.owner+" LOGIN CREATEROLE PASSWORD '"+testPassword+"'; ALTER DATABASE "+s.database+" OWNER TO "+s.owner)
	s.asOwner(t, tables)
	s.config = configFor(t, "postgres://jit_"+s.database+"@"+s.Addr+"/"+s.database)
	return s
}

func configFor(t testing.TB, url string) *Config {
	file := filepath.Join(t.TempDir(), "password")
	expect.OK(t, os.WriteFile(file, []byte("\ufeff"+testPassword+"\r\n"), 0o600))
	return &Config{URL: url, PasswordFile: setting.File(file)}
}

func (s *site) prepare(t testing.TB, account string, actions ...backends.Action) {
	t.Helper()
	s.config = configFor(t, "postgres://"+account+"@"+s.Addr+"/"+s.database)
	if out := s.setup(t, actions...); out != "" {
		t.Fatal(out)
	}
	s.asOwner(t, "ALTER ROLE "+account+" PASSWORD '"+testPassword+"'")
}

// setup runs the printed script as the owner, and returns its complaints.
func (s *site) setup(t testing.TB, actions ...backends.Action) string {
	t.Helper()
	return complaints(s.psql(t, s.owner, s.script(t, actions...)))
}

func (s *site) script(t testing.TB, actions ...backends.Action) string {
	t.Helper()
	steps, err := s.config.Setup(actions)
	expect.OK(t, err)
	return steps[0].Text
}

// psql runs a script, and returns all that psql printed.
func (s *site) psql(t testing.TB, user, script string, flags ...string) string {
	t.Helper()
	password := testPassword
	if user == "postgres" {
		password = s.Password
	}
	cmd := exec.Command(s.Psql, append(flags, "-Xq", "-f-", "postgres://"+user+"@"+s.Addr+"/"+s.database)...) //nolint:gosec // The test's own server.
	cmd.Env, cmd.Stdin = []string{"PGPASSWORD=" + password, "PGCLIENTENCODING=UTF8"}, strings.NewReader(script)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("psql: %v\n%s", err, out)
	}
	return string(out)
}

func complaints(output string) string {
	if at := regexp.MustCompile(`(ERROR|WARNING|FATAL):`).FindStringIndex(output); at != nil {
		return output[at[0]:]
	}
	return ""
}

func (s *site) asOwner(t testing.TB, sql string) {
	t.Helper()
	s.Exec(t, s.database, "SET ROLE "+s.owner+"; "+sql)
}

func open(t testing.TB, config *Config) *backend {
	t.Helper()
	b, err := config.Open(t.Context(), backendtest.Env(t, time.Now))
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, b.Close()) })
	return b.(*backend)
}

func compile(args []binding.Arg, tables ...tableRule) (backends.Action, []string, error) {
	action := backends.Action{Action: binding.Action{Name: "orders.use", Backend: "db", Args: args}, Grant: &loginGrant{Tables: tables}}
	for i := range args {
		if err := args[i].Validate(); err != nil {
			return action, nil, err
		}
	}
	used, err := action.Grant.Compile(&action.Action)
	return action, used, err
}

func newAction(t testing.TB, args []binding.Arg, tables ...tableRule) backends.Action {
	t.Helper()
	action, _, err := compile(args, tables...)
	expect.OK(t, err)
	return action
}

// withSession compiles an action again, with what its logins' connections start with.
func withSession(t testing.TB, action backends.Action, session loginGrant) backends.Action {
	t.Helper()
	session.Tables = action.Grant.(*loginGrant).Tables
	action.Grant = &session
	_, err := session.Compile(&action.Action)
	expect.OK(t, err)
	return action
}

func textArgs(names ...string) (args []binding.Arg) {
	for _, name := range names {
		args = append(args, binding.Arg{Name: name, Type: binding.String})
	}
	return args
}

func allOrders(t testing.TB) backends.Action { return newAction(t, nil, tableRule{Name: "orders"}) }

// ownOrders may read and write the orders of one customer, but not their cards.
func ownOrders(t testing.TB) backends.Action {
	rows := &rowRule{Column: "customer", Equals: "{customer}"}
	return newAction(t, []binding.Arg{{Name: "customer", Type: binding.String, Example: "1"}},
		tableRule{Name: "orders", Columns: []string{"id", "customer", "item"}, Privileges: []string{"select", "insert", "update"}, Rows: rows},
		tableRule{Name: "orders", Privileges: []string{"delete"}, Rows: rows})
}

func subject(action backends.Action, args binding.Args) backendtest.Subject {
	return backendtest.Subject{Call: binding.Call{Type: action.Name, Args: args}, Grant: action.Grant}
}

func issue(t testing.TB, b *backend, action backends.Action, args binding.Args) backends.Credential {
	t.Helper()
	_, cred := subject(action, args).Issue(t, b)
	return cred
}

func tryIssue(t testing.TB, b *backend, action backends.Action, args binding.Args) (backends.Credential, error) {
	return b.Issue(t.Context(), subject(action, args).Request(t))
}

func revoke(t testing.TB, b backends.Backend, cred backends.Credential) error {
	_, err := b.Revoke(t.Context(), backends.Revocation{Handle: cred.Handle})
	return err
}

// dial connects with nothing but what the credential says.
func dial(cred backends.Credential) (*pgx.Conn, error) {
	at := cred.Connection
	return pgx.Connect(context.Background(), "host="+at["host"]+" port="+at["port"]+" dbname="+at["database"]+" sslmode="+at["sslmode"]+
		" user="+cred.Fields["username"].Reveal()+" password="+cred.Fields["password"].Reveal())
}

func connect(t testing.TB, cred backends.Credential) *pgx.Conn {
	t.Helper()
	conn, err := dial(cred)
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// newUser makes a role of the application's that has all rights on the tables of public, and connects as it.
func (s *site) newUser(t testing.TB, prefix string) (name string, conn *pgx.Conn) {
	t.Helper()
	name = prefix + "_" + s.database
	s.asOwner(t, "CREATE ROLE "+name+" LOGIN PASSWORD '"+testPassword+"'; GRANT ALL ON ALL TABLES IN SCHEMA public TO "+name+"; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO "+name)
	return name, s.connectAs(t, name)
}

func (s *site) connectAs(t testing.TB, user string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), s.URLFor(user, testPassword, s.database))
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// start runs sql in the background.
func start(conn *pgx.Conn, sql string) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- run(conn, sql) }()
	return outcome
}

// onOldestAndNewest runs a test on PostgreSQL 15 and 18.
func onOldestAndNewest(t *testing.T, test func(*testing.T, *testenv.Postgres), settings ...string) {
	t.Parallel()
	for _, major := range []int{15, 18} {
		t.Run(fmt.Sprint(major), func(t *testing.T) {
			t.Parallel()
			test(t, testenv.StartPostgresVersion(t, major, settings...))
		})
	}
}

func run(conn *pgx.Conn, sql string) error {
	_, err := conn.Exec(context.Background(), sql)
	return err
}

func try(cred backends.Credential, sql string) error {
	conn, err := dial(cred)
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
	return run(conn, sql)
}

func wantItems(t testing.TB, conn *pgx.Conn, want string) {
	t.Helper()
	var got string
	expect.OK(t, conn.QueryRow(t.Context(), "SELECT coalesce(string_agg(item, ' ' ORDER BY id), '') FROM orders").Scan(&got))
	if got != want {
		t.Errorf("saw orders %q, want %q", got, want)
	}
}

// ask returns one value, as the superuser sees it.
func ask[T any](t testing.TB, s *site, sql string, args ...any) (value T) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), s.URL(s.database))
	expect.OK(t, err)
	defer conn.Close(t.Context())
	expect.OK(t, conn.QueryRow(t.Context(), sql, args...).Scan(&value))
	return value
}

// wantRoles counts the logins and groups of the site's account.
func (s *site) wantRoles(t testing.TB, logins, groups int) {
	t.Helper()
	got := ask[[]int](t, s, `SELECT ARRAY[count(*) FILTER (WHERE rolname ~ ($1 || '_\w{20}$')), count(*) FILTER (WHERE rolname ~ ($1 || '_may_'))] FROM pg_roles`, string(s.config.account))
	if got[0] != logins || got[1] != groups {
		t.Errorf("logins and groups are %v, want %d and %d", got, logins, groups)
	}
}
