package postgres

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestCompile(t *testing.T) {
	args := append(textArgs("a", "b", "c", "d", "unused"), binding.Arg{Name: "list", Type: binding.String, List: true})
	_, used, err := compile(args, tableRule{Schema: "{a}", Name: "{b}", Columns: []string{"{c}", "{list}"}, Rows: &rowRule{Column: "id", Equals: "{d}"}})
	if err != nil || !slices.Equal(used, []string{"a", "b", "c", "d", "list"}) {
		t.Errorf("got %q, %v", used, err)
	}
	rows := &rowRule{Column: "id", Equals: "1"}
	for phrase, tables := range map[string][]tableRule{
		"tables: is missing":                     nil,
		"tables[0].name: is missing":             {{}},
		"longer than PostgreSQL's 63":            {{Name: strings.Repeat("é", 31) + "x{a}"}},
		"is not an argument":                     {{Name: "{nope}"}},
		"schema: cannot place the list":          {{Schema: "{list}", Name: "t"}},
		"columns: is empty":                      {{Name: "t", Columns: []string{}}},
		"the columns of the others":              {{Name: "{list}", Columns: []string{"{list}"}}},
		"privileges: is empty":                   {{Name: "t", Privileges: []string{}}},
		`"all" is not a privilege`:               {{Name: "t", Privileges: []string{"all"}}},
		"truncate ignores rows":                  {{Name: "t", Privileges: []string{"TRUNCATE"}, Rows: rows}},
		"delete removes every column":            {{Name: "t", Privileges: []string{"delete"}, Columns: []string{"id"}}},
		"rows.column: cannot place":              {{Name: "t", Rows: &rowRule{Column: "{a}", Equals: "1"}}},
		"rows.equals: needs":                     {{Name: "t", Rows: &rowRule{Column: "id"}}},
		"rows.equals: cannot place the list":     {{Name: "t", Rows: &rowRule{Column: "id", Equals: "{list}"}}},
		"rows.parent: cannot go with equals":     {{Name: "t", Rows: &rowRule{Column: "id", Equals: "1", Parent: "t"}}},
		"is not among the grant's tables":        {{Name: "t", Rows: &rowRule{Column: "id", Parent: "p"}}, {Schema: "eu", Name: "p", Rows: rows}},
		"has no rows, so it would limit nothing": {{Name: "t", Rows: &rowRule{Column: "id", Parent: "p"}}, {Name: "p"}},
		"is a list of tables":                    {{Name: "t", Rows: &rowRule{Column: "id", Parent: "{list}"}}, {Name: "{list}", Rows: rows}},
		"leads in a circle":                      {{Name: "t", Rows: &rowRule{Column: "id", Parent: "p"}}, {Name: "p", Rows: &rowRule{Column: "id", Parent: "t"}}},
		"twice with different rows":              {{Name: "t", Rows: rows}, {Name: "t"}},
	} {
		_, _, err := compile(args, tables...)
		expect.Error(t, err, phrase)
	}
}

func TestCompileSession(t *testing.T) {
	action := &binding.Action{Name: "orders.use", Args: append(textArgs("a"), binding.Arg{Name: "list", Type: binding.String, List: true})}
	tables := []tableRule{{Name: "t"}}
	used, err := (&loginGrant{Tables: tables, SearchPath: []string{"{a}"}, Settings: map[string]string{"app.tenant": "{a}"}}).Compile(action)
	if err != nil || len(used) > 0 {
		t.Errorf("a setting, which a login can change, counts as narrowing: %q, %v", used, err)
	}
	for phrase, grant := range map[string]loginGrant{
		"connections: -1 is out of range":        {Connections: -1},
		"statement_timeout: 2h0m0s is out":       {StatementTimeout: 2 * time.Hour},
		"search_path[0]: is missing":             {SearchPath: []string{""}},
		"search_path[0]: cannot place the list":  {SearchPath: []string{"{list}"}},
		`"role" is not an application's setting`: {Settings: map[string]string{"role": "admin"}},
		`"a.b'" is not an application's setting`: {Settings: map[string]string{"a.b'": "1"}},
		"settings.a.b: cannot place the list":    {Settings: map[string]string{"a.b": "{list}"}},
	} {
		grant.Tables = tables
		_, err := grant.Compile(action)
		expect.Error(t, err, phrase)
	}
}

