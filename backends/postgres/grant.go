package postgres

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	// maxIdentifier is the length at which PostgreSQL truncates a name, which could turn it into another object's
	// name.
	maxIdentifier = 63
	// maxRights bounds the privileges on tables and columns of one login.
	maxRights = 500
)

var privileges = []string{"select", "insert", "update", "delete", "truncate"}

// loginGrant is all that an action's login may do.
type loginGrant struct {
	Tables           []tableRule       `yaml:"tables" doc:"The tables and views that the login may use."`
	Connections      int               `yaml:"connections" doc:"How many connections the login may hold at once; 10 by default."`
	StatementTimeout time.Duration     `yaml:"statement_timeout" doc:"The statement_timeout that its connections start with. The login can change it."`
	SearchPath       []string          `yaml:"search_path" doc:"The schemas that its connections start with, which may place arguments. The login can change them."`
	Settings         map[string]string `yaml:"settings" doc:"Settings such as app.tenant that its connections start with, which may place arguments. The login can change them."`

	searchPath []binding.Template
	settings   map[string]binding.Template
}

// tableRule is some privileges on a table or view. Names are spelled as PostgreSQL
// stores them, without quotes.
type tableRule struct {
	Schema     string   `yaml:"schema" doc:"The table's schema, which may place arguments; public by default."`
	Name       string   `yaml:"name" doc:"The table's name, which may place arguments."`
	Columns    []string `yaml:"columns" doc:"The only columns that the privileges cover, which may place arguments; all by default."`
	Privileges []string `yaml:"privileges" doc:"select (the default), insert, update, delete or truncate."`
	Rows       *rowRule `yaml:"rows" doc:"The only rows that the login may read or write."`

	schema, name, equals binding.Template
	columns              []binding.Template
	privileges           []string
	// parent is the entry that Rows.Parent names.
	parent *tableRule
}

// rendered is a grant with its arguments filled in.
type rendered struct {
	Tables             []access          `json:"tables"`
	Connections        int               `json:"connections,omitempty"`
	StatementTimeoutMS int64             `json:"statement_timeout_ms,omitempty"`
	SearchPath         []string          `json:"search_path,omitempty"`
	Settings           map[string]string `json:"settings,omitempty"`
}

// table names a table or view.
type table struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

// String is the name for SQL.
func (t table) String() string { return quote(t.Schema) + "." + quote(t.Name) }

// access is a tableRule for one table, with its arguments filled in.
type access struct {
	table
	Columns    []string `json:"columns,omitempty"`
	Privileges []string `json:"privileges"`
	Rows       rowLimit `json:"rows,omitzero"`
}

// reads reports whether the grant may select a column of a table.
func (g rendered) reads(t table, column string) bool {
	return slices.ContainsFunc(g.Tables, func(a access) bool {
		return a.table == t && slices.Contains(a.Privileges, "select") &&
			(a.Columns == nil || slices.Contains(a.Columns, column))
	})
}

// Compile checks all that does not depend on the arguments' values.
func (g *loginGrant) Compile(action *binding.Action) ([]string, error) {
	if len(g.Tables) == 0 {
		return nil, setting.Errorf("tables", "is missing; list at least one, as in [{name: orders}]")
	}
	var used []string
	for i := range g.Tables {
		t, at := &g.Tables[i], tableKey(i)
		if err := cmp.Or(t.compileNames(at, action), t.compileRows(at, action), t.compilePrivileges(at)); err != nil {
			return nil, err
		}
		for _, template := range append([]binding.Template{t.schema, t.name, t.equals}, t.columns...) {
			used = append(used, template.Names()...)
		}
	}
	// An argument that only a setting places narrows nothing, as the login can change its settings.
	if err := cmp.Or(g.linkParents(action), g.compileSettings(action)); err != nil {
		return nil, err
	}
	if len(used) == 0 {
		if _, err := g.renderTables(nil); err != nil {
			return nil, setting.Errorf("tables", "%v", err)
		}
	}
	slices.Sort(used)
	return slices.Compact(used), nil
}

func tableKey(i int) string { return fmt.Sprintf("tables[%d].", i) }

// compileNames parses the schema, the name and the columns. Here and below, at is the start of the rule's config
// keys, for errors.
func (t *tableRule) compileNames(at string, action *binding.Action) error {
	var err error
	if t.schema, err = parseName(cmp.Or(t.Schema, "public"), action); err != nil {
		return setting.Errorf(at+"schema", "%v", err)
	}
	if lists := listsIn(t.schema, action); len(lists) > 0 {
		return setting.Errorf(at+"schema", "cannot place the list {%s}; take one value", lists[0])
	}
	if t.name, err = parseName(t.Name, action); err != nil {
		return setting.Errorf(at+"name", "%v", err)
	}
	if t.Columns != nil && len(t.Columns) == 0 {
		return setting.Errorf(at+"columns", "is empty; list some, or leave it out to grant all")
	}
	t.columns = make([]binding.Template, len(t.Columns))
	for i, column := range t.Columns {
		key := fmt.Sprintf("columns[%d]", i)
		if t.columns[i], err = parseName(column, action); err != nil {
			return setting.Errorf(at+key, "%v", err)
		}
		for _, list := range listsIn(t.columns[i], action) {
			if slices.Contains(t.name.Names(), list) {
				return setting.Errorf(at+key, "would give each table of the list {%s} the columns of the others; "+
					"use two arguments", list)
			}
		}
	}
	return nil
}

