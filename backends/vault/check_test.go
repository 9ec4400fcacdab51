package vault_test

import (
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
