package api

import (
	"encoding/json"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
)

// Question is one call's request for its principal's consent.
type Question struct {
	ID string `json:"id"`
	// State is pending, approved, denied, cancelled or expired.
	State string `json:"state"`
	// For is call or turn, once the answer was yes.
	For string `json:"for,omitempty"`
	// Agent, SessionID and Turn are the call's, which may be a sub-agent's.
	Agent       string       `json:"agent"`
	SessionID   string       `json:"session_id"`
	Turn        int          `json:"turn"`
	CallID      string       `json:"call_id"`
	Action      string       `json:"action"`
	Args        binding.Args `json:"args,omitempty"`
	Description string       `json:"description,omitempty"`
	Backend     string       `json:"backend"`
	// Grant and TTL are the most that a yes gives to a call.
	Grant     json.RawMessage `json:"grant"`
	TTL       Duration        `json:"ttl"`
	AgentSays audit.AgentSays `json:"agent_says,omitzero"`
	// Tool and Input are as in an Approval. A question has its Input only while it waits.
	Tool  string `json:"tool,omitempty"`
	Input string `json:"input,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is the deadline for an answer, and then for the use of a yes.
	ExpiresAt time.Time `json:"expires_at"`
	// Cause says why it was cancelled.
	Cause string `json:"cause,omitempty"`
}

// Questions answers GET /v1/sessions/{id}/approvals.
type Questions struct {
	Questions []Question `json:"approvals"`
}

// Answer is the body of POST /v1/sessions/{id}/approvals/{approval_id}.
type Answer struct {
	// Decision is approve or deny.
	Decision string `json:"decision"`
	// For is call, the default, or turn.
	For string `json:"for,omitempty"`
}
