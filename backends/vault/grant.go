package vault

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const maxRoles = 500

var (
	// These admit nothing that has a meaning inside quotes, in SQL or in a shell.
	groupPattern = regexp.MustCompile(`^[\pL\pN_.-]+$`)
	tablePattern = regexp.MustCompile(`^([\pL\pN_-]+\.)?[\pL\pN_-]+$`)
	privileges   = []string{"SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE"}
)

// roleGrant names the Vault role of an action. What a login may do is decided by that
// role alone: the other fields tell Setup what to print, and Check what to expect.
type roleGrant struct {
	Role             string        `yaml:"role" doc:"The Vault database role, which may place enum arguments."`
	Tables           []string      `yaml:"tables" doc:"For setup only: the tables to grant, as table or schema.table."`
	Privileges       []string      `yaml:"privileges" doc:"For setup only: select (the default), insert, update, delete or truncate on those tables."`
	Group            string        `yaml:"group" doc:"For setup only: an existing database role whose rights the logins get, instead of tables."`
	StatementTimeout time.Duration `yaml:"statement_timeout" doc:"For setup only: how long one statement may run; no limit by default."`

	role binding.Template
	// roles has one entry for each combination of the arguments' values.
	roles []role
}

// role is a Vault role, with what its logins should be able to do.
type role struct {
	name, group        string
	tables, privileges []string
	statementTimeout   time.Duration
}

// rendered is a grant with its arguments filled in.
type rendered struct {
	Role string `json:"role"`
}

// Compile checks every role that the arguments can select.
func (g *roleGrant) Compile(action *binding.Action) ([]string, error) {
	switch {
	case g.Role == "":
		return nil, setting.Errorf("role", "is missing; name a role of Vault's database engine")
	case g.Group != "" && len(g.Tables) > 0:
		return nil, setting.Errorf("group", "cannot go with tables; give one or the other")
	case len(g.Privileges) > 0 && len(g.Tables) == 0:
		return nil, setting.Errorf("privileges", "needs tables; list them beside it")
	case g.StatementTimeout != 0 && (g.StatementTimeout < time.Millisecond || g.StatementTimeout > time.Hour):
		return nil, setting.Errorf("statement_timeout", "%v is out of range; write 1ms to 1h", g.StatementTimeout)
	}
	var err error
	if g.role, err = binding.ParseTemplate(g.Role, action); err != nil {
		return nil, setting.Errorf("role", "%v", err)
	}
	used := slices.Compact(slices.Sorted(slices.Values(g.role.Names())))
	choices, err := choicesOf(action, used)
	if err != nil {
		return nil, setting.Errorf("role", "%v", err)
	}
	g.roles = make([]role, len(choices))
	for i, args := range choices {
		if g.roles[i], err = g.roleFor(action, args); err != nil {
			return nil, err
		}
	}
	return used, nil
}

// choicesOf returns every combination of the named arguments' values.
func choicesOf(action *binding.Action, names []string) ([]binding.Args, error) {
	choices := []binding.Args{{}}
	for _, name := range names {
		arg := action.Arg(name)
		if arg.Type != binding.Enum || arg.List {
			return nil, fmt.Errorf("{%s} would let a caller name any role; make it an enum, and not a list", name)
		}
		if len(choices)*len(arg.Values) > maxRoles {
			return nil, fmt.Errorf("its arguments select more than %d roles; split the action", maxRoles)
		}
		var longer []binding.Args
		for _, choice := range choices {
			for _, value := range arg.Values {
				args := maps.Clone(choice)
				args[name] = value
				longer = append(longer, args)
			}
		}
		choices = longer
	}
	return choices, nil
}

func (g *roleGrant) roleFor(action *binding.Action, args binding.Args) (r role, err error) {
	fill := func(key, text string, pattern *regexp.Regexp) (string, error) {
		template, err := binding.ParseTemplate(text, action)
		if err != nil {
			return "", setting.Errorf(key, "%v", err)
		}
		name, err := expand(template, args)
		if err != nil {
			return "", setting.Errorf(key, "places an argument that role does not; place it in role too")
		}
		if !pattern.MatchString(name) {
			return "", setting.Errorf(key, "%.80q is not a name; "+
				"use letters and digits, with '.', '_' or '-' between them", name)
		}
		return name, nil
	}
	if r.name, err = fill("role", g.Role, namePattern()); err != nil {
		return r, err
	}
	if strings.EqualFold(r.name, guardRole) {
		return r, setting.Errorf("role", "%s is the issuer's own, and can end others' connections; name another", guardRole)
	}
	r.statementTimeout = g.StatementTimeout
	if g.Group != "" {
		r.group, err = fill("group", g.Group, groupPattern)
		return r, err
	}
	r.tables = make([]string, len(g.Tables))
	for i, table := range g.Tables {
		if r.tables[i], err = fill(fmt.Sprintf("tables[%d]", i), table, tablePattern); err != nil {
			return r, err
		}
	}
	for i, privilege := range g.Privileges {
		r.privileges = append(r.privileges, strings.ToUpper(privilege))
		if !slices.Contains(privileges, r.privileges[i]) {
			return r, setting.Errorf(fmt.Sprintf("privileges[%d]", i), "%.80q is not one of %s; "+
				"for other rights, name a group", privilege, strings.Join(privileges, ", "))
		}
	}
	if len(r.tables) > 0 && len(r.privileges) == 0 {
		r.privileges = []string{"SELECT"}
	}
	slices.Sort(r.tables)
	slices.Sort(r.privileges)
	return r, nil
}

// expand fills in a template that has no list argument. It does not escape the values, because its callers check the
// whole result.
func expand(template binding.Template, args binding.Args) (string, error) {
	texts, err := template.Expand(args, func(value string) (string, error) { return value, nil })
	if err != nil {
		return "", err
	}
	return texts[0], nil
}

// Render returns the role that the arguments select.
func (g *roleGrant) Render(args binding.Args) (json.RawMessage, error) {
	name, err := expand(g.role, args)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(g.roles, func(r role) bool { return r.name == name }) {
		return nil, errors.New("the arguments select no role of this action")
	}
	return json.Marshal(rendered{Role: name})
}

// rolesOf returns the roles that an action can select.
func rolesOf(action backends.Action) []role {
	if grant, ok := action.Grant.(*roleGrant); ok {
		return grant.roles
	}
	return nil
}
