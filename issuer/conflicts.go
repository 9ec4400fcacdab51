package issuer

import (
	"context"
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
	// A new label is checked against each lease of the family that may work, while others wait for the store. So a
	// family with more than maxLeasesChecked cannot add a label. After a check of more than leasesBeforeCooldown leases, the
	// agent must wait cooldownPerLease for each of them before another check. That is several times what a check takes.
	maxLeasesChecked     = 20_000
	leasesBeforeCooldown = 500
	cooldownPerLease     = 100 * time.Microsecond
	// A lease counts once more for each leaseBytes that it takes in the store.
	leaseBytes         = 4 << 10
	maxConflictsListed = 20
	// conflictWait is how long a new turn waits for the end of leases that conflict with its labels.
	conflictWait = time.Second
)

// checkConflicts refuses labels under which the policy would forbid a lease of the family that can still be used.
// Without it, an agent could evade "no sending after reading a secret" by taking the lease that sends first. what names
// the source of the labels, for the message.
func (c *change) checkConflicts(root *store.Session, rules *Rules, what string, labels []string) error {
	// A label counted twice is in every lease's seen set already.
	before := labelCounts(root)
	if !slices.ContainsFunc(labels, func(label string) bool { return before[label] < 2 }) {
		return nil
	}
	agent := root.Agents[0]
	if until, ok := c.labelCheckCooldowns.Load(agent); ok {
		if left := until.(time.Time).Sub(c.now); left > 0 {
			return refusal.New(refusal.RateLimited, "Agent %s holds so many leases that new labels are checked slowly; try again shortly.", agent).Retry(left)
		}
		c.labelCheckCooldowns.Delete(agent)
	}
	after := addLabels(maps.Clone(before), labels, 1)
	var refused *refusal.Error
	var checked int
	err := c.tx.EachLease(store.LeaseFilter{Prefix: root.ID, MayWorkAt: c.now}, func(l *store.Lease) bool {
		checked += 1 + l.StoredBytes/leaseBytes
		if checked > maxLeasesChecked {
			refused = refusal.New(refusal.LimitReached,
				"A session with over %d leases that may still work cannot take on a new label; release some first.", maxLeasesChecked).Retry(time.Second)
		} else if c.mayBeUsable(l, c.now) {
			if forbids, conflict := rules.conflict(root, l, seenLabels(before, l.Labels), seenLabels(after, l.Labels), c.now); conflict {
				refused = refusal.New(refusal.ConflictingLease, "%s would add the labels %s, under which the policy refuses %s%s; %s",
					what, strings.Join(labels, ", "), l.Action, byRule(forbids), c.wayPast(l))
				refused.Rules = forbids
			}
		}
		return refused == nil
	})
	if checked > leasesBeforeCooldown {
		c.labelCheckCooldowns.Store(agent, c.now.Add(time.Duration(checked)*cooldownPerLease))
	}
	if refused != nil {
		return refused
	}
	return err
}

// wayPast tells an agent what to do about a conflicting lease.
func (c *change) wayPast(l *store.Lease) string {
	switch {
	case c.opts.Caveats[l.Backend] != "":
		return fmt.Sprintf("the credential of lease %s cannot be revoked, so wait until %s.", l.ID, l.ValidUntil.Format(time.RFC3339))
	case l.State == store.Ended:
		return fmt.Sprintf("the credential of lease %s may still work, so do this in another session.", l.ID)
	}
	return fmt.Sprintf("release lease %s and let it end first.", l.ID)
}

// mayBeUsable reports whether someone may be able to use a lease's credential, now or once it is minted.
func (i *Issuer) mayBeUsable(l *store.Lease, now time.Time) bool {
	switch b := i.backends[l.Backend]; {
	case l.State == store.Ended:
		return l.CaveatAt(now) != ""
	case i.opts.Caveats[l.Backend] != "":
		return now.Before(l.ValidUntil)
	case b != nil && b.local:
		return l.Alive(now)
	}
	return l.Issued || l.State == store.Pending
}

// Conflicts returns some of the leases of a turn's family that may still work, and that the policy would treat worse
// for the labels which the turn has declared. It gives those that are being revoked a moment to end. A front end's
// labels are facts, so they are never refused; it is told instead.
func (i *Issuer) Conflicts(ctx context.Context, turn binding.Token, labels []string) ([]*store.Lease, error) {
	if len(labels) == 0 {
		return nil, nil
	}
	p := payer{turn.Agents[0], turn.Principal}
	ctx = p.charged(ctx, store.ForGrant, turn.Session)
	found, err := i.findConflicts(ctx, p, binding.RootID(turn.Session), labels)
	var ending []string
	for _, l := range found {
		if l.State == store.Revoking {
			ending = append(ending, l.ID)
		}
	}
	if err != nil || len(ending) == 0 {
		return found, err
	}
	if _, err := i.awaitEnds(ctx, ending, i.now().Add(conflictWait)); err != nil {
		return nil, err
	}
	return i.findConflicts(ctx, p, binding.RootID(turn.Session), labels)
}

func (i *Issuer) findConflicts(ctx context.Context, p payer, family string, labels []string) (found []*store.Lease, err error) {
	read, rules, now := i.store.Read(ctx), i.rules.Load(), i.now()
	root, err := read.Session(family)
	if err != nil {
		return nil, err
	}
	after := labelCounts(root)
	before := maps.Clone(after)
	maps.DeleteFunc(before, func(label string, _ int) bool { return slices.Contains(labels, label) })
	err = read.EachLease(store.LeaseFilter{Prefix: family, MayWorkAt: now}, func(l *store.Lease) bool {
		i.budgets.listed.Spend(p.task(), l.StoredBytes/leaseCostBytes)
		if i.mayBeUsable(l, now) {
			if _, conflict := rules.conflict(root, l, seenLabels(before, l.Labels), seenLabels(after, l.Labels), now); conflict {
				found = append(found, l)
			}
		}
		return len(found) < maxConflictsListed
	})
	return found, err
}

// conflict reports whether the policy would treat a lease worse under the labels after than under those before, and
// names the rules that would. A lease that is refused either way, as after a change of policy, conflicts only if the
// new labels change the verdict or its rules.
func (r *Rules) conflict(root *store.Session, l *store.Lease, before, after []string, now time.Time) ([]string, bool) {
	if slices.Equal(before, after) {
		return nil, false
	}
	// A permit may depend on the time, so the lease is judged both as of now and as of when it was created.
	for _, at := range []time.Time{now, l.CreatedAt} {
		req := policy.Request{
			Principal: root.Principal, Groups: root.Groups, Claims: root.Claims, Call: binding.Call{Type: l.Action, Args: l.Args},
			Session: l.Session, Turn: l.Turn, Seen: after, Time: at,
		}
		next, err := policy.DecideChain(r.Policy.Decide, l.Agents, req)
		if err != nil {
			return nil, true
		}
		if next.Allow && !next.Approval {
			continue
		}
		req.Seen = before
		previous, err := policy.DecideChain(r.Policy.Decide, l.Agents, req)
		if err != nil || previous.Verdict() != next.Verdict() || !slices.Equal(previous.Rules, next.Rules) {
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
