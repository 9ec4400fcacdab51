package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/cedar-policy/cedar-go/types"
	"github.com/cedar-policy/cedar-go/x/exp/ast"
	"github.com/cedar-policy/cedar-go/x/exp/eval"

	"github.com/jitissuer/jit-issuer/binding"
)

// Narrow reports whether DecideChain could allow some call of an action, whatever the time and the labels. req has only
// the arguments that are known. choices has the values that others may take, or a list's items; Narrow removes those
// that are sure to be refused, and adds the arguments that the policy limits. What it cannot know, it leaves.
func (p *Policy) Narrow(agents []string, req Request, choices map[string][]any) bool {
	action := p.catalogue[req.Call.Type]
	attributes, err := p.attributesOf(req.Claims)
	if action == nil || err != nil {
		return false
	}
	known := entitiesOf(req)
	known.principal.Attributes = attributes
	q := partial{args: types.RecordMap{}, env: eval.Env{
		Entities: known, Principal: known.principal.UID,
		Action: uid(actionType, action.Name), Resource: uid(backendType, action.Backend),
	}}
	for name, value := range req.Call.Args {
		q.args[types.String(name)] = argValue(action.Arg(name).Type, action.Arg(name).List, value)
	}
	for _, r := range p.candidates(req) {
		rule := eval.PolicyToNode(r.tree()).AsIsNode()
		if r.tree().Effect == ast.EffectPermit {
			q.permits = append(q.permits, rule)
		} else {
			q.forbids = append(q.forbids, rule)
		}
	}
	parentTurns := binding.ParentTurns(req.Session)
	for i, agent := range agents {
		if i > 0 && i <= len(parentTurns) { // As in DecideChain.
			req.Turn = parentTurns[i-1]
		}
		q.agent, q.turn = agentInPolicy(req.Principal, agent), req.Turn
		if !q.knowing(q.args).narrow(action, choices) {
			return false
		}
	}
	return true
}

func (q partial) narrow(action *binding.Action, choices map[string][]any) bool {
	if !q.possible() {
		return false
	}
	for i := range action.Args {
		arg := &action.Args[i]
		if arg.FromClaim != "" || !q.reads(arg.Name) {
			continue
		}
		values, bounded := q.candidates(arg, choices)
		if !bounded {
			continue
		}
		// A rule sees a list whole, so one item cannot be tried by itself.
		if !arg.List {
			values = slices.DeleteFunc(slices.Clone(values), func(value any) bool {
				args := maps.Clone(q.args)
				args[types.String(arg.Name)] = argValue(arg.Type, false, value)
				return args[types.String(arg.Name)] == nil || !q.knowing(args).possible()
			})
		}
		if len(values) == 0 {
			return false
		}
		choices[arg.Name] = values
	}
	return true
}

// candidates returns the values that an argument may take by its type, the choices so far and the permits.
func (q partial) candidates(arg *binding.Arg, choices map[string][]any) (values []any, bounded bool) {
	values, bounded = choices[arg.Name]
	switch {
	case bounded:
	case arg.Type == binding.Bool:
		values, bounded = []any{false, true}, true
	case arg.Type == binding.Enum:
		for _, value := range arg.Values {
			values, bounded = append(values, value), true
		}
	}
	var permitted []any
	for _, permit := range q.permits {
		some, limited := q.valuesFor(permit, arg.Name)
		if !limited {
			return values, bounded
		}
		permitted = append(permitted, some...)
	}
	if bounded {
		return Common(values, permitted), true
	}
	return slices.DeleteFunc(Distinct(permitted), func(value any) bool {
		_, err := arg.Parse(fmt.Sprint(value))
		return err != nil
	}), true
}

// Distinct returns canonical values without repeats, in a fixed order.
func Distinct(values []any) []any {
	values = slices.Clone(values)
	slices.SortFunc(values, compareValues)
	return slices.Compact(values)
}

// Common returns the values of a that are also in b.
func Common(a, b []any) []any {
	in := make(map[any]bool, len(b))
	for _, value := range b {
		in[value] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(value any) bool { return !in[value] })
}

func compareValues(a, b any) int {
	x, isInt := a.(int64)
	if y, ok := b.(int64); isInt && ok {
		return cmp.Compare(x, y)
	}
	return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
}
