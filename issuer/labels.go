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

const (
	// maxLabels bounds what front ends declare.
	maxLabels = 64
	// A new label is checked against each unended lease of the family, while others wait
	// for the store. So a family may have only so many then, and an agent that makes a
	// long check rests for several times as long before its next.
	maxLeasesChecked  = 20_000
	freeLeasesChecked = 500
	restPerLease      = 100 * time.Microsecond
)

// checkDeclared judges labels for the first session of a lineage.
func (c *change) checkDeclared(line lineage, labels []string) error {
	root, rules := line.root(), c.rules.Load()
	added := map[string]bool{}
	for _, label := range labels {
		if err := binding.CheckName(label); err != nil {
			return refusal.New(refusal.InvalidRequest, "seen: %v.", err)
		}
		// A child's tokens come from the agent loop, which may say no more than a lease could.
		if len(line) > 1 && !rules.carries(label) {
			return refusal.New(refusal.InvalidRequest, "seen: a child session may declare only labels that some action carries, and %s is none.", label)
		}
		if root.Seen[label] == 0 {
			added[label] = true
		}
	}
	if len(labels) > maxLabels || len(added) > 0 && len(root.Seen)+len(added) > maxLabels {
		return refusal.New(refusal.InvalidRequest, "seen: a session holds %d labels at most.", maxLabels)
	}
	if len(line) > 1 {
		return c.checkConflicts(root, rules, "seen", labels)
	}
	return nil
}

func (r *Rules) carries(label string) bool {
	for _, action := range r.Catalogue {
		if slices.Contains(action.Labels, label) {
			return true
		}
	}
	return false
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
func (c *change) checkConflicts(root *store.Session, rules *Rules, what string, labels []string) error {
	// A label counted twice is in every lease's seen set already.
	before := labelCounts(root)
	if !slices.ContainsFunc(labels, func(label string) bool { return before[label] < 2 }) {
		return nil
	}
	held, err := c.unendedLeases(root)
	if err != nil {
		return err
	}
	after := addLabels(maps.Clone(before), labels, 1)
	for _, l := range held {
		if !c.mayWork(l) {
			continue
		}
		if forbids, conflict := rules.conflict(root, l, seenOf(before, l.Labels), seenOf(after, l.Labels), c.now); conflict {
			refused := refusal.New(refusal.ConflictingLease, "%s would add the labels %s, under which the policy refuses %s%s; release lease %s and let it end first.",
				what, strings.Join(labels, ", "), l.Action, byRule(forbids), l.ID)
			refused.Rules = forbids
			return refused
		}
	}
	return nil
}

func (c *change) unendedLeases(root *store.Session) ([]*store.Lease, error) {
	agent := root.Agents[0]
	if until, resting := c.resting.Load(agent); resting {
		if left := until.(time.Time).Sub(c.now); left > 0 {
			return nil, refusal.New(refusal.RateLimited, "Agent %s holds so many leases that new labels are checked slowly; try again shortly.", agent).Retry(left)
		}
		c.resting.Delete(agent)
	}
	held, err := c.tx.Leases(store.LeaseFilter{
		Prefix: root.ID, States: []store.State{store.Pending, store.Active, store.Revoking}, Page: store.Page{Limit: maxLeasesChecked + 1},
	})
	if len(held) > freeLeasesChecked {
		c.resting.Store(agent, c.now.Add(time.Duration(len(held))*restPerLease))
	}
	if len(held) > maxLeasesChecked {
		return nil, refusal.New(refusal.LimitReached, "A session with over %d leases that have not ended cannot take on a new label; release some first.", maxLeasesChecked).Retry(time.Second)
	}
	return held, err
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
	req := policy.Request{Principal: root.Principal, Groups: root.Groups, Call: binding.Call{Type: l.Action, Args: l.Args}, Session: l.Session, Turn: l.Turn, Time: now}
	// A permit that held only for a time is judged at the lease's own time as well.
	for _, req.Time = range []time.Time{now, l.CreatedAt} {
		req.Seen = after
		next, err := r.ask(l.Agents, req)
		if err != nil {
			return nil, true
		}
		if next.Allow && !next.Approval {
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
