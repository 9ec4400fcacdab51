package postgres

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	enableRowSecurity = "ALTER TABLE orders ENABLE ROW LEVEL SECURITY;"
	addTenantPolicy   = "CREATE POLICY tenants ON orders USING (customer = 2);"
)

func laterPolicyHolds(t *testing.T, server *testenv.Postgres) {
	s := newSite(t, server, shop+"CREATE INDEX ON orders USING gin (to_tsvector('simple', item))", ownOrders(t))
	name, app := s.newUser(t, "app")
	owner, waiting, repeatable := s.connectAs(t, s.owner), s.connectAs(t, name), s.connectAs(t, name)
	wantItems(t, app, "kettle teapot cups") // This leaves a prepared statement, with a plan.

	expect.OK(t, run(app, "SET enable_seqscan = off"))
	plan := strings.Join(column(t, app, "EXPLAIN WITH o AS (TABLE orders) SELECT FROM o WHERE to_tsvector('simple', item) @@ 'cups'"), "\n")
	if !strings.Contains(plan, "Index Cond") || strings.Contains(plan, "InitPlan") {
		t.Errorf("our policies are left in the application's plan:\n%s", plan)
	}
	expect.OK(t, run(repeatable, "BEGIN ISOLATION LEVEL SERIALIZABLE"))
	wantItems(t, repeatable, "kettle teapot cups")
	expect.OK(t, run(repeatable, "COMMIT"))

	// One query waits for the migration, and one transaction has a snapshot from its middle. Both plan after it.
	expect.OK(t, run(owner, enableRowSecurity))
	expect.OK(t, run(repeatable, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"))
	expect.OK(t, run(owner, "BEGIN;"+addTenantPolicy))
	seen := make(chan struct{})
	go func() {
		defer close(seen)
		wantItems(t, waiting, "cups")
	}()
	await(t, s, "SELECT count(*) > 0 FROM pg_locks WHERE relation = 'orders'::regclass AND NOT granted")
	expect.OK(t, run(owner, "COMMIT"))
	<-seen
	wantItems(t, repeatable, "kettle teapot cups") // As they were its to see at its snapshot.
	expect.OK(t, run(repeatable, "COMMIT"))
	for _, conn := range []*pgx.Conn{app, waiting, repeatable} {
		wantItems(t, conn, "cups")
	}
	expect.Error(t, run(app, "INSERT INTO orders (customer, item) VALUES (1, 'jug')"), "row-level security")

	for policy, want := range map[string]string{
		"FOR DELETE USING (true)": "", "TO " + s.owner + " USING (true)": "", "AS RESTRICTIVE USING (true)": "", "USING (customer = 1)": "kettle teapot",
	} {
		s.asOwner(t, "DROP POLICY tenants ON orders; CREATE POLICY tenants ON orders "+policy)
		wantItems(t, app, want)
	}
	s.asOwner(t, "DROP POLICY tenants ON orders; ALTER TABLE orders FORCE ROW LEVEL SECURITY")
	wantItems(t, app, "")
	s.asOwner(t, "ALTER TABLE orders NO FORCE ROW LEVEL SECURITY;"+addTenantPolicy)
	if out := s.setup(t, ownOrders(t)); out != "" {
		t.Fatal(out)
	}
	s.asOwner(t, "DROP POLICY tenants ON orders")
	wantItems(t, app, "")
}

func TestOurPoliciesWorkInAParallelQuery(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgresVersion(t, 18), shop+`CREATE FUNCTION total() RETURNS bigint LANGUAGE plpgsql STABLE PARALLEL SAFE
		AS 'BEGIN RETURN (SELECT count(*) FROM orders); END'`, ownOrders(t))
	_, app := s.newUser(t, "app")
	for _, level := range []string{"READ COMMITTED", "REPEATABLE READ"} {
		expect.OK(t, run(app, "BEGIN ISOLATION LEVEL "+level+"; SET LOCAL debug_parallel_query = on"))
		if got := column(t, app, "SELECT (total() + count(*))::text FROM orders"); got[0] != "6" {
			t.Errorf("%s gave %s", level, got)
		}
		expect.OK(t, run(app, "COMMIT"))
	}
}

// dump returns the schema as pg_dump sees it, the server's roles, and the database's access list.
func (s *site) dump(t *testing.T) string {
	t.Helper()
	out, err := s.pgDump("postgres", s.Password, "--schema-only")
	expect.OK(t, err)
	// An access list that was changed and changed back is spelled out, which pg_dump overlooks.
	return regexp.MustCompile(`(?m)^\\(un)?restrict .*`).ReplaceAllString(out, "") + ask[string](t, s, `SELECT concat(
		(SELECT string_agg(rolname, ' ' ORDER BY rolname) FROM pg_roles),
		(SELECT string_agg(a::text, ' ' ORDER BY a::text) FROM pg_database, aclexplode(coalesce(datacl, acldefault('d', datdba))) a WHERE datname = current_database()))`)
}

func (s *site) pgDump(user, password string, flags ...string) (string, error) {
	cmd := exec.Command(filepath.Join(filepath.Dir(s.Psql), "pg_dump"), append(flags, "postgres://"+user+"@"+s.Addr+"/"+s.database)...) //nolint:gosec // The test's own server.
	cmd.Env = []string{"PGPASSWORD=" + password}
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, out)
	}
	return string(out), err
}

