package api

import (
	"encoding/json"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
)

// Approval is one call's request for a person's agreement.
type Approval struct {
	ID string `json:"id"`
	// State is pending, approved, denied, cancelled or expired.
	State     string       `json:"state"`
	Principal string       `json:"principal"`
	Agent     string       `json:"agent"`
	Parents   []string     `json:"parent_agents,omitempty"`
	SessionID string       `json:"session_id"`
	Task      string       `json:"task"`
	Turn      int          `json:"turn"`
	Ref       string       `json:"ref,omitempty"`
	CallID    string       `json:"call_id"`
	Action    string       `json:"action"`
	Args      binding.Args `json:"args,omitempty"`
	Seen      []string     `json:"seen,omitempty"`
	Rules     []string     `json:"rules,omitempty"`
	Backend   string       `json:"backend"`
	// Grant and TTL are the most that the call may get.
	Grant     json.RawMessage `json:"grant"`
	TTL       Duration        `json:"ttl"`
	AgentSays audit.AgentSays `json:"agent_says,omitzero"`
	// Tool names the MCP tool, if the issuer itself makes the call. A yes then covers only Input, which is JSON.
	Tool  string `json:"tool,omitempty"`
	Input string `json:"input,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is the deadline for a decision and, once the call is approved, for asking for its credential.
	ExpiresAt time.Time `json:"expires_at"`
	DecidedAt time.Time `json:"decided_at,omitzero"`
	By        string    `json:"by,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	// Cause says why it was cancelled. If By is set too, that person had said yes.
	Cause string `json:"cause,omitempty"`
	// URL is its page in the console.
	URL string `json:"url"`
}

// Approvals is a page of GET /v1/admin/approvals.
type Approvals struct {
	Approvals []Approval `json:"approvals"`
	Warning   string     `json:"warning,omitempty"`
	Next      string     `json:"next,omitempty"`
}

// Decide is the body of POST /v1/admin/approvals/{id}.
type Decide struct {
	// Decision is approve or deny.
	Decision string `json:"decision"`
	Reason   string `json:"reason,omitempty"`
}
