package issuer

import (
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

// maxLabels bounds what front ends declare.
const maxLabels = 64

func checkLabels(root *store.Session, labels []string) error {
	added := map[string]bool{}
	for _, label := range labels {
		if err := binding.CheckName(label); err != nil {
			return refusal.New(refusal.InvalidRequest, "seen: %v.", err)
		}
		if root.Seen[label] == 0 {
			added[label] = true
		}
	}
	if len(labels) > maxLabels || len(added) > 0 && len(root.Seen)+len(added) > maxLabels {
		return refusal.New(refusal.InvalidRequest, "seen: a session holds %d labels at most.", maxLabels)
	}
	return nil
}

// see counts the labels of an issued lease or a declaration, for good.
func (c *change) see(root *store.Session, labels []string) {
	for _, label := range labels {
		if root.Seen[label] < 2 {
			root.Seen = addLabels(root.Seen, []string{label}, 1)
			c.save(root)
		}
	}
}

// labelCounts includes the leases that are being minted. The result is not to be changed.
func labelCounts(root *store.Session) map[string]int {
	if len(root.Minting) == 0 {
		return root.Seen
	}
	counts := maps.Clone(root.Minting)
	for label, n := range root.Seen {
		counts[label] += n
	}
	return counts
}

func addLabels(counts map[string]int, labels []string, n int) map[string]int {
	if counts == nil {
		counts = map[string]int{}
	}
	for _, label := range labels {
		if counts[label] += n; counts[label] <= 0 {
			delete(counts, label)
		}
	}
	return counts
}

// seenOf returns the labels that are counted for some other reason than a lease's own.
func seenOf(counts map[string]int, own []string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(label string) bool {
		return counts[label] == 1 && slices.Contains(own, label)
	})
}

// checkConflicts closes the way round a label rule by order: take the lease that
// sends first, and read the secret second.
func (c *change) checkConflicts(root *store.Session, q *question) error {
	// A label counted twice is in every lease's seen set already.
	before := labelCounts(root)
	if !slices.ContainsFunc(q.action.Labels, func(label string) bool { return before[label] < 2 }) {
		return nil
	}
	held, err := c.tx.Leases(store.LeaseFilter{Prefix: root.ID, States: []store.State{store.Pending, store.Active, store.Revoking}})
	if err != nil {
		return err
	}
	after := addLabels(maps.Clone(before), q.action.Labels, 1)
	for _, l := range held {
		if !c.mayWork(l) {
			continue
		}
		if rules, conflict := q.rules.conflict(root, l, seenOf(before, l.Labels), seenOf(after, l.Labels), c.now); conflict {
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
