package postgres

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// wantFindings wants one finding for each phrase, in order. A phrase may have gaps, and a finding's text ends in
// fatal=true or fatal=false.
func wantFindings(t *testing.T, findings []backends.Finding, phrases ...string) {
	t.Helper()
	if len(findings) != len(phrases) {
		t.Fatalf("got %+v, want %q", findings, phrases)
	}
	for i, parts := range phrases {
		for phrase := range strings.SplitSeq(parts, " … ") {
			expect.Error(t, fmt.Errorf("%s fatal=%v", findings[i].Message, findings[i].Fatal), phrase) //nolint:gosec // The lengths are equal.
		}
	}
}

// checkGrant returns the findings about one action, without those about the server.
func checkGrant(t *testing.T, b *backend, action backends.Action) []backends.Finding {
	return slices.DeleteFunc(b.Check(t.Context(), []backends.Action{action}), func(f backends.Finding) bool { return f.Action == "" && !f.Fatal })
}

func TestCheckOfTheServer(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgres(t), shop, ownOrders(t))
	s.config.RestrictPublic, s.config.LeaseConnections = true, 50
	s.psql(t, "postgres", s.script(t, ownOrders(t))+"REVOKE CONNECT ON DATABASE postgres, template1 FROM PUBLIC")
	check := func(config *Config, action backends.Action, phrases ...string) {
		t.Helper()
		wantFindings(t, open(t, config).Check(t.Context(), []backends.Action{action}), phrases...)
	}
	check(s.config, ownOrders(t))
	s.wantRoles(t, 0, 11)
	check(s.config, newAction(t, nil, tableRule{Name: "salaries"}), "prints fatal=true")
	check(s.config, newAction(t, textArgs("table"), tableRule{Name: "{table}"}), "give argument table an example fatal=false")
	away := *s.config
	away.ToolAddress = testenv.FreeAddr(t)
	check(&away, ownOrders(t), "could not connect to "+away.ToolAddress)

	hba := ask[string](t, s, "SHOW hba_file")
	expect.OK(t, os.WriteFile(filepath.Clean(hba), []byte("host all all 127.0.0.1/32 trust\n"), 0o600))
	s.Stop()
	s.Start()
	s.asOwner(t, `GRANT SELECT ON salaries TO PUBLIC; GRANT CREATE ON SCHEMA public TO PUBLIC;
		CREATE FUNCTION pay() RETURNS int SECURITY DEFINER RETURN 1`)
	s.NewDatabase(t)
	check(s.config, ownOrders(t), "other databases", "schemas: public", "public.pay()", "PUBLIC: public.salaries", "wrong password … fatal=true")
	check(configFor(t, "postgres://"+s.owner+"@"+s.Addr+"/"+s.database), ownOrders(t), "is not prepared")
}

func TestCheckProvesAGrant(t *testing.T) { onOldestAndNewest(t, checkProvesAGrant) }

