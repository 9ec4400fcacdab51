package api

// MCPWaitingKey is the member of a progress notice's _meta that holds an [MCPWaiting].
const MCPWaitingKey = "jit-issuer/waiting"

// MCPWaiting says what a tool call waits for. Unlike a notice's message, no tool can write it.
type MCPWaiting struct {
	ApprovalID string `json:"approval_id"`
	// Consent is true for a question to the principal, and false for a policy's approval.
	Consent bool `json:"consent,omitzero"`
}

// MCPConnectKey is the member of a result's _meta that holds the link at which the principal connects their account. No
// tool can write it.
const MCPConnectKey = "jit-issuer/connect_url"