func (s *site) remove(t *testing.T, user string) string {
	t.Helper()
	steps, err := s.config.Remove(nil)
	expect.OK(t, err)
	return complaints(s.psql(t, user, steps[0].Text))
}

func removeUndoesSetup(t *testing.T, server *testenv.Postgres) {
	stock := newAction(t, nil, tableRule{Schema: "eu", Name: "Stock", Rows: &rowRule{Column: "shop", Equals: "1"}}, tableRule{Name: "items"})
	s := newBareSite(t, server, shop+`CREATE VIEW items AS SELECT item FROM orders; CREATE SCHEMA eu; CREATE TABLE eu."Stock" (shop int);
		ALTER TABLE eu."Stock" ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON eu."Stock" USING (shop < 5)`)
	s.asOwner(t, "REVOKE CONNECT ON DATABASE "+s.database+" FROM PUBLIC")
	before := s.dump(t)
	s.prepare(t, "jit_"+s.database, ownOrders(t), stock)
	first := *s
	s.prepare(t, "other_"+s.database, ownOrders(t))

	b := open(t, first.config)
	cred, lapsed := issue(t, b, ownOrders(t), customer("1")), issue(t, b, stock, nil)
	expect.OK(t, try(lapsed, "SELECT lo_create(0)"))
	if out := first.remove(t, s.owner); !strings.Contains(out, "is still in use") {
		t.Errorf("removing under a live lease gave %q", out)
	}
	expect.OK(t, try(cred, readOrders))
	expect.OK(t, revoke(t, b, cred))
	expect.OK(t, b.Close())
	s.Exec(t, s.database, "ALTER ROLE "+lapsed.Name+" VALID UNTIL '2020-01-01'")
	await(t, s, "SELECT count(*) = 0 FROM pg_stat_activity WHERE usename LIKE 'jit_' || current_database() || '%'")
	s.asOwner(t, `CREATE POLICY no_agents ON eu."Stock" AS RESTRICTIVE USING (shop > 0 AND NOT jit_`+s.database+".is_login())")
	if out := first.remove(t, s.owner); !strings.Contains(out, "setup did not make them: policy no_agents") {
		t.Errorf("removing what the application uses gave %q", out)
	}
	s.asOwner(t, `DROP POLICY no_agents ON eu."Stock"`)
	if out := first.remove(t, s.owner); out != "" {
		t.Fatal(out)
	}

	other := open(t, s.config)
	cred = issue(t, other, ownOrders(t), customer("2"))
	wantItems(t, connect(t, cred), "cups")
	expect.OK(t, revoke(t, other, cred))
	expect.OK(t, other.Close())
	s.config.RestrictPublic = true
	if out := s.psql(t, "postgres", s.script(t, withSession(t, ownOrders(t), loginGrant{Settings: map[string]string{"app.shop": "1"}}))); strings.Contains(out, "ERROR") {
		t.Fatal(out)
	}
	await(t, s, "SELECT count(*) = 0 FROM pg_stat_activity WHERE usename = 'other_' || current_database()")
	if out := s.remove(t, s.owner); !strings.Contains(out, "run this as one") {
		t.Errorf("undoing a superuser's setup as the owner gave %q", out)
	}
	if out := s.remove(t, "postgres") + s.remove(t, "postgres"); out != "" {
		t.Fatal(out)
	}
	if diff := cmp.Diff(before, s.dump(t)); diff != "" {
		t.Errorf("the database differs (-before +after):\n%s", diff)
	}
}

func TestSetupIsACarefulMigration(t *testing.T) { onOldestAndNewest(t, carefulMigration) }

