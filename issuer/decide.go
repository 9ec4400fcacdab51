package issuer

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// grant is what a call may have.
type grant struct {
	// effective is the backend's grant with the arguments in place.
	effective json.RawMessage
	ttl       time.Duration
	charges   []store.Charge
	approval  string
}

// decide grants a call only if every scope and intent in the lineage, the policy
// and, where the policy asks for one, a person all allow it. It reserves nothing.
func (c *change) decide(line lineage, q *question) (grant, error) {
	charges, err := findCharges(line, q.call)
	if err != nil {
		return grant{}, err
	}
	s := line[0]
	c.about.Groups, c.about.Seen = s.Groups, seenOf(labelCounts(line.root()), nil)
	decision, err := q.rules.ask(s.Agents, policy.Request{
		Principal: s.Principal, Groups: s.Groups, Call: q.call, Session: s.ID, Turn: s.Turn.N, Seen: c.about.Seen, Time: c.now,
	})
	c.about.Policy, c.about.Rules = decision.Verdict(), decision.Rules
	if err != nil || !decision.Allow {
		return grant{}, c.policyRefusal(q.call, decision, err)
	}
	if q.renderErr != nil {
		return grant{}, refusal.New(refusal.InvalidDetails, "%s cannot be granted: %v.", q.call.Type, q.renderErr)
	}
	if err := c.checkConflicts(line.root(), q.rules, q.call.Type, q.action.Labels); err != nil {
		return grant{}, err
	}
	ttl := cmp.Or(q.ttl, q.action.TTL)
	g := grant{effective: q.effective, ttl: min(ttl, cmp.Or(decision.TTL, ttl)), charges: charges}
	c.about.Task, c.about.Backend, c.about.Grant = s.Task, q.action.Backend, g.effective
	return g, c.checkApproval(s, q, decision, &g)
}

// findCharges returns the entries with a budget that the call would be charged to.
func findCharges(line lineage, call binding.Call) ([]store.Charge, error) {
	var charges []store.Charge
	for depth, s := range line {
		whose := "this"
		if depth > 0 {
			whose = "a parent"
		}
		for _, turn := range []int{0, s.Turn.N} {
			budget, name, outside := s.Scope, "session's scope", refusal.OutsideScope
			if turn != 0 {
				budget, name, outside = s.Turn.Intent, "turn's intent", refusal.OutsideIntent
			}
			entry, fit := budget.Limits.Match(call, budget.Charged)
			switch {
			case fit == binding.Spent:
				return nil, refusal.New(refusal.BudgetSpent, "The calls of %s that %s %s allows are used up.", call.Type, whose, name)
			case fit != binding.Inside:
				return nil, refusal.New(outside, "%.300s is outside %s %s, which allows %.300s.", call, whose, name, describe(budget.Limits))
			case entry >= 0 && budget.Limits[entry].MaxCalls != nil:
				charges = append(charges, store.Charge{Session: s.ID, Turn: turn, Entry: entry})
			}
		}
	}
	return charges, nil
}

func describe(limits binding.Limits) string {
	var calls []string
	for _, l := range limits[:min(len(limits), 10)] {
		calls = append(calls, binding.Call{Type: l.Type, Args: l.Args}.String())
	}
	return cmp.Or(strings.Join(calls, "; "), "nothing")
}

func (r *Rules) ask(agents []string, req policy.Request) (policy.Decision, error) {
	return policy.DecideChain(r.Policy.Decide, agents, req)
}

func (c *change) policyRefusal(call binding.Call, decision policy.Decision, err error) error {
	switch {
	case err != nil:
		c.opts.Log.Error("the policy failed, so the call is refused", "action", call.Type, "error", err)
		return refusal.New(refusal.PolicyDenied, "The policy could not be evaluated for %s, so it is refused; tell the operator.", call.Type)
	case len(decision.Rules) == 0:
		return refusal.New(refusal.PolicyDenied, "No rule of the policy permits %.300s for this principal and agent.", call)
	}
	refused := refusal.New(refusal.PolicyDenied, "The policy forbids %.300s, by rule %s.", call, strings.Join(decision.Rules, " and "))
	refused.Rules = decision.Rules
	return refused
}

// charge takes a lease's share of the budgets, or with n = -1 gives it back.
func (c *change) charge(l *store.Lease, n int) error {
	for _, charge := range l.Charges {
		s, err := c.session(charge.Session)
		if err != nil {
			return err
		}
		budget := &s.Scope
		if charge.Turn != 0 {
			budget = &s.Turn.Intent
		}
		if charge.Turn == 0 || charge.Turn == s.Turn.N {
			if budget.Charged == nil {
				budget.Charged = map[int]int{}
			}
			budget.Charged[charge.Entry] += n
			c.save(s)
		}
	}
	return nil
}

// reserve counts the labels of a lease while it is being minted, or with n = -1 stops.
func (c *change) reserve(root *store.Session, l *store.Lease, n int) {
	if l.Reserved = n > 0; len(l.Labels) > 0 {
		root.Minting = addLabels(root.Minting, l.Labels, n)
		c.save(root)
	}
}
