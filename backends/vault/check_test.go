package vault_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

func TestCheck(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	s.addStockRole(t)
	wantFindings(t, open(t, s.Config(t)), catalogue(t, "role: "+vaulttest.Role), "set restrict_public")

	s.Postgres.Exec(t, vaulttest.Database, `CREATE SCHEMA crm; CREATE TABLE crm."Note" (id serial, body text);
		CREATE VIEW pay WITH (security_invoker) AS TABLE salaries`)
	const notes = "role: notes, tables: [crm.Note], privileges: [select, insert, update, delete, truncate], statement_timeout: 9s"
	restricted := s.Config(t)
	restricted.RestrictPublic = true
	s.setUp(t, restricted, catalogue(t, "role: "+vaulttest.Role, notes, "role: pay, tables: [pay]"))

	noDatabase := func(c *vault.Config) { c.Database = nil }
	for name, c := range map[string]struct {
		policy string // Empty for what setup prints.
		change func(*vault.Config)
		grant  string
		want   []string
	}{
		"setup tried":     {},
		"setup read":      {change: noDatabase},
		"stock tried":     {policy: mayRead + mayRevoke, want: []string{"leaves connections open", "no login of role jit-guard"}},
		"stock guarded":   {policy: mayReadAll + mayRevoke, want: []string{"jit-guard may not end", "leaves connections open"}},
		"stock read":      {policy: mayRead + mayRevoke + mayLook, change: noDatabase, want: []string{"leaves connections open"}},
		"stock unseen":    {policy: mayRead + mayRevoke, change: noDatabase, want: []string{"could not tell"}},
		"wrong database":  {change: func(c *vault.Config) { c.Database.Name = "absent" }, want: []string{"could not tell"}},
		"no revoking":     {policy: mayRead, want: []string{"FATAL may not revoke"}},
		"no reading":      {policy: mayRevoke, want: []string{"FATAL Vault denied database/creds/stock"}},
		"every privilege": {grant: notes},
		"a missing right": {grant: "role: orders-read, tables: [orders], privileges: [select, insert, update, delete, truncate]", want: []string{
			"FATAL cannot use delete", "FATAL cannot use insert", "FATAL cannot use truncate", "FATAL cannot use update",
		}},
		"a missing table":    {grant: "role: orders-read, tables: [orders, Orders]", want: []string{"FATAL cannot find table Orders"}},
		"an invoker's view":  {grant: "role: pay, tables: [pay]", want: []string{"FATAL cannot use select on pay"}},
		"rights left behind": {grant: "role: notes, tables: [crm.Note]", want: []string{`delete on crm."Note"`}},
		"no timeout":         {grant: "role: orders-read, statement_timeout: 1s", want: []string{"statement_timeout of 1s"}},
	} {
		t.Run(name, func(t *testing.T) {
			config, grant := s.Config(t), "role: "+vaulttest.Role
			if c.policy != "" {
				config, grant = s.configWith(t, c.policy, map[string]any{}), "role: stock"
			}
			if c.change != nil {
				c.change(config)
			}
			if c.grant != "" {
				grant = c.grant
			}
			wantFindings(t, open(t, config), catalogue(t, grant, grant), c.want...)
			if s.logins(t, "v-%")+s.logins(t, "jit-%") > 0 {
				t.Error("the check left a login behind")
			}
		})
	}

	b := open(t, s.Config(t))
	expect.OK(t, s.try(issue(t, b, "notes"), `INSERT INTO crm."Note" (body) VALUES ('the first')`))
	s.Postgres.Exec(t, vaulttest.Database, `REVOKE USAGE ON SEQUENCE crm."Note_id_seq" FROM "jit:database:notes"`)
	wantFindings(t, b, catalogue(t, notes), `FATAL sequence crm."Note_id_seq"`)
	if rows := ask[int](t, s, `SELECT count(*) FROM crm."Note" WHERE id = 1`); rows != 1 {
		t.Errorf("the checks left %d of one row, or used its sequence", rows)
	}
}

func TestCheckFindsUnsafeRoles(t *testing.T) {
	t.Parallel()
	s := stack{vaulttest.Start(t)}
	s.Postgres.Exec(t, vaulttest.Database, "CREATE ROLE app LOGIN PASSWORD 'app'; CREATE ROLE team; CREATE ROLE wrapper IN ROLE app")
	config := s.Config(t)
	config.RestrictPublic = true
	for _, group := range []string{"app", "wrapper"} {
		steps, err := config.Setup(catalogue(t, "role: as-app, group: "+group))
		expect.OK(t, err)
		if out, err := s.Run(steps[0]); err == nil || !strings.Contains(out, "role app can log in") {
			t.Errorf("restrict_public with group %s: %v\n%s", group, err, out)
		}
	}
	const team = "role: team, group: team"
	grants := []string{readGrant, writeGrant, team, "role: pay, tables: [salaries]"}
	s.setUp(t, config, catalogue(t, grants...))
	expect.OK(t, s.Try(t.Context(), "app", "app", "SELECT pg_advisory_lock(1); CREATE TEMP TABLE t ()"))

	// Roles straight from setup have no finding, though the guard is older than each trial login.
	b := open(t, config)
	for range 3 {
		wantFindings(t, b, catalogue(t, grants...))
	}

	s.Postgres.Exec(t, vaulttest.Database, `ALTER ROLE team CREATEROLE BYPASSRLS; GRANT pg_signal_backend TO team WITH ADMIN OPTION;
		ALTER TABLE salaries ENABLE ROW LEVEL SECURITY; GRANT TRIGGER ON orders TO "jit:database:orders-write"`)
	wantFindings(t, b, catalogue(t, grants...),
		"(trigger on orders)", "(admin option on pg_signal_backend, bypassrls, createrole, pg_signal_backend)", "row security on salaries")

	// Without restrict_public such a group works, and is warned of.
	asApp := catalogue(t, "role: as-app, group: app")
	s.setUp(t, s.Config(t), asApp)
	wantFindings(t, b, asApp, "a role that can log in (app)")
	expect.OK(t, s.try(issue(t, b, "as-app"), "SELECT 1"))
}
