package postgres

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/backends/internal/pgguard"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	defaultConnections = 10
	maxConnections     = 1000
	maxSettings        = 32
)

// settingPattern is the name of an application's own setting. PostgreSQL's have no dot.
var settingPattern = lazy.Regexp(`^[a-z_][a-z0-9_]{0,62}(\.[a-z_][a-z0-9_]{0,62}){1,3}$`)

// compileSettings checks what the login's connections start with.
func (g *loginGrant) compileSettings(action *binding.Action) (err error) {
	switch {
	case g.Connections < 0 || g.Connections > maxConnections:
		return setting.Errorf("connections", "%d is out of range; write 1 to %d", g.Connections, maxConnections)
	case g.StatementTimeout != 0 && (g.StatementTimeout < time.Millisecond || g.StatementTimeout > time.Hour):
		return setting.Errorf("statement_timeout", "%s is out of range; write 1ms to 1h", g.StatementTimeout)
	case len(g.SearchPath) > maxSettings:
		return setting.Errorf("search_path", "has more than %d schemas; list fewer", maxSettings)
	case len(g.Settings) > maxSettings:
		return setting.Errorf("settings", "has more than %d entries; give fewer", maxSettings)
	}
	g.searchPath = make([]binding.Template, len(g.SearchPath))
	for i, schema := range g.SearchPath {
		key := fmt.Sprintf("search_path[%d]", i)
		if g.searchPath[i], err = parseName(schema, action); err != nil {
			return setting.Errorf(key, "%v", err)
		}
		if lists := listsIn(g.searchPath[i], action); len(lists) > 0 {
			return setting.Errorf(key, "cannot place the list {%s}; take one value", lists[0])
		}
	}
	g.settings = map[string]binding.Template{}
	for _, name := range slices.Sorted(maps.Keys(g.Settings)) {
		if !settingPattern().MatchString(name) {
			return setting.Errorf("settings", "%.80q is not an application's setting; "+
				"write it in lower case with a dot, as in app.tenant", name)
		}
		if g.settings[name], err = parseValue("settings."+name, g.Settings[name], action); err != nil {
			return err
		}
	}
	return nil
}

// renderSettings renders all of the grant but its tables.
func (g *loginGrant) renderSettings(args binding.Args) (rendered, error) {
	grant := rendered{
		Connections: g.Connections, StatementTimeoutMS: g.StatementTimeout.Milliseconds(), Settings: map[string]string{},
	}
	for _, template := range g.searchPath {
		schemas, err := expandNames("schema", args, template)
		if err != nil {
			return grant, err
		}
		grant.SearchPath = append(grant.SearchPath, schemas[0])
	}
	for name, template := range g.settings {
		values, err := template.Expand(args, verbatim)
		if err != nil {
			return grant, err
		}
		grant.Settings[name] = values[0]
	}
	return grant, nil
}

func (g rendered) connectionLimit() int { return cmp.Or(g.Connections, defaultConnections) }

// setClauses returns what follows SET in each ALTER ROLE of the login.
func (g rendered) setClauses() (clauses []string) {
	if g.StatementTimeoutMS > 0 {
		clauses = append(clauses, fmt.Sprint("statement_timeout = ", g.StatementTimeoutMS))
	}
	if len(g.SearchPath) > 0 {
		schemas := make([]string, len(g.SearchPath))
		for i, schema := range g.SearchPath {
			schemas[i] = quote(schema)
		}
		clauses = append(clauses, "search_path = "+strings.Join(schemas, ", "))
	}
	for name, value := range g.Settings {
		clauses = append(clauses, quoteSetting(name)+" = "+pgguard.Literal(value))
	}
	return clauses
}

func quoteSetting(name string) string { return strings.ReplaceAll(quote(name), ".", `"."`) }
