package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/configtest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

//go:embed testdata/helpdesk.sql
var helpdesk string

// runTool runs a program with nothing but a credential's delivery in its environment.
func runTool(t *testing.T, cred backends.Credential, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), program, args...) //nolint:gosec // The test's own tools.
	delivery := new(Config).Deliver(cred)
	cmd.Env = []string{"HOME=" + t.TempDir(), "DO_NOT_TRACK=1", "PGPASSWORD=" + delivery.Secrets["PGPASSWORD"].Reveal()}
	for name, value := range delivery.Settings {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// startApplication keeps reading, writing and migrating the help desk, and fails the test if a statement fails or
// its result changes. Each call of the returned function waits until all of them have run once more.
func startApplication(t *testing.T, s *site) (oneRound func()) {
	app := "app_" + s.database
	s.asOwner(t, fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD '%s'; GRANT USAGE ON SCHEMA "Support", billing TO %[1]s;
		GRANT ALL ON ALL TABLES IN SCHEMA "Support", billing TO %[1]s; GRANT ALL ON ALL SEQUENCES IN SCHEMA "Support", billing TO %[1]s`, app, testPassword))
	type job struct{ sql, want string }
	workers := []struct {
		user string
		jobs []job
	}{
		{app, []job{
			{"SELECT set_config('app.tenant', '2', false)", "2"},
			{`SELECT string_agg("Body", ', ' ORDER BY "Body") FROM "Support"."Threads" WHERE "Subject" IN ('Slow login', 'Wrong total')`, "Off by one, Since Monday"},
			{"SELECT sum(cents)::text FROM billing.invoices", "4000"},
		}},
		{app, []job{
			{`INSERT INTO "Support"."Tickets" ("TenantId", "Subject") VALUES (3, 'Load') RETURNING "Subject"`, "Load"},
			{`DELETE FROM "Support"."Tickets" WHERE "TenantId" = 3 RETURNING "Subject"`, "Load"},
		}},
		{s.owner, []job{
			{sql: `ALTER TABLE "Support"."Tickets" ALTER "Id" SET NOT NULL, SET (fillfactor = 90), ADD CONSTRAINT short CHECK (length("Subject") < 99)`},
			{sql: `CREATE INDEX CONCURRENTLY by_subject ON "Support"."Tickets" ("Subject")`},
			{sql: `DROP INDEX CONCURRENTLY "Support".by_subject`},
			{sql: `ALTER TABLE "Support"."Tickets" DROP CONSTRAINT short`},
			{sql: "SELECT pg_sleep(0.05)"},
		}},
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	rounds := make([]atomic.Int64, len(workers))
	for i, worker := range workers {
		conn := s.connectAs(t, worker.user)
		running.Go(func() {
			for ; ctx.Err() == nil; rounds[i].Add(1) {
				for _, job := range worker.jobs {
					var got string
					var err error
					if job.want == "" {
						err = run(conn, job.sql)
					} else {
						err = conn.QueryRow(context.Background(), job.sql).Scan(&got)
					}
					if err != nil || got != job.want {
						t.Errorf("the application's %s gave %q, %v", job.sql, got, err)
						stop()
					}
				}
				_ = run(conn, "SELECT pg_sleep(0.005)") // The next job would report a broken connection.
			}
		})
	}
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return func() {
		for i := range rounds {
			until := rounds[i].Load() + 2
			testenv.Eventually(t, "the application", func() error {
				if rounds[i].Load() < until && ctx.Err() == nil {
					return fmt.Errorf("worker %d is stuck", i)
				}
				return nil
			})
		}
	}
}

func TestBesideAnApplication(t *testing.T) { onOldestAndNewest(t, besideAnApplication) }

func besideAnApplication(t *testing.T, server *testenv.Postgres) {
	python := filepath.Join(testenv.CondaNamed(t, "sqlalchemy-psycopg", "python=3.12", "sqlalchemy=2.1.4", "psycopg=3.3.3"), "python")
	action := configtest.Load(t, docstest.Page("backends/postgres.md"), new(Config), "desk.work").Actions[2]
	s := newBareSite(t, server, helpdesk)
	s.config.ToolAddress = server.StartPgBouncer(t)
	oneRound := startApplication(t, s)
	oneRound()
	if out := complaints(s.psql(t, "postgres", s.script(t, action)+"ALTER ROLE jit_"+s.database+" PASSWORD '"+testPassword+"'")); out != "" {
		t.Fatal(out)
	}
	oneRound()

	b := open(t, s.config)
	for _, finding := range checkGrant(t, b, action) {
		if !strings.Contains(finding.Message, "had to wait for a lock") { // For a migration.
			t.Errorf("check found %+v", finding)
		}
	}
	cred, sibling := issue(t, b, action, binding.Args{"tenant": int64(1)}), issue(t, b, action, binding.Args{"tenant": int64(2)})
	if got := new(Config).Deliver(cred).Addresses; got[0] != s.config.ToolAddress {
		t.Errorf("tools are sent to %s", got)
	}
	const want = "[('Renamed', 'First'), ('Slow login', 'Since Monday')]\n330\n[('Slow login', 1)]\n0\n42501\n42501"
	if got, err := runTool(t, cred, python, "testdata/orm.py"); err != nil || got != want {
		t.Errorf("the ORM gave %v:\n%s", err, got)
	}

	// Through the pooler, a running query dies and an idle client gets no further.
	idle, outcome := connect(t, cred), start(connect(t, cred), "SELECT pg_sleep(60)")
	expect.OK(t, run(idle, `TABLE "Tickets"`))
	await(t, s, "SELECT count(*) = 1 FROM pg_stat_activity WHERE usename = $1 AND wait_event = 'PgSleep'", cred.Name)
	expect.OK(t, revoke(t, b, cred))
	expect.Error(t, <-outcome, adminShutdown)
	if run(idle, `TABLE "Tickets"`) == nil || try(cred, "SELECT 1") == nil {
		t.Error("the login works through the pooler")
	}
	if got, err := runTool(t, sibling, s.Psql, "-XAtc", `SELECT "Body" FROM "Comments"`); err != nil || got != "Off by one" {
		t.Errorf("the sibling got %q, %v", got, err)
	}

	expect.OK(t, revoke(t, b, sibling))
	expect.OK(t, b.Close())
	await(t, s, "SELECT count(*) = 0 FROM pg_stat_activity WHERE usename LIKE 'jit%'")
	if out := s.remove(t, "postgres"); out != "" {
		t.Error(out)
	}
	oneRound()
}

// Bun's driver refuses a verifier with fewer rounds than PostgreSQL's own.
func TestBunConnects(t *testing.T) {
	t.Parallel()
	build := "@oven/bun-" + runtime.GOOS + "-" + strings.NewReplacer("amd64", "x64", "arm64", "aarch64").Replace(runtime.GOARCH)
	bun := filepath.Join(testenv.NPM(t, build+"@1.5.0"), "node_modules", build, "bin", "bun")
	s := newSite(t, testenv.StartPostgres(t), shop, allOrders(t))
	const program = "console.log((await Bun.sql`SELECT item FROM orders ORDER BY id`)[0].item); process.exit()"
	if got, err := runTool(t, issue(t, open(t, s.config), allOrders(t), nil), bun, "-e", program); err != nil || got != "kettle" {
		t.Errorf("got %q, %v", got, err)
	}
	s.config.SCRAMIterations = 32
	if got, err := runTool(t, issue(t, open(t, s.config), allOrders(t), nil), bun, "-e", program); err == nil {
		t.Errorf("Bun took 32 rounds, and printed %q", got)
	}
}

// The trigger stands in for two services. Neon fails a commit with XX000 if a password came hashed. Supabase has
// crashed on a GRANT to CURRENT_USER, so no statement of ours may have one.
func TestManagedServices(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.StartPostgresVersion(t, 18, "scram_iterations=5000", "log_statement=all", "logging_collector=on", "log_filename=all.log"), shop, allOrders(t))
	s.Exec(t, s.database, `CREATE SEQUENCE tries; CREATE FUNCTION plain_only() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
		PERFORM nextval('public.tries');
		IF (SELECT rolpassword NOT LIKE '%$5000:%' FROM pg_authid WHERE oid = NEW.id) THEN RAISE internal_error USING MESSAGE = 'only plaintext passwords'; END IF;
		RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER plain_only AFTER INSERT ON `+string(s.config.account)+".logins INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION plain_only()")
	_, err := tryIssue(t, open(t, s.config), allOrders(t), nil)
	expect.Error(t, err, "set plain_passwords: true")
	if tries := ask[int](t, s, "SELECT last_value FROM tries"); tries != 1 {
		t.Errorf("it was tried %d times", tries)
	}
	s.config.PlainPasswords = true
	b := open(t, s.config)
	cred := issue(t, b, allOrders(t), nil)
	expect.OK(t, try(cred, readOrders))
	expect.OK(t, revoke(t, b, cred))
	expect.Error(t, try(cred, readOrders), invalidPassword)
	expect.OK(t, b.sweep(t.Context()))
	await(t, s, "SELECT pg_read_file('log/all.log') ~ $1", "DROP ROLE .jit_\\w+_may_")
	if ask[bool](t, s, "SELECT pg_read_file('log/all.log') ~* $1", "GRANT [^;\n]* TO (CURRENT_USER|CURRENT_ROLE|SESSION_USER)") {
		t.Error("a GRANT does not name its role")
	}
}
