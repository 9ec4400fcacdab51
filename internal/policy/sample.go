package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/cedar-policy/cedar-go/types"
	"github.com/cedar-policy/cedar-go/x/exp/ast"

	"github.com/jitissuer/jit-issuer/binding"
)

// Cedar's validator checks a rule once for each action of its schema, so the whole catalogue would make a load take
// rules times actions. But a rule can tell actions apart only by naming them, or by the types of the arguments that it
// reads. So it is checked against those it names, and one of each kind of the rest.

// uses is what a rule's conditions depend on.
type uses struct {
	actions binding.Catalogue
	// args is sorted. allArgs is true if the context or its args are used whole, as in a comparison of records.
	args    []string
	allArgs bool
}

func (l *loader) usesOf(tree *ast.Policy) uses {
	u := uses{actions: binding.Catalogue{}}
	records := 0 // Mentions of context or context.args, less those that only read one attribute of it.
	read := func(n ast.StrOpNode) {
		switch pathOf(n.Arg) {
		case "context.args":
			u.args = append(u.args, string(n.Value))
			records--
		case "context":
			records--
		}
	}
	for _, condition := range tree.Conditions {
		ast.Inspect(ast.NewNode(condition.Body), func(node ast.IsNode) bool {
			if path := pathOf(node); path == "context" || path == "context.args" {
				records++
			}
			switch n := node.(type) {
			case ast.NodeTypeHas:
				read(n.StrOpNode)
			case ast.NodeTypeAccess:
				read(n.StrOpNode)
			case ast.NodeValue:
				if entity, ok := n.Value.(types.EntityUID); ok {
					l.addAction(u.actions, entity)
				}
			}
			return true
		})
	}
	slices.Sort(u.args)
	u.args, u.allArgs = slices.Compact(u.args), records > 0
	return u
}

func (l *loader) addAction(to binding.Catalogue, entity types.EntityUID) {
	if action := l.catalogue[string(entity.ID)]; action != nil && entity.Type == actionType {
		to[action.Name] = action
	}
}

// sampleFor returns a part of the catalogue against which a rule is valid exactly if it is against the whole.
func (l *loader) sampleFor(tree *ast.Policy) binding.Catalogue {
	u := l.usesOf(tree)
	sample := u.actions
	if named, limited := scopeEntities(tree.Action); limited {
		for _, entity := range named {
			l.addAction(sample, entity)
		}
		return sample
	}
	for _, kind := range l.kindsFor(u) {
		if i := slices.IndexFunc(kind, func(a *binding.Action) bool { return sample[a.Name] == nil }); i >= 0 {
			sample[kind[i].Name] = kind[i]
		}
	}
	return sample
}

// kindsFor groups the actions by the types that they give the arguments in use. The group of those that have none of
// them is cut short once it must hold one that the rule does not name.
func (l *loader) kindsFor(u uses) [][]*binding.Action {
	key := fmt.Sprintf("%q %t %d", u.args, u.allArgs, len(u.actions))
	if u.allArgs {
		key = "all"
	}
	if kinds, known := l.kinds[key]; known {
		return kinds
	}
	candidates := l.known.actions
	if !u.allArgs {
		candidates = nil
		for _, name := range u.args {
			candidates = append(candidates, l.known.withArg[name]...)
		}
	}
	var kinds [][]*binding.Action
	index, grouped := map[string]int{}, map[*binding.Action]bool{}
	for _, action := range candidates {
		if grouped[action] {
			continue
		}
		grouped[action] = true
		shape := u.shapeOf(action)
		if _, known := index[shape]; !known {
			index[shape], kinds = len(kinds), append(kinds, nil)
		}
		kinds[index[shape]] = append(kinds[index[shape]], action)
	}
	var rest []*binding.Action
	for i := 0; i < len(l.known.actions) && len(rest) <= len(u.actions); i++ {
		if action := l.known.actions[i]; !grouped[action] {
			rest = append(rest, action)
		}
	}
	l.kinds[key] = append(kinds, rest)
	return l.kinds[key]
}

// shapeOf spells the names and Cedar types of those of an action's arguments that are in use.
func (u uses) shapeOf(action *binding.Action) string {
	var parts []string
	for _, arg := range action.Args {
		if _, used := slices.BinarySearch(u.args, arg.Name); used || u.allArgs {
			parts = append(parts, fmt.Sprintf("%s %#v", arg.Name, argType(arg)))
		}
	}
	slices.Sort(parts)
	return strings.Join(parts, ",")
}