func (t *tableRule) compilePrivileges(at string) error {
	t.privileges = nil
	if t.Privileges == nil {
		t.privileges = []string{"select"}
	} else if len(t.Privileges) == 0 {
		return setting.Errorf(at+"privileges", "is empty; list some, or leave it out to grant select")
	}
	for i, written := range t.Privileges {
		key, privilege := fmt.Sprintf("privileges[%d]", i), strings.ToLower(written)
		switch {
		case !slices.Contains(privileges, privilege):
			return setting.Errorf(at+key, "%.80q is not a privilege; %s", written, setting.Suggest(privilege, privileges))
		case privilege == "truncate" && t.Rows != nil:
			return setting.Errorf(at+key, "truncate ignores rows and empties the table; grant delete")
		case (privilege == "delete" || privilege == "truncate") && t.Columns != nil:
			return setting.Errorf(at+key, "%s removes every column; list the table again for it, without columns", privilege)
		}
		t.privileges = append(t.privileges, privilege)
	}
	t.privileges = slices.Compact(slices.Sorted(slices.Values(t.privileges)))
	return nil
}

// parseName parses the template of a name. It refuses one that is not a valid name even with one-letter arguments.
func parseName(text string, action *binding.Action) (binding.Template, error) {
	template, err := binding.ParseTemplate(text, action)
	if err != nil {
		return template, err
	}
	return template, checkIdentifier(strings.Join(template.Literals(), "x"))
}

// listsIn returns the list arguments that a template uses.
func listsIn(template binding.Template, action *binding.Action) []string {
	return slices.DeleteFunc(slices.Clone(template.Names()), func(name string) bool { return !action.Arg(name).List })
}

func checkIdentifier(name string) error {
	switch {
	case name == "":
		return errors.New("is missing; write the name as PostgreSQL stores it")
	case len(name) > maxIdentifier:
		return fmt.Errorf("is longer than PostgreSQL's %d bytes; write the name as PostgreSQL stores it", maxIdentifier)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("must be one line of UTF-8 text, with no control characters")
	}
	return nil
}

// Render returns the login's tables and settings.
func (g *loginGrant) Render(args binding.Args) (json.RawMessage, error) {
	grant, settingsErr := g.renderSettings(args)
	tables, tablesErr := g.renderTables(args)
	if err := cmp.Or(tablesErr, settingsErr); err != nil {
		return nil, err
	}
	grant.Tables = tables
	return json.Marshal(grant)
}

// renderTables returns each table that the arguments select, with its columns, privileges and rows.
func (g *loginGrant) renderTables(args binding.Args) ([]access, error) {
	var tables []access
	limits, rights := map[table]rowLimit{}, 0
	for i := range g.Tables {
		selected, err := g.Tables[i].render(args)
		if err != nil {
			return nil, err
		}
		for _, a := range selected {
			// A row limit covers all that a login does with the table, so entries cannot differ in it.
			if other, listed := limits[a.table]; listed && other != a.Rows {
				return nil, fmt.Errorf("table %s comes twice with different rows; one login has one limit on a table", a)
			}
			limits[a.table] = a.Rows
			rights += len(a.Privileges) * max(len(a.Columns), 1)
			if rights > maxRights {
				return nil, fmt.Errorf("that is more than %d privileges on tables and columns; ask for fewer at once",
					maxRights)
			}
		}
		tables = append(tables, selected...)
	}
	return tables, nil
}

func (t *tableRule) render(args binding.Args) ([]access, error) {
	schemas, schemaErr := expandNames("schema", args, t.schema)
	names, nameErr := expandNames("table", args, t.name)
	columns, columnErr := expandNames("column", args, t.columns...)
	rows, rowsErr := t.renderRows(args)
	if err := cmp.Or(schemaErr, nameErr, columnErr, rowsErr); err != nil {
		return nil, err
	}
	selected := make([]access, len(names))
	for i, name := range names {
		selected[i] = access{table: table{schemas[0], name}, Columns: columns, Privileges: t.privileges, Rows: rows}
	}
	return selected, nil
}

func expandNames(kind string, args binding.Args, templates ...binding.Template) ([]string, error) {
	var names []string
	for _, template := range templates {
		placed, err := template.Expand(args, verbatim)
		if err != nil {
			return nil, err
		}
		for _, name := range placed {
			if err := checkIdentifier(name); err != nil {
				return nil, fmt.Errorf("%s %.80q %w", kind, name, err)
			}
		}
		names = append(names, placed...)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// verbatim is an encoder that changes nothing. That is safe because a whole name or value is quoted, or sent as a
// query parameter, where it goes to PostgreSQL.
func verbatim(value string) (string, error) { return value, nil }
