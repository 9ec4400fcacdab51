package postgres

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestSetup(t *testing.T) {
	t.Parallel()
	anyTable := newAction(t, textArgs("schema", "table"), tableRule{Schema: "{schema}", Name: "{table}"})
	stock := newAction(t, textArgs("table"), tableRule{Schema: "eu", Name: "stock_{table}"})
	view := newAction(t, nil, tableRule{Name: "items"})
	s := newSite(t, testenv.StartPostgres(t), shop+`CREATE VIEW items AS SELECT item, customer FROM orders;
		CREATE SCHEMA eu; CREATE TABLE eu.stock_cups (day date); CREATE TABLE eu.stockholders ();
		CREATE POLICY dormant ON salaries AS RESTRICTIVE USING (false)`, stock, view)
	s.asOwner(t, "REVOKE ALL ON DATABASE "+s.database+" FROM PUBLIC")
	b := open(t, s.config)

	t.Run("the issuer can grant only the catalogue's tables", func(t *testing.T) {
		expect.OK(t, try(issue(t, b, stock, binding.Args{"table": "cups"}), "SELECT * FROM eu.stock_cups"))
		_, err := tryIssue(t, b, anyTable, binding.Args{"schema": "eu", "table": "stockholders"})
		wantRefusal(t, err, "not the issuer's to grant")
	})
	t.Run("a view does not open its table", func(t *testing.T) {
		cred := issue(t, b, view, nil)
		expect.OK(t, try(cred, "SELECT * FROM items"))
		expect.Error(t, try(cred, readOrders), "permission denied")
	})
	t.Run("no argument names the issuer's tables or the system's", func(t *testing.T) {
		if out := s.setup(t, anyTable); out != "" {
			t.Fatal(out)
		}
		expect.OK(t, try(issue(t, b, anyTable, binding.Args{"schema": "eu", "table": "stockholders"}), "SELECT FROM eu.stockholders"))
		for schema, table := range map[string]string{"pg_catalog": "pg_authid", string(s.config.account): "logins"} {
			_, err := tryIssue(t, b, anyTable, binding.Args{"schema": schema, "table": table})
			wantRefusal(t, err, "not the issuer's to grant")
		}
	})
	t.Run("faults are named, and change nothing", func(t *testing.T) {
		for phrase, table := range map[string]tableRule{
			"no table matches public.Orders": {Name: "Orders"},
			"rows cannot limit a view":       {Name: "items", Rows: &rowRule{Column: "customer", Equals: "1"}},
			"column day of eu.stock_cups":    {Schema: "eu", Name: "stock_cups", Rows: &rowRule{Column: "day", Equals: "1"}},
			"policies that are not in force": {Name: "salaries", Rows: &rowRule{Column: "name", Equals: "1"}},
		} {
			if out := s.setup(t, ownOrders(t), newAction(t, nil, table)); !strings.Contains(out, phrase) {
				t.Errorf("got %q, want %q", out, phrase)
			}
		}
		if ask[bool](t, s, "SELECT bool_or(relrowsecurity) FROM pg_class") {
			t.Error("a failed setup enabled row-level security")
		}
	})
	t.Run("groups for schemas and the database are swept too", func(t *testing.T) {
		s.asOwner(t, "UPDATE "+string(s.config.account)+".logins SET valid_until = now()")
		expect.OK(t, b.sweep(t.Context()))
		s.wantRoles(t, 0, 0)
	})
}
