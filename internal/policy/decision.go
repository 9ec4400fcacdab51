package policy

import (
	"time"

	"github.com/jitissuer/jit-issuer/binding"
)

// Request is one question to the policy.
type Request struct {
	Principal string
	Groups    []string
	Claims    binding.Args
	Agent     string
	// Call has canonical arguments.
	Call binding.Call
	Turn int
	// Session is the session's id, from which DecideChain reads the turns of its ancestors.
	Session string
	// Seen is the labels of the session's other leases, and those its front end declared.
	Seen []string
	Time time.Time
}

// Decision is the policy's answer. The zero Decision denies.
type Decision struct {
	Allow bool
	// Rules names the permits that allowed the request or the forbids that refused
	// it, sorted, each by its @id or else as file:line. It is empty if nothing matched.
	Rules []string
	// TTL is the shortest @ttl of the matching permits, or zero.
	TTL time.Duration
	// Approval is true if a matching permit carries @approval.
	Approval bool
}

// Verdict is the decision in a word: allow, approval or deny.
func (d Decision) Verdict() string {
	switch {
	case !d.Allow:
		return "deny"
	case d.Approval:
		return "approval"
	}
	return "allow"
}
