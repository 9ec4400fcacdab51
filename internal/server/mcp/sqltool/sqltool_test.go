package sqltool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const password = "of-the-account" //nolint:gosec // For tests.

// subject is a tool whose logins may read the table orders, and not the table salaries.
type subject struct {
	tool string
	// sleep runs for a minute, numbers has a column n that counts from 1 to its argument, and user is the login's name.
	sleep, numbers, user string
	// sleeping counts the server's connections that are running sleep.
	sleeping func() int
}

func sql(format string, args ...any) string {
	text, _ := json.Marshal(map[string]string{"sql": fmt.Sprintf(format, args...)})
	return string(text)
}

func TestSQL(t *testing.T) {
	stack := vaulttest.Start(t)
	site := startPostgres(t, stack)
	admin, err := pgx.Connect(t.Context(), stack.Postgres.URL("postgres"))
	expect.OK(t, err)
	defer admin.Close(context.Background())
	onPostgres := subject{sleep: "SELECT pg_sleep(60)", numbers: "generate_series(1, %d) AS g(n)", user: "current_user", sleeping: func() (n int) {
		expect.OK(t, admin.QueryRow(t.Context(), "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'").Scan(&n))
		return n
	}}
	for _, onPostgres.tool = range []string{"orders_read", "crm_read"} {
		t.Run(onPostgres.tool, func(t *testing.T) { testAnyDatabase(t, site, onPostgres) })
	}
	t.Run("PostgreSQL", func(t *testing.T) { testPostgres(t, site) })
	t.Run("a password that the statement sets dies with the call", func(t *testing.T) {
		c, a, session := connect(t, site, mcptest.Newer)
		sent := c.Start("crm_read", sql("DO $$BEGIN ALTER ROLE SESSION_USER PASSWORD 'chosen'; COMMIT; PERFORM pg_sleep(60); END$$"))
		mcptest.Eventually(t, "the statement runs", func() bool { return onPostgres.sleeping() == 1 })
		var user string
		expect.OK(t, admin.QueryRow(t.Context(), "SELECT usename FROM pg_stat_activity WHERE wait_event = 'PgSleep'").Scan(&user))
		url := stack.Postgres.URLFor(user, "chosen", "crm")
		own, err := pgx.Connect(t.Context(), url)
		expect.OK(t, err)
		defer own.Close(context.Background())
		a.Do(session, http.MethodPost, session.Path("/complete"), nil)
		(<-sent).Failed("session_ended")
		if _, err := pgx.Connect(t.Context(), url); err == nil || own.Ping(t.Context()) == nil {
			t.Error("the login outlasts its call")
		}
	})
}

func TestSQLOnMySQL(t *testing.T) {
	for _, engine := range vaulttest.MySQLEngines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			stack := vaulttest.StartMySQLOn(t, testenv.StartMySQL(t, engine, "--local-infile=1"), testenv.StartVault(t))
			const grant = "role: orders-write, tables: [orders], privileges: [select, insert, update]"
			steps, err := stack.Config(t).Setup([]backends.Action{vaulttest.Action(t, grant)})
			expect.OK(t, err)
			stack.Apply(t, steps)
			site := servertest.Start(t, servertest.Options{
				YAML: "backends: [" + stack.BackendYAML + "]\nactions: [{name: orders.write, backend: db, grant: {" + grant + "}}]",
			})
			digit := "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
			numbers := strings.ReplaceAll("(SELECT 1 + a.d + 10*b.d + 100*c.d + 1000*e.d AS n FROM @ a, @ b, @ c, @ e ORDER BY n LIMIT %d) g", "@", digit)
			testAnyDatabase(t, site, subject{"orders_write", "SELECT SLEEP(60)", numbers, "CURRENT_USER()", func() (n int) {
				expect.OK(t, stack.MySQL.Admin.QueryRow("SELECT count(*) FROM information_schema.processlist WHERE info = 'SELECT SLEEP(60)'").Scan(&n))
				return n
			}})

			c, _, _ := connect(t, site, mcptest.Newer)
			c.Call("orders_write", sql("UPDATE orders SET item = 'urn' WHERE id < 3")).OK(`"rows_affected":2`)
			c.Call("orders_write", sql("SELECT x'00ff', '', 1.50, 18446744073709551615, '?'")).OK(`[["0x00ff","","1.50","18446744073709551615","?"]]`)
			c.Call("orders_write", sql("SELECT n FROM "+numbers+" LIMIT 5000", 5000)).OK("[1000]]", "Only the first 1000 rows")
			file := filepath.Join(t.TempDir(), "rows")
			expect.OK(t, os.WriteFile(file, []byte("9\tthe issuer's own\n"), 0o600))
			c.Call("orders_write", sql("LOAD DATA LOCAL INFILE '%s' INTO TABLE orders", file)).Failed("no files")
			c.Call("orders_write", sql("SELECT count(*), min(item) FROM orders WHERE id IN (1, 9)")).OK(`[[1,"urn"]]`)
		})
	}
}

