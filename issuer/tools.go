package issuer

import (
	"context"
	"slices"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Outlook says what a turn could be allowed. It rests only on what was fixed when the turn opened, so that no call in
// the turn changes it: the scopes and intents, the budgets that were spent by then, and the policy with the labels and
// the time left open. It may offer what is then refused, and never hides what could be allowed.
type Outlook struct {
	rules   *Rules
	session *store.Session
	// limits has, for each scope and intent of the lineage that is set, its entries with calls left, by action.
	limits []map[string][]binding.Limit
}

// Outlook returns the outlook of the caller's turn.
func (i *Issuer) Outlook(ctx context.Context, caller Caller) (*Outlook, error) {
	o := &Outlook{rules: i.rules.Load()}
	err := i.request(ctx, payerOf(caller), caller.Token.Session, func(c *change) error {
		lineage, err := c.authenticateLive(caller, caller.Token.Session, binding.TurnToken)
		if err != nil {
			return err
		}
		o.session = lineage[0].Clone()
		lineage.eachBudget(func(of store.Charge, b store.Budget) {
			left := map[string][]binding.Limit{}
			for n, l := range b.Limits {
				of.Entry = n
				if l.MaxCalls == nil || *l.MaxCalls > 0 && !slices.Contains(o.session.Turn.Spent, of) {
					left[l.Type] = append(left[l.Type], l)
				}
			}
			o.limits = append(o.limits, left)
		})
		return nil
	})
	return o, err
}

// eachBudget calls fn with each scope and intent that is set, and with a Charge that names it.
func (l sessionLineage) eachBudget(fn func(store.Charge, store.Budget)) {
	for _, s := range l {
		if s.Scope.Limits != nil {
			fn(store.Charge{Session: s.ID}, s.Scope)
		}
		if s.Turn.Intent.Limits != nil {
			fn(store.Charge{Session: s.ID, Turn: s.Turn.N}, s.Turn.Intent)
		}
	}
}

// spentEntries returns the lineage's entries whose calls are used up for good, for a turn that is opening.
func (c *change) spentEntries(lineage sessionLineage) (spent []store.Charge, err error) {
	lineage.eachBudget(func(of store.Charge, b store.Budget) {
		for n, l := range b.Limits {
			of.Entry = n
			if l.MaxCalls != nil && *l.MaxCalls > 0 && b.Charged[n] >= *l.MaxCalls {
				spent = append(spent, of)
			}
		}
	})
	if len(spent) == 0 {
		return nil, nil
	}
	// A mint that fails gives its charges back.
	minting, err := c.tx.Leases(store.LeaseFilter{Prefix: lineage.root().ID, States: []store.State{store.Pending, store.Revoking}})
	for _, l := range minting {
		spent = slices.DeleteFunc(spent, func(of store.Charge) bool { return slices.Contains(l.Charges, of) })
	}
	return spent, err
}

// Choices reports whether some call of the action could be allowed. If so, it returns the values that could be, for
// each argument that the caller chooses and of which only some values could. For a list they are its items.
func (o *Outlook) Choices(name string) (choices map[string][]any, possible bool) {
	s, action := o.session, o.rules.Catalogue[name]
	if action == nil {
		return nil, false
	}
	fixed, err := claim.Fill(action, s.Claims)
	if err != nil {
		return nil, false
	}
	choices = map[string][]any{}
	for _, limits := range o.limits {
		if !narrowByEntries(choices, action, fixed, limits[action.Name]) {
			return nil, false
		}
	}
	cedar, isCedar := o.rules.Policy.(*policy.Policy)
	if !isCedar {
		return choices, true
	}
	return choices, cedar.Narrow(s.Agents, policy.Request{
		Principal: s.Principal, Groups: s.Groups, Claims: s.Claims, Session: s.ID, Turn: s.Turn.N,
		Call: binding.Call{Type: action.Name, Args: fixed},
	}, choices)
}

// narrowByEntries keeps the choices that one of the entries allows, and reports whether any entry allows a call.
func narrowByEntries(choices map[string][]any, action *binding.Action, fixed binding.Args, entries []binding.Limit) bool {
	var byEntry []map[string][]any
	for _, l := range entries {
		if allowed, possible := allowedBy(l, choices, action, fixed); possible {
			byEntry = append(byEntry, allowed)
		}
	}
	for _, arg := range action.Args {
		var union []any
		bounded := len(byEntry) > 0
		for _, allowed := range byEntry {
			union = append(union, allowed[arg.Name]...)
			bounded = bounded && allowed[arg.Name] != nil
		}
		if bounded {
			choices[arg.Name] = policy.Distinct(union)
		}
	}
	return len(byEntry) > 0
}

// allowedBy returns those of the choices that one entry allows, for the arguments that it names.
func allowedBy(l binding.Limit, choices map[string][]any, action *binding.Action, fixed binding.Args) (map[string][]any, bool) {
	byArg := map[string][]any{}
	for name, value := range l.Args {
		allowed, _ := value.([]any)
		if _, isFixed := fixed[name]; isFixed {
			only := binding.Limits{{Args: binding.Args{name: value}}}
			if _, fit := only.Match(binding.Call{Args: fixed}, nil); fit != binding.Inside {
				return nil, false
			}
			continue
		}
		if before, bounded := choices[name]; bounded {
			allowed = policy.Common(before, allowed)
		}
		if len(allowed) == 0 || action.Arg(name) == nil {
			return nil, false
		}
		byArg[name] = allowed
	}
	return byArg, true
}
