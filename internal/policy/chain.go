package policy

import (
	"cmp"
	"slices"

	"github.com/jitissuer/jit-issuer/binding"
)

// DecideChain asks once for each agent in a chain, in its own turn, and allows only
// what all of them may do, so that a sub-agent can do nothing that its parents could not.
func DecideChain(decide func(Request) (Decision, error), agents []string, req Request) (Decision, error) {
	var all Decision
	parentTurns := binding.ParentTurns(req.Session)
	for i, agent := range agents {
		if req.Agent = agent; i > 0 && i <= len(parentTurns) {
			req.Turn = parentTurns[i-1]
		}
		d, err := decide(req)
		if err != nil {
			return Decision{}, err
		}
		if !d.Allow {
			return d, nil
		}
		all = Decision{
			Allow: true, Approval: all.Approval || d.Approval, Rules: append(all.Rules, d.Rules...),
			TTL: min(cmp.Or(all.TTL, d.TTL), cmp.Or(d.TTL, all.TTL)),
		}
	}
	slices.Sort(all.Rules)
	all.Rules = slices.Compact(all.Rules)
	return all, nil
}
