package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/initjob"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

const (
	// initTableName stands for tables that the user has yet to name.
	initTableName = "REPLACE"
	// psqlWrites matches the arguments of commands that write.
	psqlWrites = `(?is)\b(insert\s+into|update\s.*\bset|delete\s+from|merge\s+into|for\s+update|copy\s+[^\s(]+\s*(\([^)]*\)\s*)?from)\b`
)

// initTable keeps what init puts into YAML to plain names.
var initTable = regexp.MustCompile(`^(\w+\.)?\w+$`)

// InitFlags implements backends.Initializer.
func (*Config) InitFlags() []backends.InitFlag {
	return []backends.InitFlag{
		{Name: "database", Usage: "let psql use the database at this `URL`, postgres://HOST:PORT/DATABASE"},
		{Name: "table", Usage: "a `table` of the database; repeat it for more", Repeats: true, Alone: true},
	}
}

// Init implements backends.Initializer.
func (*Config) Init(req backends.InitRequest) (s backends.Scaffold, err error) {
	backend, address, err := initBackend(req)
	if err != nil {
		return s, err
	}
	read, _ := backend.Grant("db.read").(*loginGrant)
	write, _ := backend.Grant("db.write").(*loginGrant)
	tables, err := initTables(req.Lists["table"], read)
	if err != nil {
		return s, err
	}
	readRules, writeRules, err := initRules(tables, read, write, req.Write)
	if err != nil {
		return s, err
	}
	addInitAction(&s, backend, "db.read", readRules)
	addInitAction(&s, backend, "db.write", writeRules)
	s.Tools = initjob.Tool(req, "psql", "db", "", psqlWrites)

	setup := "issuer setup " + backend.Name + " | psql -v ON_ERROR_STOP=1 "
	if backend.Driver == nil {
		s.Backends = fmt.Sprintf("  - name: db\n    type: postgres\n    url: %q\n    password_file: db-password\n"+
			"    lease_connections: 50 # So that leases cannot take every connection of the server.\n", address)
		s.NewSecrets = map[string]string{"db-password": "the password of the issuer's database account"}
		setup = "issuer setup db --with-password | psql "
	}
	if tables[0].Name == initTableName {
		s.ToDo = []string{"In issuer.yaml, list the tables that the agent may use in place of REPLACE."}
	}
	account := address.User.Username()
	address.User = nil
	s.ToDo = append(s.ToDo, "Give the issuer's account "+account+" its rights, "+
		"as the database's admin (add -U NAME, if that is not you):\n"+setup+shell.Quote(address.String()))
	return s, nil
}

// initRules returns the rules that db.read and db.write still need for the tables. Either grant may be nil. db.write
// also gets all that db.read can read, so that one statement can use several tables.
func initRules(tables []table, read, write *loginGrant, writable bool) (readRules, writeRules []tableRule, err error) {
	for _, t := range tables {
		readRules = append(readRules, read.missingRule(t, "select")...)
	}
	switch {
	case writable:
		for _, t := range tables {
			if read.restricts(t) && !write.restricts(t) {
				return nil, nil, fmt.Errorf("db.read limits the rows or columns of %s, and --write would not; "+
					"add that table to db.write by hand", t.Name)
			}
			writeRules = append(writeRules, write.missingRule(t, "select", "insert", "update")...)
		}
		for _, t := range read.wholeTables() {
			if !slices.Contains(tables, t) {
				writeRules = append(writeRules, write.missingRule(t, "select")...)
			}
		}
	case write != nil:
		for _, rule := range readRules {
			writeRules = append(writeRules, write.missingRule(rule.table(), "select")...)
		}
	}
	return readRules, writeRules, nil
}

// initBackend returns the backend of the database that req names, which may be a new one, and its URL.
func initBackend(req backends.InitRequest) (backend backends.InitBackend, address *url.URL, err error) {
	if text := req.Values["database"]; text != "" {
		if address, err = initURL(text); err != nil {
			return backend, nil, err
		}
		var same []backends.InitBackend
		for _, other := range req.Existing {
			c := other.Driver.(*Config)
			if c.host == address.Hostname() && c.port == cmp.Or(address.Port(), "5432") && c.database == address.Path[1:] {
				same = append(same, other)
			} else if other.Name == "db" || other.Grant("db.read") != nil {
				return backend, nil, fmt.Errorf("backend %s is for %s, and psql has one database in a tool map; "+
					"to add a table there, leave --database out, and for another database, "+
					"name a folder for a config of its own", other.Name, c.URL)
			}
		}
		req.Existing = same
	}
	backend, err = req.Backend("db", "db.read")
	if c, exists := backend.Driver.(*Config); exists {
		address, err = url.Parse(c.URL)
	}
	return backend, address, err
}

