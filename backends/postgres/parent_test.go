package postgres

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func rowsFollowTheirParent(t *testing.T, server *testenv.Postgres) {
	write := []string{"select", "insert", "update", "delete"}
	own := &rowRule{Column: "customer", Equals: "{customer}"}
	notes := tableRule{Name: "notes", Privileges: write, Rows: &rowRule{Column: "order_id", Parent: "orders"}}
	files := tableRule{Schema: "Docs", Name: "files", Rows: &rowRule{Column: "note", Parent: "public.notes"}}
	action := newAction(t, textArgs("customer"), tableRule{Name: "orders", Columns: []string{"id"}, Rows: own}, notes, files)
	oneOrder := newAction(t, nil, tableRule{Name: "notes", Rows: &rowRule{Column: "order_id", Equals: "3"}})
	s := newSite(t, server, shop+`CREATE TABLE notes (text varchar(20) PRIMARY KEY, order_id smallint REFERENCES orders);
		CREATE INDEX ON notes (order_id);
		INSERT INTO notes VALUES ('chipped', 1), ('late', 2), ('lovely', 3), ('stray', NULL);
		CREATE SCHEMA "Docs"; CREATE TABLE "Docs".files (name text, note text REFERENCES notes);
		INSERT INTO "Docs".files VALUES ('chip.png', 'chipped'), ('cups.png', 'lovely')`, action, oneOrder)
	b := open(t, s.config)
	_, app := s.newUser(t, "app")
	one, two := connect(t, issue(t, b, action, customer("1"))), connect(t, issue(t, b, action, customer("2")))
	const readAll = `SELECT text::text FROM notes UNION SELECT name FROM "Docs".files ORDER BY 1`
	want := func(got []string, want ...string) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("saw %q, want %q", got, want)
		}
	}
	want(column(t, one, readAll), "chip.png", "chipped", "late")
	want(column(t, two, readAll), "cups.png", "lovely")
	want(column(t, connect(t, issue(t, b, oneOrder, nil)), "SELECT text FROM notes"), "lovely")
	want(column(t, app, "SELECT count(*)::text FROM notes"), "4")

	expect.Error(t, run(one, "INSERT INTO notes VALUES ('mine now', 3)"), "row-level security")
	expect.Error(t, run(one, "UPDATE notes SET order_id = 3"), "row-level security")
	expect.OK(t, run(one, "INSERT INTO notes VALUES ('fine', 2); DELETE FROM notes WHERE text IN ('late', 'lovely', 'stray')"))
	expect.OK(t, run(one, "CREATE TEMP TABLE orders AS SELECT 3 AS id; CREATE TEMP TABLE pg_class (); SET enable_seqscan = off"))
	want(column(t, one, readAll), "chip.png", "chipped", "fine")
	want(column(t, two, readAll), "cups.png", "lovely")
	if plan := strings.Join(column(t, one, "EXPLAIN SELECT * FROM notes"), "\n"); !strings.Contains(plan, "Index Cond: (order_id = ANY") {
		t.Errorf("the limit cannot use an index:\n%s", plan)
	}

	// Nothing of ours depends on the parent's key.
	s.asOwner(t, "ALTER TABLE orders ALTER id TYPE bigint; UPDATE orders SET customer = 2 WHERE id = 2; INSERT INTO orders VALUES (5000000000, 1, 'urn')")
	want(column(t, one, readAll), "chip.png", "chipped")
	s.asOwner(t, "ALTER TABLE orders DISABLE ROW LEVEL SECURITY")
	want(column(t, one, readAll))
	s.asOwner(t, "ALTER TABLE orders ENABLE ROW LEVEL SECURITY")

	_, err := tryIssue(t, b, newAction(t, textArgs("customer"), tableRule{Name: "orders", Columns: []string{"item"}, Rows: own}, notes), customer("1"))
	wantRefusal(t, err, "grant select on that column too")
	s.asOwner(t, "ALTER TABLE notes DROP CONSTRAINT notes_order_id_fkey, ADD FOREIGN KEY (order_id) REFERENCES orders NOT VALID")
	_, err = tryIssue(t, b, action, customer("1"))
	wantRefusal(t, err, "no validated foreign key")
}

func connectionsStartWithSettings(t *testing.T, server *testenv.Postgres) {
	const tenant = `it's "a\b"; $$`
	action := withSession(t, newAction(t, textArgs("tenant"), tableRule{Schema: "My Shop", Name: "orders", Rows: &rowRule{Column: "tenant", Equals: "{tenant}"}}),
		loginGrant{Connections: 1, StatementTimeout: 30 * time.Second, SearchPath: []string{"{tenant}", "My Shop"}, Settings: map[string]string{"app.user": "{tenant}"}})
	s := newBareSite(t, server, `CREATE SCHEMA "My Shop"; CREATE TABLE "My Shop".orders (id serial, tenant text, item text);
		INSERT INTO "My Shop".orders (tenant, item) VALUES ($q$`+tenant+` $q$, 'near miss'), (rtrim($q$`+tenant+` $q$), 'kettle'), ('other', 'cups');
		ALTER TABLE "My Shop".orders ENABLE ROW LEVEL SECURITY;
		CREATE POLICY tenants ON "My Shop".orders USING (tenant = current_setting('app.user'))`)
	_, advice, _ := strings.Cut(s.setup(t, action), "until a superuser runs: ")
	s.asOwner(t, "ALTER ROLE jit_"+s.database+" PASSWORD '"+testPassword+"'")
	b, args := open(t, s.config), binding.Args{"tenant": tenant}
	_, err := tryIssue(t, b, action, args)
	wantRefusal(t, err, "may not set app.user")
	s.Exec(t, s.database, strings.Split(advice, "\n")[0])

	cred := issue(t, b, action, args)
	conn := connect(t, cred)
	wantItems(t, conn, "kettle")
	if got := column(t, conn, "SHOW statement_timeout"); got[0] != "30s" {
		t.Errorf("the timeout is %s", got)
	}
	expect.Error(t, try(cred, "SELECT 1"), "too many connections")
	expect.OK(t, run(conn, `SET app."user" = 'other'`))
	wantItems(t, conn, "")

	hasty := issue(t, b, withSession(t, action, loginGrant{StatementTimeout: 50 * time.Millisecond}), args)
	expect.Error(t, try(hasty, "SELECT pg_sleep(60)"), "statement timeout")
}