// startPostgres serves one database through Vault, and one through the postgres backend.
func startPostgres(t *testing.T, stack *vaulttest.Stack) *servertest.Site {
	p := stack.Postgres
	p.Exec(t, "postgres", "CREATE DATABASE crm")
	p.Exec(t, "crm", `CREATE TABLE orders (id int PRIMARY KEY, item text NOT NULL); CREATE TABLE salaries (name text);
		INSERT INTO orders VALUES (1, 'kettle'), (2, 'teapot'), (3, 'cups'); CREATE TABLE notes (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	site := servertest.New(t, servertest.Options{Files: map[string]string{"crm-password": password}, YAML: fmt.Sprintf(`backends:
  - %s
  - {name: crm, type: postgres, url: "postgres://jit_crm@%s/crm", password_file: crm-password}
  - {name: unplaced, type: vault, address: %q, token_file: %q}
actions:
  - {name: orders.read, backend: db, grant: {role: orders-read}}
  - {name: unplaced.read, backend: unplaced, grant: {role: orders-read}}
  - {name: crm.read, backend: crm, description: Reads orders., grant: {tables: [{name: orders}]}}
  - {name: crm.brief, backend: crm, ttl: 4s, grant: {tables: [{name: orders}]}}
  - {name: crm.write, backend: crm, grant: {tables: [{name: notes, privileges: [select, insert]}]}}
`, stack.BackendYAML, p.Addr, stack.Vault.Addr, stack.TokenFile)})
	cfg, err := site.Load()
	expect.OK(t, err)
	steps, err := cfg.Backends[1].Driver.(backends.Guide).Setup(slices.DeleteFunc(cfg.Actions, func(a backends.Action) bool { return a.Backend != "crm" }))
	expect.OK(t, err)
	psql := exec.Command(p.Psql, "-Xq", p.URL("crm")) //nolint:gosec // The test's own server.
	psql.Env, psql.Stdin, psql.Stderr = []string{}, strings.NewReader(steps[0].Text), t.Output()
	expect.OK(t, psql.Run())
	p.Exec(t, "crm", "ALTER ROLE jit_crm PASSWORD '"+password+"'")
	site.Start(t)
	return site
}

func connect(t *testing.T, site *servertest.Site, version string) (*mcptest.Client, *apitest.API, apitest.Holder) {
	a := apitest.On(t, site)
	session := a.OpenSession(nil)
	return mcptest.Connect(t, a.URL, a.OpenTurn(session, nil), version, nil), a, session
}

func testAnyDatabase(t *testing.T, site *servertest.Site, s subject) {
	c, a, session := connect(t, site, mcptest.Older)
	result := c.Call(s.tool, sql("SELECT id, item, NULL AS none FROM orders WHERE id < 3 ORDER BY id;")).OK(`"rows":[[1,"kettle",null],[2,"teapot",null]]`)
	if rows, _ := result.StructuredContent.(map[string]any)["rows"].([]any); len(rows) != 2 || result.Lease("state") != "ended" {
		t.Errorf("the result has %v and %v", result.StructuredContent, result.Meta)
	}
	if first, second := c.Call(s.tool, sql("SELECT %s", s.user)).OK(), c.Call(s.tool, sql("SELECT %s", s.user)).OK(); first.Text() == second.Text() {
		t.Errorf("two calls ran as %s", first.Text())
	}
	c.Call(s.tool, sql("SELECT * FROM salaries")).Failed("denied", "salaries")
	c.Call(s.tool, sql("SELECT colour FROM orders")).Failed("colour")
	c.Call(s.tool, sql("SELECT 1; SELECT 2")).Failed()
	c.Call(s.tool, `{"sql":" "}`).Failed("one statement")

	if whole := c.Call(s.tool, sql("SELECT n FROM "+s.numbers, 1000)).OK("[1000]]"); strings.Contains(whole.Text(), "truncated") {
		t.Error("1000 rows are called truncated")
	}
	c.Call(s.tool, sql("SELECT n FROM "+s.numbers, 9000)).OK("[1000]]", "Only the first 1000 rows")
	if wide := c.Call(s.tool, sql("SELECT repeat('é', 4000) FROM "+s.numbers, 900)).OK("Only the first 12 rows"); len(wide.Text()) > 100<<10 {
		t.Errorf("a result has %d bytes", len(wide.Text()))
	}
	c.Call(s.tool, sql("SELECT repeat('x', 3000000), 7")).OK(`x[cut: 3000000 bytes in all]",7]`, "are cut")
	c.Call(s.tool, sql("SELECT repeat('x', 12000000)")).Failed("larger than 8 MiB")

	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = c.CallTool(ctx, &sdk.CallToolParams{Name: s.tool, Arguments: json.RawMessage(sql("%s", s.sleep))})
	}()
	mcptest.Eventually(t, "the statement runs", func() bool { return s.sleeping() == 1 })
	cancel()
	mcptest.Eventually(t, "the cancelled statement has stopped", func() bool { return s.sleeping() == 0 })

	revoked := c.Start(s.tool, sql("%s", s.sleep))
	mcptest.Eventually(t, "the statement runs", func() bool { return s.sleeping() == 1 })
	a.Do(a.Root(), http.MethodPost, "/v1/admin/revocations", apitest.Object{"session": session.Session, "reason": "a test"})
	if result := (<-revoked).Failed("An admin revoked"); result.Lease("state") != "ended" || s.sleeping() != 0 {
		t.Errorf("the statement outlasts its answer: %v", result.Meta)
	}
	used := a.Do(a.Root(), http.MethodGet, "/v1/admin/audit?event=lease.used&session="+session.Session, nil)
	used.Has("records.0.tool", s.tool, "records.#", "13")
}

