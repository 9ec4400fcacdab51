package issuer

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// leaseTerms is the outcome of a decision that allows a call.
type leaseTerms struct {
	ttl time.Duration
	// charges names the budget entries that the lease must be charged to.
	charges []store.Charge
	// approval is the id of the approval that the call needed, if any, and consent that of the question with its yes.
	approval, consent string
}

// decide allows a call only if every check below passes. It reserves nothing for the lease.
func (c *change) decide(lineage sessionLineage, req *callRequest) (leaseTerms, error) {
	// 1. The call must be inside the scope and intent of the session and of each ancestor, with budget left.
	charges, asker, err := findCharges(lineage, req.call)
	if err != nil {
		return leaseTerms{}, err
	}
	// 2. The policy must allow it to the agent and to each agent above it, given the labels that the family has seen.
	s := lineage[0]
	decision, seen, err := c.askPolicy(lineage, req.rules, req.call)
	c.summary.Groups, c.summary.Claims, c.summary.Seen = s.Groups, s.Claims, seen
	c.summary.Policy, c.summary.Rules = decision.Verdict(), decision.Rules
	if err != nil || !decision.Allow {
		return leaseTerms{}, c.policyRefusal(req.call, decision, err)
	}
	// 3. Its arguments must fit the backend's grant.
	if req.grantErr != nil {
		return leaseTerms{}, refusal.New(refusal.InvalidDetails, "%s cannot be granted: %v.", req.call.Type, req.grantErr)
	}
	// 4. Its labels must not make the policy forbid another lease of the family that can still be used.
	if err := c.checkConflicts(lineage.root(), req.rules, req.call.Type, req.action.Labels); err != nil {
		return leaseTerms{}, err
	}
	ttl := cmp.Or(req.ask.TTL, req.action.TTL)
	terms := leaseTerms{ttl: min(ttl, cmp.Or(decision.TTL, ttl)), charges: charges}
	c.summary.Task, c.summary.Backend, c.summary.Grant = s.Task, req.action.Backend, req.grant
	// 5. If the backend acts with the principal's own account, there must be one. Nobody is asked for a yes in vain.
	if c.opts.CheckAccount != nil {
		if err := c.opts.CheckAccount(c.tx, s.Principal, req.action.Backend); err != nil {
			return leaseTerms{}, err
		}
	}
	// 6. If one of the matching entries has ask, the principal must have said yes.
	if asker != nil {
		if terms, err = c.checkConsent(s, asker, req, decision.Approval, terms); err != nil {
			return terms, err
		}
	}
	// 7. If the policy asks for an approval, it must have been given. No approver hears of a call without consent.
	return c.checkApproval(s, req, decision, terms)
}

// askPolicy returns the policy's decision on a call, and the labels that it was given.
func (c *change) askPolicy(lineage sessionLineage, rules *Rules, call binding.Call) (_ policy.Decision, seen []string, _ error) {
	s := lineage[0]
	seen = seenLabels(labelCounts(lineage.root()), nil)
	decision, err := policy.DecideChain(rules.Policy.Decide, s.Agents, policy.Request{
		Principal: s.Principal, Groups: s.Groups, Claims: s.Claims, Call: call,
		Session: s.ID, Turn: s.Turn.N, Seen: seen, Time: c.now,
	})
	return decision, seen, err
}

// findCharges refuses a call that is outside a scope or intent of the lineage, or over its budget. Otherwise it returns
// the matching entries that have a max_calls, and the outermost session whose matching entry has ask, or nil.
func findCharges(lineage sessionLineage, call binding.Call) (charges []store.Charge, asker *store.Session, _ error) {
	for depth, s := range lineage {
		whose := "this"
		if depth > 0 {
			whose = "a parent"
		}
		// As in store.Charge, turn 0 stands for the session's scope.
		for _, turn := range []int{0, s.Turn.N} {
			budget, name, outside := s.Scope, "session's scope", refusal.OutsideScope
			if turn != 0 {
				budget, name, outside = s.Turn.Intent, "turn's intent", refusal.OutsideIntent
			}
			entry, fit := budget.Limits.Match(call, budget.Charged)
			switch {
			case fit == binding.Spent:
				return nil, nil, refusal.New(refusal.BudgetSpent, "The calls of %s that %s %s allows are used up.", call.Type, whose, name)
			case fit != binding.Inside:
				return nil, nil, refusal.New(outside, "%.300s is outside %s %s, which allows %.300s.", call, whose, name, describeLimits(budget.Limits))
			case entry >= 0 && budget.Limits[entry].MaxCalls != nil:
				charges = append(charges, store.Charge{Session: s.ID, Turn: turn, Entry: entry})
			}
			if entry >= 0 && budget.Limits[entry].Ask {
				asker = s
			}
		}
	}
	return charges, asker, nil
}

func describeLimits(limits binding.Limits) string {
	var calls []string
	for _, l := range limits[:min(len(limits), 10)] {
		calls = append(calls, binding.Call{Type: l.Type, Args: l.Args}.String())
	}
	return cmp.Or(strings.Join(calls, "; "), "nothing")
}

// policyRefusal explains why the policy did not allow a call: it lacked a claim, it failed, no permit matched, or a forbid did.
func (c *change) policyRefusal(call binding.Call, decision policy.Decision, err error) error {
	missing, lacksClaim := errors.AsType[*policy.MissingClaimError](err)
	switch {
	case lacksClaim:
		refused := refusal.New(refusal.ClaimMissing, "Rule %s of the policy needs the principal's claim %s to decide %s, and this session's principal lacks it.",
			missing.Rule, missing.Claim, call.Type)
		refused.Rules, c.summary.Rules = []string{missing.Rule}, []string{missing.Rule}
		return refused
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

// charge adds n to each budget entry of a lease: 1 to charge it, and -1 to refund it. Only the latest turn's intent is
// stored, so a refund to an earlier turn is skipped.
func (c *change) charge(l *store.Lease, n int) error {
	for _, charge := range l.Charges {
		s, err := c.lockSession(charge.Session)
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

// reserveLabels adds a pending lease's labels to those of its family (n = 1), or takes them out again (n = -1). They
// count from the start of the mint, so that a call that is decided meanwhile sees them.
func (c *change) reserveLabels(root *store.Session, l *store.Lease, n int) {
	l.Reserved = n > 0
	if len(l.Labels) > 0 {
		root.Minting = addLabels(root.Minting, l.Labels, n)
		c.save(root)
	}
}