// initURL checks --database, and adds an account unless it names one.
func initURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" || u.Host == "" || len(u.Path) < 2 {
		return nil, errors.New("--database is not a database's URL; write postgres://HOST:PORT/DATABASE")
	}
	if _, has := u.User.Password(); has || u.Query().Has("password") {
		return nil, errors.New("--database must hold no password, and needs no user: the issuer gets an account of its own")
	}
	// People paste the URL that they use themselves, and the superuser is never meant as the issuer's account.
	if u.User == nil || u.User.Username() == "postgres" {
		u.User = url.User(fmt.Sprintf("jit_%.28s",
			regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(u.Path[1:]), "_")))
	}
	return u, nil
}

// initTables returns the tables that --table names. Without it, they are those that read has, or else a placeholder.
func initTables(names []string, read *loginGrant) (tables []table, err error) {
	for _, text := range names {
		if !initTable.MatchString(text) {
			return nil, fmt.Errorf("--table %q is not a plain name; "+
				"write NAME or SCHEMA.NAME, or add it to issuer.yaml afterwards", text)
		}
		t := table{"public", text}
		if schema, name, qualified := strings.Cut(text, "."); qualified {
			t = table{schema, name}
		}
		if !slices.Contains(tables, t) {
			tables = append(tables, t)
		}
	}
	switch {
	case tables != nil:
		return tables, nil
	case read == nil:
		return []table{{"public", initTableName}}, nil
	case read.wholeTables() == nil:
		return nil, errors.New("db.read limits each of its tables; name the ones to add with --table")
	}
	return read.wholeTables(), nil
}

func (t tableRule) table() table { return table{cmp.Or(t.Schema, "public"), t.Name} }

// restricts reports whether g, which may be nil, gives only some rows or columns of t.
func (g *loginGrant) restricts(t table) bool {
	return g != nil && slices.ContainsFunc(g.Tables, func(rule tableRule) bool {
		return rule.table() == t && (rule.Columns != nil || rule.Rows != nil)
	})
}

// wholeTables returns the tables whose every row and column g can read, whatever its arguments are. g may be nil.
func (g *loginGrant) wholeTables() (tables []table) {
	if g == nil {
		return nil
	}
	for _, rule := range g.Tables {
		if !g.restricts(rule.table()) && !strings.Contains(rule.Schema+rule.Name, "{") &&
			slices.Contains(rule.privileges, "select") {
			tables = append(tables, rule.table())
		}
	}
	return tables
}

// missingRule returns a rule with those of the privileges on t that g, which may be nil, does not give. It returns none
// if g limits the table's rows or columns, which init must not undo.
func (g *loginGrant) missingRule(t table, privileges ...string) []tableRule {
	for _, rule := range cmp.Or(g, &loginGrant{}).Tables {
		if rule.table() == t {
			privileges = slices.DeleteFunc(privileges, func(p string) bool {
				return g.restricts(t) || slices.Contains(rule.privileges, p)
			})
		}
	}
	if len(privileges) == 0 {
		return nil
	}
	return []tableRule{{Schema: t.Schema, Name: t.Name, Privileges: privileges}}
}

// addInitAction adds rules to an action, and the action with its permit if the backend lacks it.
func addInitAction(s *backends.Scaffold, backend backends.InitBackend, name string, rules []tableRule) {
	if rules == nil {
		return
	}
	s.Actions += "  - name: " + name + "\n"
	if i := slices.IndexFunc(backend.Actions, func(a backends.Action) bool { return a.Name == name }); i < 0 {
		s.Actions += fmt.Sprintf("    description: %q\n    backend: %s\n    labels: [private]\n    grant:\n"+
			"      connections: 4\n", initDescription(rules), backend.Name)
		s.Policy = strings.TrimPrefix(s.Policy+"\n"+initjob.Permit(name, name, ""), "\n")
	} else if old := backend.Actions[i].Grant.(*loginGrant).Tables; backend.Actions[i].Description == initDescription(old) {
		s.Actions += fmt.Sprintf("    description: %q\n    grant:\n", initDescription(slices.Concat(old, rules)))
		s.Replaces = append(s.Replaces, initDescription(old))
	} else {
		s.Actions += "    grant:\n"
	}
	s.Actions += "      tables:\n"
	for _, rule := range rules {
		s.Actions += fmt.Sprintf("        - {schema: %q, name: %q, privileges: [%s]}\n",
			rule.Schema, rule.Name, strings.Join(rule.Privileges, ", "))
	}
}

// initDescription names the tables that rules write, or else those that they read.
func initDescription(rules []tableRule) string {
	var read, written []string
	for _, rule := range rules {
		name := strings.TrimPrefix(rule.table().Schema+"."+rule.Name, "public.")
		read = append(read, name)
		if slices.Contains(rule.Privileges, "insert") {
			written = append(written, name)
		}
	}
	if written != nil {
		return "Read, add to and update the tables " + strings.Join(written, ", ") + "."
	}
	return "Read the tables " + strings.Join(read, ", ") + "."
}
