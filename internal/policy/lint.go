package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cedar-policy/cedar-go/types"
	"github.com/cedar-policy/cedar-go/x/exp/ast"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// names holds the actions, backends, labels and context attributes that a rule may refer to.
type names struct {
	actions          []*binding.Action
	backends, labels map[string]bool
	context          []string
	// withArg lists the actions that have an argument, and withValue names one whose enum has a value.
	withArg   map[string][]*binding.Action
	withValue map[argValueKey]*binding.Action
}

type argValueKey struct {
	arg   string
	value any
}

func namesIn(catalogue binding.Catalogue) names {
	n := names{backends: map[string]bool{}, labels: map[string]bool{}}
	n.withArg, n.withValue = map[string][]*binding.Action{}, map[argValueKey]*binding.Action{}
	for _, name := range slices.Sorted(maps.Keys(catalogue)) {
		action := catalogue[name]
		n.actions = append(n.actions, action)
		for _, arg := range action.Args {
			n.withArg[arg.Name] = append(n.withArg[arg.Name], action)
			for _, value := range arg.Values {
				n.withValue[argValueKey{arg.Name, value}] = action
			}
		}
		n.backends[action.Backend] = true
		for _, label := range action.Labels {
			n.labels[label] = true
		}
	}
	for name := range contextType(nil) {
		n.context = append(n.context, string(name))
	}
	return n
}

// lint reports the parts of a rule that are valid Cedar but could never match, such as a misspelt action.
func (l *loader) lint(tree *ast.Policy) {
	before := len(l.faults)
	for _, node := range []ast.IsScopeNode{tree.Principal, tree.Action, tree.Resource} {
		named, _ := scopeEntities(node)
		for _, entity := range named {
			l.lintEntity(entity)
		}
	}
	actions := l.known.actions
	named, limited := scopeEntities(tree.Action)
	l.anyAction = !limited || len(l.faults) > before
	if !l.anyAction {
		actions = nil
		for _, entity := range named {
			if action := l.catalogue[string(entity.ID)]; action != nil {
				actions = append(actions, action)
			}
		}
	}
	resources, _ := scopeEntities(tree.Resource)
	if len(resources) == 1 && len(l.faults) == before && (limited || resources[0].Type != backendType) {
		backend := string(resources[0].ID)
		if !slices.ContainsFunc(actions, func(a *binding.Action) bool { return a.Backend == backend }) {
			l.faultf(strconv.Quote(backend),
				"no action of this rule uses %s; name the action's own backend, or write plain resource", resources[0])
		}
	}
	for _, condition := range tree.Conditions {
		ast.Inspect(ast.NewNode(condition.Body), func(node ast.IsNode) bool {
			l.lintNode(node, actions)
			return len(l.faults) <= maxFaults
		})
	}
}

func (l *loader) lintNode(node ast.IsNode, actions []*binding.Action) {
	switch n := node.(type) {
	case ast.NodeValue:
		if entity, ok := n.Value.(types.EntityUID); ok {
			l.lintEntity(entity)
		}
	case ast.NodeTypeHas:
		l.lintAttribute(n.StrOpNode, actions)
	case ast.NodeTypeAccess:
		l.lintAttribute(n.StrOpNode, actions)
	case ast.NodeTypeHasTag:
		l.faultf("hasTag", "nothing has tags; use groups, or the context")
	case ast.NodeTypeEquals:
		l.lintComparison(n.BinaryNode, actions)
	case ast.NodeTypeNotEquals:
		l.lintComparison(n.BinaryNode, actions)
	case ast.NodeTypeIn:
		l.lintComparison(n.BinaryNode, actions)
	case ast.NodeTypeContains:
		l.lintComparison(n.BinaryNode, actions)
	case ast.NodeTypeContainsAll:
		l.lintComparison(n.BinaryNode, actions)
	case ast.NodeTypeContainsAny:
		l.lintComparison(n.BinaryNode, actions)
	}
	if n, ok := node.(ast.NodeTypeEquals); ok && pathOf(n.Left) == "principal" {
		for _, value := range literals(n.Right) {
			if entity, ok := value.(types.EntityUID); ok && entity.Type == groupType {
				l.faultf(entity.String(), "a principal never equals a group; write principal in %s", entity)
			}
		}
	}
}

func (l *loader) lintEntity(entity types.EntityUID) {
	id := string(entity.ID)
	near := strconv.Quote(id)
	switch entity.Type {
	case actionType:
		if l.catalogue[id] == nil {
			l.faultf(near, "there is no action %.80q; %s", id, setting.Suggest(id, slices.Collect(maps.Keys(l.catalogue))))
		}
	case backendType:
		if !l.known.backends[id] {
			l.faultf(near, "no action uses a backend %.80q; %s", id, setting.Suggest(id, slices.Collect(maps.Keys(l.known.backends))))
		}
	case principalType, groupType, agentType:
		provider, subject, _ := strings.Cut(id, ":")
		switch {
		case subject == "" || binding.CheckName(provider) != nil:
			l.faultf(near, `%.100s names no provider; write %s::"PROVIDER:NAME"`, entity, entity.Type)
		case subject == "*":
			l.faultf(near, "%s is not a wildcard; name one, or leave the test out", entity)
		default:
			l.identityRefs = append(l.identityRefs, identityRef{entity, l.location(near)})
		}
	default:
		kinds := []string{string(principalType), string(groupType), string(agentType), string(backendType), string(actionType)}
		l.faultf(near, "%.80s is not a type; %s", entity.Type, setting.Suggest(string(entity.Type), kinds))
	}
}

