package postgres

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// rowRule limits a login to the rows that have one value in one column, or whose parent it can see.
type rowRule struct {
	Column string `yaml:"column" doc:"The column that says whose a row is."`
	Equals string `yaml:"equals" doc:"The value that it must have, which may place arguments."`
	Parent string `yaml:"parent" doc:"Instead of equals: another table of the grant, with rows of its own, that the column is a foreign key to."`
}

// rowLimit is a rowRule with its arguments filled in.
type rowLimit struct {
	Column string `json:"column"`
	Equals string `json:"equals,omitempty"`
	Parent table  `json:"parent,omitzero"`
}

func (l rowLimit) hasParent() bool { return l.Parent != table{} }

// policyKey distinguishes the policies of one table. Their names are made from it, so it must never change.
func (l rowLimit) policyKey() string { return policyKey(l.Column, l.hasParent()) }

func policyKey(column string, hasParent bool) string {
	if hasParent {
		return column + "\nparent" // No column's name holds a line break.
	}
	return column
}

func (t *tableRule) compileRows(at string, action *binding.Action) error {
	if t.Rows == nil {
		return nil
	}
	err := checkIdentifier(t.Rows.Column)
	switch {
	case err != nil:
		return setting.Errorf(at+"rows.column", "%v", err)
	case strings.ContainsAny(t.Rows.Column, "{}"):
		return setting.Errorf(at+"rows.column",
			"cannot place an argument, or the caller would choose its own limit; name one column")
	case t.Rows.Parent != "" && t.Rows.Equals != "":
		return setting.Errorf(at+"rows.parent", "cannot go with equals; give one or the other")
	case t.Rows.Parent != "":
		return nil
	}
	t.equals, err = parseValue(at+"rows.equals", t.Rows.Equals, action)
	return err
}

// parseValue parses the template of one value, which is under key in the config.
func parseValue(key, text string, action *binding.Action) (binding.Template, error) {
	if text == "" || strings.ContainsFunc(text, unicode.IsControl) {
		return binding.Template{}, setting.Errorf(key, `needs one line of text; place an argument, as in "{customer}"`)
	}
	template, err := binding.ParseTemplate(text, action)
	if err != nil {
		return template, setting.Errorf(key, "%v", err)
	}
	if lists := listsIn(template, action); len(lists) > 0 {
		return template, setting.Errorf(key, "cannot place the list {%s}; take one value", lists[0])
	}
	return template, nil
}

// linkParents finds the entry that each rows.parent names, and sees that every chain of them ends at an equals.
func (g *loginGrant) linkParents(action *binding.Action) error {
	for i := range g.Tables {
		child := &g.Tables[i]
		if child.Rows == nil || child.Rows.Parent == "" {
			continue
		}
		key := tableKey(i) + "rows.parent"
		child.parent = g.findParent(child)
		switch {
		case child.parent == nil:
			return setting.Errorf(key, "%.80q is not among the grant's tables; "+
				"list it with rows, and write SCHEMA.NAME here if its schema is another", child.Rows.Parent)
		case child.parent.Rows == nil:
			return setting.Errorf(key, "%.80q has no rows, so it would limit nothing; give it rows", child.Rows.Parent)
		case len(listsIn(child.parent.name, action)) > 0:
			return setting.Errorf(key, "%.80q is a list of tables; name one", child.Rows.Parent)
		}
	}
	for i := range g.Tables {
		for t, steps := &g.Tables[i], 0; t != nil; t, steps = t.parent, steps+1 {
			if steps == len(g.Tables) {
				return setting.Errorf(tableKey(i)+"rows.parent",
					"leads in a circle; end the chain at a table whose rows has equals")
			}
		}
	}
	return nil
}

func (g *loginGrant) findParent(child *tableRule) *tableRule {
	i := slices.IndexFunc(g.Tables, func(t tableRule) bool {
		schema := cmp.Or(t.Schema, "public")
		return schema == cmp.Or(child.Schema, "public") && t.Name == child.Rows.Parent ||
			schema+"."+t.Name == child.Rows.Parent
	})
	if i < 0 {
		return nil
	}
	return &g.Tables[i]
}

func (t *tableRule) renderRows(args binding.Args) (rowLimit, error) {
	if t.Rows == nil {
		return rowLimit{}, nil
	}
	if t.parent == nil {
		values, err := t.equals.Expand(args, verbatim)
		if err != nil {
			return rowLimit{}, err
		}
		return rowLimit{Column: t.Rows.Column, Equals: values[0]}, nil
	}
	schemas, schemaErr := expandNames("schema", args, t.parent.schema)
	names, nameErr := expandNames("table", args, t.parent.name)
	if err := cmp.Or(schemaErr, nameErr); err != nil {
		return rowLimit{}, err
	}
	return rowLimit{Column: t.Rows.Column, Parent: table{schemas[0], names[0]}}, nil
}
