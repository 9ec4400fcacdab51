package postgres

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
)

// initTable keeps what init puts into YAML to plain names.
var initTable = regexp.MustCompile(`^(\w+\.)?\w+$`)

// InitFlags implements backends.Initializer.
func (*Config) InitFlags() []backends.InitFlag {
	return []backends.InitFlag{
		{Name: "database", Usage: "let psql use the database at this `URL`, postgres://HOST:PORT/DATABASE"},
		{Name: "table", Usage: "a `table` of the database; repeat it for more", Repeats: true},
	}
}

// Init implements backends.Initializer.
func (*Config) Init(req backends.InitRequest) (backends.Scaffold, error) {
	u, err := url.Parse(req.Values["database"])
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" || u.Host == "" || len(u.Path) < 2 {
		return backends.Scaffold{}, errors.New("--database is not a database's URL; write postgres://HOST:PORT/DATABASE")
	}
	if _, has := u.User.Password(); has || u.Query().Has("password") {
		return backends.Scaffold{}, errors.New("--database must hold no password; the issuer gets an account of its own")
	}
	if u.User == nil {
		u.User = url.User(fmt.Sprintf("jit_%.28s", regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(u.Path[1:]), "_")))
	}
	tables := req.Lists["table"]
	if len(tables) == 0 {
		tables = []string{"REPLACE"}
	}
	if i := slices.IndexFunc(tables, func(table string) bool { return !initTable.MatchString(table) }); i >= 0 {
		return backends.Scaffold{}, fmt.Errorf("--table %q is not a plain name; write NAME or SCHEMA.NAME, or add it to issuer.yaml afterwards", tables[i])
	}
	action := func(level, description, privileges string) string {
		text := fmt.Sprintf("  - name: db.%s\n    description: %q\n    backend: db\n    labels: [private]\n    grant:\n      connections: 4\n      tables:\n", level, description+strings.Join(tables, ", ")+".")
		for _, table := range tables {
			schema, name, qualified := strings.Cut(table, ".")
			if !qualified {
				schema, name = "public", table
			}
			text += fmt.Sprintf("        - {schema: %q, name: %q, privileges: [%s]}\n", schema, name, privileges)
		}
		return text
	}
	toolLevel := "read"
	if req.Write {
		toolLevel = "write"
	}
	s := backends.Scaffold{
		Backends:   fmt.Sprintf("  - name: db\n    type: postgres\n    url: %q\n    password_file: db-password\n    lease_connections: 50 # So that leases cannot take every connection of the server.\n", u),
		Actions:    action("read", "Read the tables ", "select"),
		Policy:     "@id(\"these-tables\")\npermit (principal, action, resource == Backend::\"db\");\n",
		Tools:      "  psql: {action: db." + toolLevel + "}\n",
		NewSecrets: map[string]string{"db-password": "the password of the issuer's database account"},
		ToDo: []string{fmt.Sprintf("As the database's owner, run the SQL that `issuer setup postgres --out setup` writes. Then, with `\\password %s` in psql, set the password that is in db-password.",
			u.User.Username())},
	}
	if req.Write {
		s.Actions += action("write", "Read, add to and update the tables ", "select, insert, update")
	}
	if len(req.Lists["table"]) == 0 {
		s.ToDo = slices.Insert(s.ToDo, 0, "In issuer.yaml, list the tables that the agent may use in place of REPLACE.")
	}
	return s, nil
}