func (l *loader) location(near string) string {
	return fmt.Sprintf("%s:%d", l.file, l.source.lineOf(near))
}

func (l *loader) lintAttribute(n ast.StrOpNode, actions []*binding.Action) {
	name := string(n.Value)
	switch owner := pathOf(n.Arg); owner {
	case "context":
		if !slices.Contains(l.known.context, name) {
			l.faultf(name, "context has no %.80q; %s", name, setting.Suggest(name, l.known.context))
		}
	case "context.args":
		if len(l.withArg(name, actions)) > 0 {
			return
		}
		known := map[string]bool{}
		for _, action := range actions {
			for _, arg := range action.Args {
				known[arg.Name] = true
			}
		}
		l.faultf(name, "no action of this rule has an argument %.80q; %s",
			name, setting.Suggest(name, slices.Collect(maps.Keys(known))))
	case "principal":
		l.lintClaim(name)
	case "":
		if literal, ok := n.Arg.(ast.NodeValue); ok && len(l.claims) > 0 {
			l.faultf(name, "%.100s has no %.80q; only the request's own principal has claims", literal.Value.MarshalCedar(), name)
		}
	case "action", "resource", "context.agent":
		l.faultf(name, "%s has no attributes, so no %.80q; use groups, or the context", owner, name)
	}
}

// withArg returns those of a rule's actions that have an argument.
func (l *loader) withArg(name string, actions []*binding.Action) []*binding.Action {
	if l.anyAction {
		return l.known.withArg[name]
	}
	return slices.DeleteFunc(slices.Clone(actions), func(a *binding.Action) bool { return a.Arg(name) == nil })
}

// lintComparison checks the literals that a variable is compared with, on either side.
func (l *loader) lintComparison(n ast.BinaryNode, actions []*binding.Action) {
	path, values := pathOf(n.Left), literals(n.Right)
	if path == "" {
		path, values = pathOf(n.Right), literals(n.Left)
	}
	arg, isArg := strings.CutPrefix(path, "context.args.")
	for _, value := range values {
		text, isText := value.(types.String)
		entity, _ := value.(types.EntityUID)
		switch {
		case isArg:
			l.lintArgValue(arg, value, actions)
		case path == "context.seen" && isText && !l.known.labels[string(text)]:
			l.warnings = append(l.warnings, fmt.Sprintf(
				"%s: no action has the label %.80q, so it is seen only if a front end declares it; check the spelling",
				l.location(value.String()), string(text)))
		case path == "context.agent" && entity.Type != agentType:
			l.faultf(path, `context.agent is never %.100s; compare it with Agent::"PROVIDER:NAME"`, value.MarshalCedar())
		case path == "principal" && entity.Type != principalType && entity.Type != groupType:
			l.faultf(string(value.MarshalCedar()),
				"principal is never %.100s; compare it with a Principal or a Group", value.MarshalCedar())
		}
	}
}

// lintArgValue reports a literal that no action accepts for the argument, or that is not in canonical form. Such a
// literal would equal no argument of any call.
func (l *loader) lintArgValue(name string, value types.Value, actions []*binding.Action) {
	plain := plainValue(value)
	actions = l.withArg(name, actions)
	if action := l.known.withValue[argValueKey{name, plain}]; action != nil && l.anyAction {
		actions = []*binding.Action{action}
	}
	why := ""
	for _, action := range actions {
		limits, err := binding.Limits{{Type: action.Name, Args: binding.Args{name: plain}}}.Canonical(l.catalogue)
		switch {
		case err != nil:
			why = strings.TrimPrefix(err.Error(), "entry 0: ")
		case limits[0].Args.Texts(name)[0] != fmt.Sprint(plain):
			why = fmt.Sprintf("write its canonical form, %q", limits[0].Args.Texts(name)[0])
		default:
			return
		}
	}
	if why != "" {
		l.faultf(string(value.MarshalCedar()), "context.args.%s is never %.100s; %s", name, value.MarshalCedar(), why)
	}
}

// pathOf returns "context.args.to" for that expression. It returns "" for one
// that does not start with a variable, or is longer than any that exists.
func pathOf(node ast.IsNode) string {
	path := ""
	for range 3 {
		switch n := node.(type) {
		case ast.NodeTypeVariable:
			return string(n.Name) + path
		case ast.NodeTypeAccess:
			node, path = n.Arg, "."+string(n.Value)+path
		}
	}
	return ""
}

// literals returns the value of a literal, or those in a set.
func literals(node ast.IsNode) []types.Value {
	var values []types.Value
	switch n := node.(type) {
	case ast.NodeValue:
		values = append(values, n.Value)
	case ast.NodeTypeSet:
		for _, element := range n.Elements {
			values = append(values, literals(element)...)
		}
	}
	return values
}