func TestRender(t *testing.T) {
	args := []binding.Arg{{Name: "tables", Type: binding.String, List: true}, {Name: "columns", Type: binding.String, List: true}}
	grant := newAction(t, args, tableRule{Name: "orders", Rows: &rowRule{Column: "id", Equals: "7"}}, tableRule{Name: "{tables}", Columns: []string{"{columns}"}}).Grant
	got, err := grant.Render(binding.Args{"tables": []any{"a.b"}, "columns": []any{"x", "y"}})
	if want := `{"tables":[{"schema":"public","name":"orders","privileges":["select"],"rows":{"column":"id","equals":"7"}},` +
		`{"schema":"public","name":"a.b","columns":["x","y"],"privileges":["select"]}]}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	var many []any
	for i := range 30 {
		many = append(many, fmt.Sprint(i))
	}
	for phrase, args := range map[string]binding.Args{
		"twice with different rows":   {"tables": []any{"orders"}, "columns": []any{"x"}},
		"longer than PostgreSQL's 63": {"tables": []any{"t"}, "columns": []any{strings.Repeat("é", 32)}},
		"more than 500 privileges":    {"tables": many, "columns": many},
		"columns is missing":          {"tables": many},
	} {
		_, err := grant.Render(args)
		expect.Error(t, err, phrase)
	}
}

// The database itself says what each login can reach: the one column of the one table
// that the arguments spell, in the rows of exactly that value, and nothing else.
func TestNoArgumentWidensAGrant(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		expect.OK(t, flag.Set("rapid.seed", "1"))
	}
	names := []string{"a", "A", "a, b", `a"`, `a", "b`, "b", "public.b", "a'$$; --", `\`, "%", "*", "@", "é", strings.Repeat("x", 63)}
	var tables strings.Builder
	for _, name := range names {
		fmt.Fprintf(&tables, "CREATE TABLE %s (owner text", quote(name))
		for _, column := range names {
			fmt.Fprintf(&tables, ", %s text", quote(column))
		}
		tables.WriteString(");")
		for _, owner := range names {
			fmt.Fprintf(&tables, "INSERT INTO %s VALUES (%s);", quote(name), pgguard.Literal(owner))
		}
	}
	entry := tableRule{Name: "{table}", Columns: []string{"owner", "{column}"}, Rows: &rowRule{Column: "owner", Equals: "{owner}"}}
	action := newAction(t, textArgs("table", "column", "owner"), entry)
	// The same names pass through setup as text, too.
	spelled := newAction(t, append(textArgs("column", "owner"), binding.Arg{Name: "table", Type: binding.Enum, Values: names}), entry)
	s := newSite(t, testenv.StartPostgres(t), tables.String(), spelled, action)
	b := open(t, s.config)

	known := rapid.SampledFrom(names)
	text := rapid.OneOf(known, known, known, rapid.Custom(func(t *rapid.T) string {
		return known.Draw(t, "start") + rapid.OneOf(known, rapid.StringN(1, 3, -1)).Draw(t, "end")
	}))
	minted := 0
	rapid.Check(t, func(rt *rapid.T) {
		table, name, owner := text.Draw(rt, "table"), text.Draw(rt, "column"), text.Draw(rt, "owner")
		args, err := action.Canonical(binding.Args{"table": table, "column": name, "owner": owner})
		if err == nil {
			_, err = action.Grant.Render(args)
		}
		var cred backends.Credential
		if err == nil {
			cred, err = tryIssue(t, b, action, args)
		}
		if exists := slices.Contains(names, table) && slices.Contains(names, name); err != nil || !exists {
			if err == nil || exists && slices.Contains(names, owner) {
				rt.Fatalf("the table and column exist: %v; the mint gave %v", exists, err)
			}
			return
		}
		minted++
		conn := connect(t, cred)
		reach := column(t, conn, `SELECT concat_ws('/', relname, attname, p) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid,
			unnest('{SELECT,INSERT,UPDATE,REFERENCES}'::text[]) p
			WHERE c.oid >= 16384 AND relkind = 'r' AND has_column_privilege(c.oid, attnum, p) ORDER BY attnum`)
		if !slices.Equal(reach, []string{table + "/owner/SELECT", table + "/" + name + "/SELECT"}) {
			rt.Fatalf("the login reaches %q", reach)
		}
		want := slices.DeleteFunc(slices.Clone(names), func(other string) bool { return other != owner })
		if rows := column(t, conn, "SELECT owner FROM "+quote(table)); !slices.Equal(rows, want) {
			rt.Fatalf("the login sees the rows of %q", rows)
		}
		expect.OK(t, conn.Close(t.Context()))
	})
	if minted == 0 {
		t.Error("no arguments were granted")
	}
}