func checkProvesAGrant(t *testing.T, server *testenv.Postgres) {
	own, write := &rowRule{Column: "customer", Equals: "1"}, []string{"select", "insert", "update", "delete"}
	orders := tableRule{Name: "orders", Rows: own}
	writable := tableRule{Name: "orders", Privileges: write, Rows: own}
	const (
		tenantPolicy = enableRowSecurity + "CREATE POLICY tenants ON orders USING (customer = current_setting('app.tenant'%s)::int);"
		logging      = `CREATE TABLE log (at date); CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (now()); RETURN NULL; END';
			CREATE CONSTRAINT TRIGGER log AFTER %s ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION log();`
	)
	tenant := map[string]string{"app.tenant": "1"}
	for name, c := range map[string]struct {
		// before and after are what the owner does around setup.
		before, after string
		tables        []tableRule
		settings      map[string]string
		want          []string
	}{
		"every privilege": {tables: []tableRule{writable, {Name: "salaries", Privileges: append(write, "truncate")}}},
		"a shared sequence, and generated columns": {
			before: `CREATE SCHEMA ids; CREATE SEQUENCE ids.next; ALTER TABLE orders ADD ref int DEFAULT nextval('ids.next'),
				ADD twice int GENERATED ALWAYS AS (customer * 2) STORED, ADD n int GENERATED ALWAYS AS IDENTITY, ADD UNIQUE (item)`,
			tables: []tableRule{writable}},
		"a sequence that came after setup": {
			after:  "CREATE SEQUENCE next; ALTER TABLE orders ADD ref int DEFAULT nextval('next')",
			tables: []tableRule{writable}, want: []string{"permission denied for sequence next … fatal=true"}},
		"a plain view beside rows": {
			before: "CREATE VIEW inner_view AS TABLE orders; CREATE VIEW items WITH (security_invoker) AS TABLE inner_view",
			tables: []tableRule{orders, {Name: "items"}, {Name: "inner_view"}},
			want:   []string{"inner_view shows rows of public.orders … fatal=true", "items shows rows of public.orders … fatal=true"}},
		"a materialized view beside rows": {
			before: "CREATE MATERIALIZED VIEW items AS TABLE orders",
			tables: []tableRule{orders, {Name: "items"}}, want: []string{"items shows rows of public.orders … fatal=true"}},
		"a plain view over a table with policies": {
			before: enableRowSecurity + addTenantPolicy + "CREATE VIEW items AS TABLE orders",
			tables: []tableRule{{Name: "items"}}, want: []string{"shows every row that it selects from public.orders … fatal=false"}},
		"an invoker's view alone": {
			before: "CREATE VIEW items WITH (security_invoker = on) AS TABLE orders",
			tables: []tableRule{{Name: "items"}}, want: []string{"needs its tables in the grant … fatal=true"}},
		"an invoker's view with its table": {
			before: "CREATE VIEW items WITH (security_invoker = on) AS SELECT customer, item, item || 's' AS items FROM orders",
			tables: []tableRule{writable, {Name: "items", Privileges: write}}},
		"a partition beside rows": {
			before: "CREATE TABLE events (customer int) PARTITION BY HASH (customer); CREATE TABLE part PARTITION OF events FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO events VALUES (1)",
			tables: []tableRule{{Name: "events", Privileges: write, Rows: own}, {Name: "part"}}, want: []string{"part shows rows of public.events … fatal=true"}},
		"a policy whose setting is missing": {
			before: fmt.Sprintf(tenantPolicy, ""), tables: []tableRule{orders}, want: []string{"read the setting app.tenant … fatal=true"}},
		"a policy that lets its setting be missing": {
			before: fmt.Sprintf(tenantPolicy, ", true"), tables: []tableRule{orders}, want: []string{"read the setting app.tenant … fatal=true"}},
		"a policy with its setting": {before: fmt.Sprintf(tenantPolicy, ""), tables: []tableRule{writable}, settings: tenant},
		"a setting without rows": {
			before: enableRowSecurity + `CREATE FUNCTION tenant() RETURNS int STABLE RETURN current_setting('app.tenant')::int;
				CREATE POLICY tenants ON orders USING (customer = tenant())`,
			tables: []tableRule{{Name: "orders"}}, settings: tenant, want: []string{"a login can change with SET … fatal=true"}},
		"a policy that hides the example's rows": {
			before: enableRowSecurity + addTenantPolicy, tables: []tableRule{orders}, want: []string{"saw no rows … fatal=false"}},
		"a policy for reading only": {
			after:  "CREATE POLICY readers ON orders FOR SELECT USING (true)",
			tables: []tableRule{writable}, want: []string{"let the logins delete or insert or update no rows … fatal=true", "violates row-level security … fatal=true"}},
		"a trigger that needs another table": {
			before: fmt.Sprintf(logging, "INSERT OR UPDATE OR DELETE"), tables: []tableRule{writable},
			want: []string{"insert on … denied for table log … fatal=true", "update on … denied for table log", "delete on … denied for table log"}},
		"a trigger that has its table": {
			before: fmt.Sprintf(logging, "INSERT OR UPDATE OR DELETE"), tables: []tableRule{writable, {Name: "log", Privileges: []string{"insert"}}}},
		"a trigger that no row reaches": {
			before: "DELETE FROM orders;" + fmt.Sprintf(logging, "UPDATE"), tables: []tableRule{writable}, want: []string{"no row that reached it … fatal=false"}},
		"an insert without a required column": {
			tables: []tableRule{{Name: "orders", Columns: []string{"customer"}, Privileges: []string{"insert"}, Rows: own}}, want: []string{"needs column item … fatal=true"}},
		"an update without select": {tables: []tableRule{{Name: "orders", Privileges: []string{"update"}}}, want: []string{"grant select on the key fatal=false"}},
		"a cascade and a truncate": {
			before: "CREATE TABLE notes (id int REFERENCES orders ON DELETE CASCADE)",
			tables: []tableRule{{Name: "orders", Privileges: []string{"select", "delete", "truncate"}}},
			want:   []string{"also changes rows of public.notes … fatal=false", "cannot be truncated … fatal=true"}},
		"our policy, weakened": {
			after:  `DO $$ BEGIN EXECUTE (SELECT format('ALTER POLICY %I ON orders USING (customer > 0)', polname) FROM pg_policy WHERE NOT polpermissive); END $$`,
			tables: []tableRule{{Name: "orders", Columns: []string{"item"}, Rows: own}}, want: []string{"that are not its own … fatal=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			action := withSession(t, newAction(t, nil, c.tables...), loginGrant{Settings: c.settings})
			s := newBareSite(t, server, shop+c.before)
			if out := complaints(s.psql(t, "postgres", s.script(t, action)+"ALTER ROLE jit_"+s.database+" PASSWORD '"+testPassword+"'")); out != "" {
				t.Fatal(out)
			}
			s.asOwner(t, c.after)
			const contents = "SELECT coalesce(string_agg(concat(xmin, o), ' ' ORDER BY id), '') FROM orders o"
			before := ask[string](t, s, contents)
			wantFindings(t, checkGrant(t, open(t, s.config), action), c.want...)
			if after := ask[string](t, s, contents); after != before {
				t.Errorf("the check changed %s to %s", before, after)
			}
		})
	}

	t.Run("the advice admits the logins", func(t *testing.T) {
		s := newSite(t, server, shop+enableRowSecurity, ownOrders(t))
		b := open(t, s.config)
		_, advice, _ := strings.Cut(checkGrant(t, b, ownOrders(t))[0].Message, "admit them with ")
		s.asOwner(t, advice)
		wantFindings(t, checkGrant(t, b, ownOrders(t)))
		wantItems(t, connect(t, issue(t, b, ownOrders(t), customer("2"))), "cups")

		s.asOwner(t, "GRANT SELECT ON salaries TO "+ask[string](t, s, "SELECT min(name) FROM "+string(s.config.account)+".groups"))
		wantFindings(t, checkGrant(t, b, ownOrders(t)), `can also select "public"."salaries" … fatal=true`)
	})
}