func carefulMigration(t *testing.T, server *testenv.Postgres) {
	pay := newAction(t, nil, tableRule{Name: "salaries", Rows: &rowRule{Column: "name", Equals: "x"}})
	s := newBareSite(t, server, shop)
	name, app := s.newUser(t, "app")
	script, reader := s.script(t, ownOrders(t), pay), s.connectAs(t, name)
	// Each change to a catalog's row gives it a new xmin.
	versions := func() string {
		return ask[string](t, s, `SELECT string_agg(xmin::text, ' ' ORDER BY xmin::text) FROM (SELECT xmin FROM pg_class UNION SELECT xmin FROM pg_policy UNION SELECT xmin FROM pg_proc
			UNION SELECT xmin FROM pg_namespace UNION SELECT xmin FROM pg_authid UNION SELECT xmin FROM pg_auth_members UNION SELECT xmin FROM pg_database) AS catalogs`)
	}

	before := versions()
	preview := s.psql(t, s.owner, script, "-c", "SET jit_issuer.preview = on")
	for _, phrase := range []string{"lock public.orders against all use", "grant the table to later: " + name + ".", "COPY FROM", "pg_dump", "ALTER COLUMN customer TYPE", "nothing was changed"} {
		if !strings.Contains(preview, phrase) {
			t.Errorf("the preview does not say %q:\n%s", phrase, preview)
		}
	}
	if versions() != before {
		t.Error("the preview changed the database")
	}

	// While one long read holds salaries, the application could not get at either table if setup waited in line.
	expect.OK(t, run(reader, "BEGIN; TABLE salaries"))
	if out := s.psql(t, s.owner, script, "-c", "BEGIN"); !strings.Contains(out, "outside a transaction") || versions() != before {
		t.Errorf("inside a transaction, setup gave:\n%s", out)
	}
	applied := make(chan string)
	go func() { applied <- complaints(s.psql(t, s.owner, script)) }()
	await(t, s, "SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = $1 AND wait_event = 'PgSleep'", s.owner)
	expect.OK(t, run(app, "SET statement_timeout = '20s'; TABLE orders; TABLE salaries"))
	// A concurrent index build waits for every older snapshot, so setup must not keep one.
	expect.OK(t, run(s.connectAs(t, s.owner), "CREATE INDEX CONCURRENTLY ON orders (item)"))
	expect.OK(t, run(reader, "COMMIT"))
	if out := <-applied; out != "" {
		t.Fatal(out)
	}

	before = versions()
	expect.OK(t, run(reader, "BEGIN; LOCK orders, salaries"))
	if out := s.psql(t, s.owner, script); !strings.Contains(out, "nothing differs") {
		t.Errorf("a second run gave:\n%s", out)
	}
	expect.OK(t, run(reader, "ROLLBACK"))
	if versions() != before {
		t.Error("a second run changed the database")
	}

	// What the preview warns of is so, and its ways out work.
	copyRow := func() error {
		_, err := app.CopyFrom(t.Context(), pgx.Identifier{"orders"}, []string{"customer", "item"}, pgx.CopyFromRows([][]any{{3, "jug"}}))
		return err
	}
	expect.Error(t, copyRow(), "row-level security")
	_, err := s.pgDump(name, testPassword, "--table=orders")
	expect.Error(t, err, "row-level security")
	if out, err := s.pgDump(name, testPassword, "--table=orders", "--enable-row-security"); err != nil || !strings.Contains(out, "kettle") || !strings.Contains(out, "cups") {
		t.Errorf("the dump lacks rows: %v", err)
	}
	s.Exec(t, s.database, "ALTER ROLE "+name+" BYPASSRLS; ALTER ROLE jit_"+s.database+" PASSWORD '"+testPassword+"'")
	app = s.connectAs(t, name)
	expect.OK(t, copyRow())
	_, err = s.pgDump(name, testPassword, "--table=orders")
	expect.OK(t, err)

	b, owner := open(t, s.config), s.connectAs(t, s.owner)
	live := connect(t, issue(t, b, ownOrders(t), customer("1")))
	const widen = "ALTER TABLE orders ALTER customer TYPE bigint"
	expect.Error(t, run(owner, widen), "used in a policy")
	expect.OK(t, run(owner, regexp.MustCompile(`ALTER POLICY \w+ ON public.orders .*`).FindString(preview)+widen))
	wantItems(t, live, "")
	_, err = tryIssue(t, b, ownOrders(t), customer("1"))
	wantRefusal(t, err, "does not limit")
	if out := complaints(s.psql(t, s.owner, script, "--single-transaction")); out != "" {
		t.Fatal(out)
	}
	wantItems(t, live, "kettle teapot")
}

