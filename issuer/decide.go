package issuer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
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
	c.about.Groups, c.about.Seen = s.Groups, seenOf(line.root().Seen, nil)
	decision, err := q.rules.ask(s.Agents, policy.Request{
		Principal: s.Principal, Groups: s.Groups, Call: q.call, Turn: s.Turn.N, Seen: c.about.Seen, Time: c.now,
	})
	c.about.Policy, c.about.Rules = decision.Verdict(), decision.Rules
	if err != nil || !decision.Allow {
		return grant{}, c.policyRefusal(q.call, decision, err)
	}
	if q.renderErr != nil {
		return grant{}, refusal.New(refusal.InvalidDetails, "%s cannot be granted: %v.", q.call.Type, q.renderErr)
	}
	if err := c.checkConflicts(line.root(), q); err != nil {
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

// checkConflicts closes the way round a label rule by order: take the lease that
// sends first, and read the secret second.
func (c *change) checkConflicts(root *store.Session, q *question) error {
	// A label counted twice is in every lease's seen set already.
	if !slices.ContainsFunc(q.action.Labels, func(label string) bool { return root.Seen[label] < 2 }) {
		return nil
	}
	held, err := c.tx.Leases(store.LeaseFilter{Prefix: root.ID, States: []store.State{store.Pending, store.Active, store.Revoking}})
	if err != nil {
		return err
	}
	after := &store.Session{Seen: maps.Clone(root.Seen)}
	addLabels(after, q.action.Labels, 1)
	for _, l := range held {
		if !c.mayWork(l) {
			continue
		}
		if rules, conflict := q.rules.conflict(root, l, seenOf(root.Seen, l.Labels), seenOf(after.Seen, l.Labels), c.now); conflict {
			refused := refusal.New(refusal.ConflictingLease, "%s would add the labels %s, under which the policy refuses %s%s; release lease %s and let it end first.",
				q.call.Type, strings.Join(q.action.Labels, ", "), l.Action, byRule(rules), l.ID)
			refused.Rules = rules
			return refused
		}
	}
	return nil
}

// mayWork is false for a lease that has not ended, but that nobody can use.
func (c *change) mayWork(l *store.Lease) bool {
	if b := c.backends[l.Backend]; b != nil && b.local {
		return l.Alive(c.now)
	}
	return l.Issued || l.State == store.Pending
}

// conflict reports whether the policy would treat a lease worse under the labels
// after than before. One that is refused anyway, as after a change of policy,
// conflicts only through a rule that the labels bring in.
func (r *Rules) conflict(root *store.Session, l *store.Lease, before, after []string, now time.Time) ([]string, bool) {
	if slices.Equal(before, after) {
		return nil, false
	}
	req := policy.Request{Principal: root.Principal, Groups: root.Groups, Call: binding.Call{Type: l.Action, Args: l.Args}, Turn: l.Turn, Time: now}
	// A permit that held only for a time is judged at the lease's own time as well.
	for _, req.Time = range []time.Time{now, l.CreatedAt} {
		req.Seen = after
		next, err := r.ask(l.Agents, req)
		if err != nil {
			return nil, true
		}
		if next.Allow && (!next.Approval || l.Approval != "") {
			continue
		}
		req.Seen = before
		was, err := r.ask(l.Agents, req)
		if err != nil || was.Verdict() != next.Verdict() || !slices.Equal(was.Rules, next.Rules) {
			return next.Rules, true
		}
	}
	return nil, false
}

func byRule(rules []string) string {
	if len(rules) == 0 {
		return ""
	}
	return fmt.Sprintf(" (rule %s)", strings.Join(rules, " and "))
}

// reserve charges a lease's budgets and counts its labels, or with n = -1 gives them back.
func (c *change) reserve(l *store.Lease, n int) error {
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
	root, err := c.session(binding.RootID(l.Session))
	if err != nil {
		return err
	}
	addLabels(root, l.Labels, n)
	c.save(root)
	l.Reserved = n > 0
	return nil
}
