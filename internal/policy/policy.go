package policy

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/cedar-policy/cedar-go"
	"github.com/cedar-policy/cedar-go/types"
	"github.com/cedar-policy/cedar-go/x/exp/ast"

	"github.com/jitissuer/jit-issuer/binding"
)

// Policy is a checked set of rules. It never changes, and is safe for concurrent use.
type Policy struct {
	catalogue    binding.Catalogue
	claims       []binding.Arg
	rules        map[cedar.PolicyID]*rule
	index        map[indexKey][]*rule
	warnings     []string
	identityRefs []identityRef
}

type rule struct {
	name     cedar.PolicyID
	cedar    *cedar.Policy
	ttl      time.Duration
	approval bool
}

// indexKey is the action, and the principal or group, that a rule's scope limits it to. A zero field means any.
type indexKey struct{ action, principal types.EntityUID }

func (p *Policy) add(r *rule) {
	p.rules[r.name] = r
	tree := r.tree()
	actions, limited := scopeEntities(tree.Action)
	if !limited {
		actions = []types.EntityUID{{}}
	}
	var principal types.EntityUID
	if named, limited := scopeEntities(tree.Principal); limited {
		principal = named[0]
	}
	for _, action := range actions {
		key := indexKey{action, principal}
		p.index[key] = append(p.index[key], r)
	}
}

func (r *rule) tree() *ast.Policy { return (*ast.Policy)(r.cedar.AST()) }

// scopeEntities returns the entities that one part of a rule's scope names. limited is false if it matches any entity.
func scopeEntities(node ast.IsScopeNode) (entities []types.EntityUID, limited bool) {
	switch s := node.(type) {
	case ast.ScopeTypeEq:
		return []types.EntityUID{s.Entity}, true
	case ast.ScopeTypeIn:
		return []types.EntityUID{s.Entity}, true
	case ast.ScopeTypeIsIn:
		return []types.EntityUID{s.Entity}, true
	case ast.ScopeTypeInSet:
		return s.Entities, true
	}
	return nil, false
}

// Text returns a rule that a Decision names, in Cedar's own layout, or "" if there is none.
func (p *Policy) Text(name string) string {
	r := p.rules[cedar.PolicyID(name)]
	if r == nil {
		return ""
	}
	return string(r.cedar.MarshalCedar())
}

// Warnings returns what may be a mistake but did not stop the load, each with its file and line.
func (p *Policy) Warnings() []string { return slices.Clone(p.warnings) }

// Decide answers a request. After an error the caller must refuse.
func (p *Policy) Decide(req Request) (Decision, error) {
	return p.decide(req, p.candidates(req))
}

// candidates returns every rule whose scope can match the request. Cedar would evaluate no condition of any other rule,
// so leaving those out hides no error.
func (p *Policy) candidates(req Request) ruleList {
	var found ruleList
	for _, action := range []types.EntityUID{{}, uid(actionType, req.Call.Type)} {
		found = append(found, p.index[indexKey{action: action}]...)
		found = append(found, p.index[indexKey{action, uid(principalType, req.Principal)}]...)
		for _, group := range req.Groups {
			found = append(found, p.index[indexKey{action, uid(groupType, group)}]...)
		}
	}
	return found
}

func (p *Policy) decide(req Request, rules ruleList) (Decision, error) {
	cedarRequest, err := p.cedarRequest(req)
	if err != nil {
		return Decision{}, fmt.Errorf("policy: %w", err)
	}
	known := entitiesOf(req)
	if known.principal.Attributes, err = p.attributesOf(req.Claims); err != nil {
		return Decision{}, fmt.Errorf("policy: %w", err)
	}
	answer, diagnostic := cedar.Authorize(rules, known, cedarRequest)
	if len(diagnostic.Errors) > 0 {
		return Decision{}, p.ruleFailure(diagnostic.Errors[0])
	}
	d := Decision{Allow: answer == cedar.Allow}
	for _, reason := range diagnostic.Reasons {
		r := p.rules[reason.PolicyID]
		d.Rules = append(d.Rules, string(r.name))
		d.Approval = d.Approval || r.approval
		if r.ttl > 0 && (d.TTL == 0 || r.ttl < d.TTL) {
			d.TTL = r.ttl
		}
	}
	slices.Sort(d.Rules)
	d.Rules = slices.Compact(d.Rules)
	return d, nil
}

// cedarRequest converts a request to Cedar's form, and fails unless it fits the schema. That makes Cedar's own request
// validator unnecessary.
func (p *Policy) cedarRequest(req Request) (cedar.Request, error) {
	action, err := p.catalogue.Find(req.Call.Type)
	if err != nil {
		return cedar.Request{}, err
	}
	if len(req.Call.Args) != len(action.Args) {
		return cedar.Request{}, fmt.Errorf("%s takes %d arguments, not %d", action.Name, len(action.Args), len(req.Call.Args))
	}
	args := make(types.RecordMap, len(action.Args))
	for i := range action.Args {
		arg := &action.Args[i]
		value := argValue(arg.Type, arg.List, req.Call.Args[arg.Name])
		if value == nil {
			return cedar.Request{}, fmt.Errorf("argument %s of %s is missing or not canonical", arg.Name, action.Name)
		}
		args[types.String(arg.Name)] = value
	}
	return cedar.Request{
		Principal: uid(principalType, req.Principal),
		Action:    uid(actionType, req.Call.Type),
		Resource:  uid(backendType, action.Backend),
		Context:   contextOf(req, args),
	}, nil
}

type ruleList []*rule

func (l ruleList) All() iter.Seq2[cedar.PolicyID, *cedar.Policy] {
	return func(yield func(cedar.PolicyID, *cedar.Policy) bool) {
		for _, r := range l {
			if !yield(r.name, r.cedar) {
				return
			}
		}
	}
}

// entities supplies every entity that Cedar asks for. Only the principal has parents and attributes.
type entities struct{ principal types.Entity }

func entitiesOf(req Request) *entities {
	groups := make([]types.EntityUID, len(req.Groups))
	for i, group := range req.Groups {
		groups[i] = uid(groupType, group)
	}
	return &entities{types.Entity{UID: uid(principalType, req.Principal), Parents: types.NewEntityUIDSet(groups...)}}
}

func (e *entities) Get(id types.EntityUID) (types.Entity, bool) {
	if id == e.principal.UID {
		return e.principal, true
	}
	return types.Entity{UID: id}, true
}
