package policy

import (
	"slices"

	"github.com/cedar-policy/cedar-go/types"
	"github.com/cedar-policy/cedar-go/x/exp/ast"
	"github.com/cedar-policy/cedar-go/x/exp/eval"
)

// partial evaluates rules for a request of which only the principal, the action, the agent, the turn and some arguments
// are known. A rule that would fail may be given any value, since a failure refuses the call.
type partial struct {
	permits, forbids []ast.IsNode
	env              eval.Env
	agent            string
	turn             int
	args             types.RecordMap
}

// truth is a value of three-valued logic. Its order makes && the least of two, and || the greatest.
type truth int

const (
	never truth = iota - 1
	maybe
	always
)

// knowing returns q with those arguments known.
func (q partial) knowing(args types.RecordMap) partial {
	q.args = args
	q.env.Context = types.NewRecord(types.RecordMap{
		"agent": uid(agentType, q.agent), "turn": types.Long(q.turn), "args": types.NewRecord(args),
	})
	return q
}

// possible reports whether a permit could match, with no forbid that is sure to.
func (q partial) possible() bool {
	return slices.ContainsFunc(q.permits, func(rule ast.IsNode) bool { return q.truthOf(rule) != never }) &&
		!slices.ContainsFunc(q.forbids, func(rule ast.IsNode) bool { return q.truthOf(rule) == always })
}

func (q partial) truthOf(node ast.IsNode) truth {
	switch n := node.(type) {
	case ast.NodeTypeAnd:
		return min(q.truthOf(n.Left), q.truthOf(n.Right))
	case ast.NodeTypeOr:
		return max(q.truthOf(n.Left), q.truthOf(n.Right))
	case ast.NodeTypeNot:
		return -q.truthOf(n.Arg)
	case ast.NodeTypeIfThenElse:
		condition := q.truthOf(n.If)
		return max(min(condition, q.truthOf(n.Then)), min(-condition, q.truthOf(n.Else)))
	}
	switch q.valueOf(node) {
	case types.True:
		return always
	case types.False:
		return never
	}
	return maybe
}

// valueOf returns the value of an expression that reads only what is known, and otherwise nil.
func (q partial) valueOf(node ast.IsNode) types.Value {
	known := true
	ast.Inspect(ast.NewNode(node), func(part ast.IsNode) bool {
		if name, isArg := argRead(part); isArg {
			known = known && q.args[name] != nil
			return false
		}
		if name, isPart := contextRead(part); isPart {
			known = known && (name == "agent" || name == "turn")
			return false
		}
		known = known && !isContext(part)
		return known
	})
	if !known {
		return nil
	}
	value, err := eval.Eval(node, q.env)
	if err != nil {
		return nil
	}
	return value
}

// reads reports whether any rule names the argument.
func (q partial) reads(arg string) (found bool) {
	for _, rule := range slices.Concat(q.permits, q.forbids) {
		ast.Inspect(ast.NewNode(rule), func(part ast.IsNode) bool {
			found = found || isArg(part, arg)
			return !found
		})
	}
	return found
}

// valuesFor returns values that include all those of the argument, or of its items, for which a condition can hold.
// bounded is false if it knows of no such list.
func (q partial) valuesFor(node ast.IsNode, arg string) (values []any, bounded bool) {
	switch n := node.(type) {
	case ast.NodeTypeAnd:
		left, leftBounded := q.valuesFor(n.Left, arg)
		right, rightBounded := q.valuesFor(n.Right, arg)
		if leftBounded && rightBounded {
			return Common(left, right), true
		}
		return append(left, right...), leftBounded || rightBounded
	case ast.NodeTypeOr:
		left, leftBounded := q.valuesFor(n.Left, arg)
		right, rightBounded := q.valuesFor(n.Right, arg)
		if leftBounded && rightBounded {
			return append(left, right...), true
		}
		return nil, false
	case ast.NodeTypeEquals:
		if isArg(n.Left, arg) {
			return itemsOf(q.valueOf(n.Right))
		}
		if isArg(n.Right, arg) {
			return itemsOf(q.valueOf(n.Left))
		}
	case ast.NodeTypeContains:
		if isArg(n.Right, arg) {
			return itemsOf(q.valueOf(n.Left))
		}
	case ast.NodeTypeContainsAll:
		if isArg(n.Right, arg) {
			return itemsOf(q.valueOf(n.Left))
		}
	}
	return nil, q.truthOf(node) == never
}

// itemsOf returns a value, or the items of a set, as canonical values of arguments.
func itemsOf(value types.Value) (items []any, known bool) {
	if plain := plainValue(value); plain != nil {
		return []any{plain}, true
	}
	set, isSet := value.(types.Set)
	if !isSet {
		return nil, false
	}
	for item := range set.All() {
		some, _ := itemsOf(item) // No argument can equal an item of another type.
		items = append(items, some...)
	}
	return items, true
}

func isContext(node ast.IsNode) bool {
	variable, ok := node.(ast.NodeTypeVariable)
	return ok && variable.Name == "context"
}

// contextRead returns NAME if the node is context.NAME.
func contextRead(node ast.IsNode) (name types.String, ok bool) {
	access, ok := node.(ast.NodeTypeAccess)
	return access.Value, ok && isContext(access.Arg)
}

// argRead returns NAME if the node is context.args.NAME.
func argRead(node ast.IsNode) (name types.String, ok bool) {
	access, _ := node.(ast.NodeTypeAccess)
	part, ok := contextRead(access.Arg)
	return access.Value, ok && part == "args"
}

func isArg(node ast.IsNode, arg string) bool {
	name, ok := argRead(node)
	return ok && string(name) == arg
}