// A grant changes the table's row in pg_class, as a migration does, and PostgreSQL fails the second of the two.
func TestAMintDoesNotFailAMigration(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t), shop, allOrders(t))
	b, owner, stall := open(t, s.config), s.connectAs(t, s.owner), s.connectAs(t, s.owner)
	account := string(s.config.account)
	s.asOwner(t, `CREATE TABLE gate (); CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET lock_timeout = 0 AS 'BEGIN LOCK public.gate; RETURN NEW; END';
		CREATE TRIGGER stall BEFORE INSERT ON `+account+`.logins FOR EACH ROW EXECUTE FUNCTION stall()`)
	expect.OK(t, run(stall, "BEGIN; LOCK gate"))
	minted := make(chan error)
	go func() {
		_, err := tryIssue(t, b, allOrders(t), nil)
		minted <- err
	}()
	await(t, s, "SELECT count(*) = 1 FROM pg_locks WHERE NOT granted")
	migrated := start(owner, "ALTER TABLE orders ADD note text")
	await(t, s, "SELECT count(*) = 2 FROM pg_locks WHERE NOT granted")
	expect.OK(t, run(stall, "COMMIT"))
	expect.OK(t, <-minted)
	expect.OK(t, <-migrated)
}

func TestADatabaseOfTheFirstRelease(t *testing.T) { onOldestAndNewest(t, firstRelease) }

func firstRelease(t *testing.T, server *testenv.Postgres) {
	s, dir := newBareSite(t, server, shop+`CREATE TABLE notes (customer int); CREATE POLICY dormant ON notes USING (false);
		CREATE TABLE retired (customer int)`), t.TempDir()
	expect.OK(t, os.WriteFile(filepath.Join(dir, "issuer.yaml"), fmt.Appendf(nil, `{url: "http://127.0.0.1:1", policy: policy.cedar,
		providers: [{name: people, for: principal, issuer: "https://idp.example.com", audience: a}, {name: fleet, for: agent, issuer: "https://idp.example.com", audience: b}],
		backends: [{name: db, type: postgres, url: %q, password_file: password}],
		actions: [{name: orders.use, backend: db, args: [{name: table, type: enum, values: [orders, salaries, notes, retired]}], grant: {tables: [{name: "{table}"}]}},
			{name: own.use, backend: db, args: [{name: table, type: enum, values: [orders, notes, retired]}],
			grant: {tables: [{name: "{table}", privileges: [select, insert, update, delete], rows: {column: customer, equals: "1"}}]}}]}`, s.config.URL), 0o600))
	expect.OK(t, os.WriteFile(filepath.Join(dir, "policy.cedar"), nil, 0o600))
	released := exec.Command(testenv.BuildCommit(t, "f4fca44"), "setup", "postgres", "--config", filepath.Join(dir, "issuer.yaml"), "--out", dir) //nolint:gosec // Built by the test.
	if out, err := released.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	script, err := os.ReadFile(filepath.Clean(filepath.Join(dir, "database.sql")))
	expect.OK(t, err)
	if out := s.psql(t, s.owner, string(script)+"ALTER ROLE jit_"+s.database+" PASSWORD '"+testPassword+"'"); out != "" {
		t.Fatal(out)
	}

	b := open(t, s.config)
	_, app := s.newUser(t, "app")
	first := issue(t, b, ownOrders(t), customer("1"))
	live, ended := connect(t, issue(t, b, ownOrders(t), customer("2"))), connect(t, first)
	wantItems(t, ended, "kettle teapot")
	expect.OK(t, revoke(t, b, first))
	expect.Error(t, run(ended, readOrders), adminShutdown)
	dangers := func() (found []string) {
		for _, f := range b.Check(t.Context(), []backends.Action{ownOrders(t)}) {
			if f.Fatal || strings.Contains(f.Message, "jit_issuer_as_before") {
				found = append(found, fmt.Sprint(regexp.MustCompile(`public\.\w+`).FindString(f.Message), " ", f.Fatal))
			}
		}
		slices.Sort(found)
		return found
	}
	if got := dangers(); !slices.Equal(got, []string{"public.notes true", "public.orders false", "public.retired false"}) {
		t.Errorf("check found %q", got)
	}
	s.asOwner(t, enableRowSecurity+addTenantPolicy)
	wantItems(t, app, "kettle teapot cups")
	if got := dangers(); !slices.Contains(got, "public.orders true") {
		t.Errorf("check found %q", got)
	}

	if out := s.setup(t, ownOrders(t)); !strings.Contains(out, "notes has policies that may never have been in force") {
		t.Errorf("setup gave %q", out)
	}
	s.asOwner(t, "DROP POLICY dormant ON notes; INSERT INTO retired VALUES (7)")
	if out := s.setup(t, ownOrders(t)); out != "" {
		t.Fatal(out)
	}
	wantItems(t, app, "cups")
	wantItems(t, live, "cups")
	expect.OK(t, run(app, "SELECT 1 / count(*) FROM retired"))
	s.asOwner(t, "ALTER POLICY tenants ON orders USING (true)")
	if got := dangers(); got != nil {
		t.Errorf("check still found %q", got)
	}
}
