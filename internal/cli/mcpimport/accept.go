package mcpimport

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cedar-policy/cedar-go"
	"github.com/cedar-policy/cedar-go/x/exp/ast"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Accept pins the changes, and returns notes for the user. If a tool that was imported as a read no longer says that it
// only reads, its actions first get a rule that asks for a yes. With add, each accepted tool without an action gets one.
func Accept(
	cfg *config.Config, drivers map[string]func() backends.Driver, changes []Change, add bool,
) (notes []string, err error) {
	policy, err := cfg.PolicyFile.Read()
	if err != nil {
		return nil, err
	}
	a := acceptance{policy: policy}
	unoffered := map[string]pins.Set{}
	for _, c := range changes {
		switch actions := actionsOn(cfg, c.Backend, c.Tool); {
		case c.now != nil && actions != nil:
			a.compareHints(c, actions)
		case c.now != nil:
			if unoffered[c.Backend] == nil {
				unoffered[c.Backend] = pins.Set{}
			}
			unoffered[c.Backend][c.Tool] = c.now
		case actions != nil:
			a.note("Delete %s from the config and the policy, as its tool is gone.", strings.Join(actions, " and "))
		}
	}
	names := newNamer(cfg)
	for _, backend := range slices.Sorted(maps.Keys(unoffered)) {
		part, tools := actionsFor(backend, unoffered[backend], names)
		for _, tool := range tools {
			switch {
			case !add:
				a.note("No action offers %+.80q of %s. To offer it, add one with: grant: {tool: {name: %+.80[1]q}}",
					tool.Name, backend)
			case tool.Read:
				a.note("Added %s, which was taken for a read.", tool.Action)
			default:
				a.note("Added %s, which waits for a yes.", tool.Action)
			}
		}
		if add {
			a.parts = append(a.parts, part)
		}
	}
	if a.parts != nil {
		partsFor := func(*config.Config) ([]backends.Scaffold, error) { return a.parts, nil }
		if _, err := scaffold.Add(cfg.Path, drivers, partsFor); err != nil {
			return nil, err
		}
	}
	return a.notes, writePins(changes)
}

// acceptance collects what one call of Accept adds to the config, and tells the user.
type acceptance struct {
	policy []byte
	parts  []backends.Scaffold
	notes  []string
}

func (a *acceptance) note(format string, args ...any) {
	a.notes = append(a.notes, fmt.Sprintf(format, args...))
}

// compareHints deals with the actions of a tool that has stopped being read-only, or has become open-world.
func (a *acceptance) compareHints(c Change, actions []string) {
	wasRead, wasOpen := pins.Hints(c.was)
	isRead, isOpen := pins.Hints(c.now)
	for _, action := range actions {
		switch {
		case !isRead && isImportedRead(a.policy, action):
			rule := permit("ask", "Its server no longer says that this only reads.", " @approval", []string{action})
			a.parts = append(a.parts, backends.Scaffold{Policy: rule})
			a.note("%s no longer says that it only reads, so each call now waits for a yes.", action)
		case !isRead && wasRead:
			a.note("%s no longer says that it only reads. "+
				"Check its rules: a running issuer hides it until its next reload.", action)
		}
		if isOpen && !wasOpen {
			a.note("%s may now return what strangers wrote; give it the label untrusted.", action)
		}
	}
}

// actionsOn returns the names of the actions that offer a tool.
func actionsOn(cfg *config.Config, backend, tool string) (names []string) {
	for _, action := range cfg.Actions {
		if grant, ok := action.Grant.(pins.Grant); ok && action.Backend == backend && grant.ToolName() == tool {
			names = append(names, action.Name)
		}
	}
	return names
}

// isImportedRead reports whether the policy still has an action in a rule that an import wrote for reads. That rule
// permits it to everyone, so that a further permit allows nobody more.
func isImportedRead(policy []byte, action string) bool {
	rules, _ := cedar.NewPolicyListFromBytes("", policy) // The config has loaded with it.
	return slices.ContainsFunc(rules, func(rule *cedar.Policy) bool {
		tree := rule.AST()
		_, anyone := tree.Principal.(ast.ScopeTypeAll)
		actions, _ := tree.Action.(ast.ScopeTypeInSet)
		return rule.Effect() == cedar.Permit && strings.HasPrefix(string(rule.Annotations()["id"]), "read-") &&
			anyone && len(tree.Conditions) == 0 &&
			slices.Contains(actions.Entities, cedar.NewEntityUID("Action", cedar.String(action)))
	})
}

func writePins(changes []Change) error {
	sets := map[setting.File]pins.Set{}
	for _, c := range changes {
		if sets[c.file] == nil {
			set, err := pins.Read(c.file)
			if err != nil {
				return err
			}
			sets[c.file] = set
		}
		if c.now == nil {
			delete(sets[c.file], c.Tool)
		} else {
			sets[c.file][c.Tool] = c.now
		}
	}
	for file, set := range sets {
		text, err := set.Encode()
		if err == nil {
			err = scaffold.Replace(string(file), text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
