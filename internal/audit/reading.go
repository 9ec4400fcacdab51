package audit

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// AnyRefusal is only a filter, and never a record's event. It selects all that was refused: by the issuer, by an
// approver, by the principal, or at a backend.
const AnyRefusal Event = "refused"

// Selects returns the events that a filter on e matches. It is nil for the empty filter, which matches all.
func (e Event) Selects() []Event {
	switch e {
	case "":
		return nil
	case AnyRefusal:
		return []Event{Denied, ApprovalDenied, ConsentDenied, LeaseFailed}
	}
	return []Event{e}
}

// CheckFilter returns an error unless e is empty, an event or AnyRefusal: a typo must not look like an empty log.
func (e Event) CheckFilter() error {
	if e == "" || e == AnyRefusal || slices.Contains(Events(), e) {
		return nil
	}
	return fmt.Errorf("%.40q is not an event; use %s, or one of %v", e, AnyRefusal, Events())
}

// Target returns what an admin revoked, or whose block was lifted. kind is lease, session, principal, agent or all,
// which has no name. It is empty for any other event.
func (r Record) Target() (kind, name string) {
	// The record of a lease also names its session, and that of a session its principal and agent.
	switch {
	case r.Event != AdminRevoked && r.Event != BlockLifted:
		return "", ""
	case r.Lease != "":
		return "lease", r.Lease
	case r.Session != "":
		return "session", r.Session
	case r.Principal != "":
		return "principal", r.Principal
	case r.Agent != "":
		return "agent", r.Agent
	}
	return "all", ""
}

// TargetText is Target in words, such as "agent fleet:mailbot" or "everything".
func (r Record) TargetText() string {
	kind, name := r.Target()
	if kind == "all" {
		return "everything"
	}
	return strings.TrimSpace(kind + " " + name)
}

// BlockLength returns for how long an admin's revocation left new sessions refused, or zero.
func (r Record) BlockLength() time.Duration {
	if r.Event != AdminRevoked || r.Block == "" {
		return 0
	}
	return r.ExpiresAt.Sub(r.Time).Round(time.Second)
}

// String writes what the agent said, quoted and marked as its word, or returns "" if it said nothing.
func (s AgentSays) String() string {
	var parts []string
	if s.Command != "" {
		parts = append(parts, fmt.Sprintf("command %q", s.Command))
	}
	if s.ToolCallID != "" {
		parts = append(parts, fmt.Sprintf("tool call %q", s.ToolCallID))
	}
	if parts == nil {
		return ""
	}
	return "the agent says: " + strings.Join(parts, ", ")
}

// ConsentText names the record's question in words, with what its yes covers, or returns "".
func (r Record) ConsentText() string {
	switch {
	case r.Consent == "":
		return ""
	case r.ConsentFor == "":
		return "question " + r.Consent
	}
	return "yes " + r.Consent + " for the " + r.ConsentFor
}

// ToolText names the record's tool in words, with what it has of the input, or returns "".
func (r Record) ToolText() string {
	switch {
	case r.Tool == "":
		return ""
	case r.Input == "":
		return "tool " + r.Tool
	case r.InputBytes > 0:
		return fmt.Sprintf("tool %s with %d bytes that start %s", r.Tool, r.InputBytes, r.Input)
	}
	return "tool " + r.Tool + " with " + r.Input
}