func testPostgres(t *testing.T, site *servertest.Site) {
	c, _, _ := connect(t, site, mcptest.Newer)
	tools := c.List()
	if read := tools["crm_read"]; tools["unplaced_read"] != nil || !read.Annotations.ReadOnlyHint || tools["crm_write"].Annotations.ReadOnlyHint ||
		!strings.Contains(read.Description, "Reads orders. Runs one PostgreSQL statement") || !strings.Contains(read.Description, "public.orders (select)") {
		t.Errorf("the tools are %v, with %+v", tools, read)
	}
	const page docstest.Page = "reference/mcp.md"
	c.Call("crm_read", sql("SELECT id, item FROM orders WHERE id < 3 ORDER BY id")).OK(strings.TrimSpace(page.Example(t, `"columns"`)))
	c.Call("crm_read", sql("SELECT true, 1.5::float8, 'NaN'::float8, 9007199254740993, 1.50, '', '\\x00ff'::bytea")).
		OK(`[[true,1.5,"NaN","9007199254740993","1.50","","\\x00ff"]]`, `"type":"bool"`)
	c.Call("crm_read", sql("SELECT itm FROM orders")).Failed("SQLSTATE 42703", "at character 8", "HINT: Perhaps you meant")
	c.Call("crm_read", sql("SELECT 1; SELECT 2")).Failed("Send one statement")
	c.Call("crm_read", sql("DELETE FROM orders")).Failed("permission denied")
	c.Call("crm_read", sql("SELECT generate_series(1, 10000000000)")).OK("Only the first 1000 rows")
	c.Call("crm_read", sql("COPY orders TO STDOUT")).Failed("use SELECT")
	c.Call("crm_brief", sql("SELECT pg_sleep(60)")).Failed("took longer than its lease")

	c.Call("crm_write", sql("COPY notes FROM STDIN")).Failed("use SELECT or INSERT")
	c.Call("crm_write", sql("INSERT INTO notes VALUES (1), (1)")).Failed("duplicate key") // It fails only at the commit.
	c.Call("crm_write", sql("INSERT INTO notes VALUES (0)")).OK(`"rows_affected":1`)
	c.Call("crm_write", sql("INSERT INTO notes SELECT generate_series(1, 2000) RETURNING id")).OK("Only the first 1000 rows", "carried out whole")
	c.Call("crm_write", sql("INSERT INTO notes VALUES (-1) -- \r, (-2)")).Failed("carriage return")
	c.Call("crm_write", sql("SELECT count(*) -- all\r\nFROM notes")).OK("[[2001]]")

	for name, value := range map[string]string{"PGOPTIONS": "-c app.key=the-issuers", "PGTZ": "Asia/Tokyo", "PGAPPNAME": "the-issuers", "PGCHANNELBINDING": "require"} {
		t.Setenv(name, value)
	}
	c.Call("crm_read", sql("SELECT current_setting('app.key', true), current_setting('timezone') = 'Asia/Tokyo', current_setting('application_name')")).
		OK(`[[null,false,"jit-issuer tool"]]`)
}
