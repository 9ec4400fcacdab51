// Package audit defines the audit log's records, and signs, verifies, exports and prunes the log. It guarantees that
// someone who can write the database, but has no signing key, cannot alter or remove a signed record without Verify
// reporting it. To notice that the newest records were cut off with their checkpoints, Verify needs a checkpoint that
// was kept elsewhere.
//
// Its words:
//   - The log is split into lanes. Each is a hash chain, and its head is the position and hash of its last record.
//   - A checkpoint is a signed list of every lane's head.
//   - The anchor is a signed list of the last record that retention has deleted in each lane. Verifying starts there.
//   - A reset is a checkpoint by which an operator accepts the log as it is, after a restore or damage.
//   - The stream is the copy of the log that is sent, as JSON lines, to a file or pipe: the sink.
package audit

import (
	"crypto/sha256"
	"encoding/json"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
)

// Event says what a record is about.
type Event string

// The events.
const (
	SessionOpened Event = "session.opened"
	SessionEnded  Event = "session.ended"
	TurnOpened    Event = "turn.opened"
	TurnEnded     Event = "turn.ended"
	// Denied is any refusal of a caller who proved an identity or showed a genuine token.
	Denied Event = "denied"
	// ActionAllowed is an action token, which reserves nothing.
	ActionAllowed Event = "action.allowed"
	// LeaseRequested comes before the call to a backend.
	LeaseRequested Event = "lease.requested"
	LeaseIssued    Event = "lease.issued"
	LeaseRepeated  Event = "lease.repeated"
	// LeaseUsed is a request that the gateway let through.
	LeaseUsed Event = "lease.used"
	// LeaseResult is what a forge did with one ref of a push.
	LeaseResult Event = "lease.result"
	// LeaseFailed is a lease whose credential was never handed over.
	LeaseFailed   Event = "lease.failed"
	LeaseReleased Event = "lease.released"
	// LeaseStuck is a revocation that failed, and will be tried again.
	LeaseStuck        Event = "lease.stuck"
	LeaseEnded        Event = "lease.ended"
	AdminRevoked      Event = "admin.revoked"
	BlockLifted       Event = "block.lifted"
	ApprovalRequested Event = "approval.requested"
	ApprovalGiven     Event = "approval.given"
	ApprovalDenied    Event = "approval.denied"
	ConsentRequested  Event = "consent.requested"
	ConsentGiven      Event = "consent.given"
	ConsentDenied     Event = "consent.denied"
	// ConsentWithdrawn is a question or a yes that the front end took back, or that the issuer found void.
	ConsentWithdrawn Event = "consent.withdrawn"
	AccountConnected Event = "account.connected"
	AccountRefreshed Event = "account.refreshed"
	// AccountLost is a grant that no longer works.
	AccountLost Event = "account.lost"
	// AccountDisconnected ends the use of an account, and AccountErased follows once its provider has answered.
	AccountDisconnected Event = "account.disconnected"
	AccountErased       Event = "account.erased"
	// StoreRestored and DamageAccepted record that an operator reset the log's checkpoints.
	StoreRestored  Event = "store.restored"
	DamageAccepted Event = "audit.damage_accepted"
)

// Events lists them all.
func Events() []Event {
	return []Event{
		SessionOpened, SessionEnded, TurnOpened, TurnEnded, Denied, ActionAllowed,
		LeaseRequested, LeaseIssued, LeaseRepeated, LeaseUsed, LeaseResult, LeaseFailed, LeaseReleased, LeaseStuck, LeaseEnded,
		AdminRevoked, BlockLifted, ApprovalRequested, ApprovalGiven, ApprovalDenied,
		ConsentRequested, ConsentGiven, ConsentDenied, ConsentWithdrawn,
		AccountConnected, AccountRefreshed, AccountLost, AccountDisconnected, AccountErased, StoreRestored, DamageAccepted,
	}
}

// ByIssuer is the By of a revocation that the issuer ordered itself. No admin has that name, since each has a provider.
const ByIssuer = "issuer"

// The most that an agent may say of a call.
const (
	MaxCommandBytes    = 1024
	MaxToolCallIDBytes = 200
	// MaxInputBytes is how much of a tool call's input is recorded.
	MaxInputBytes = 2048
)

// AgentSays is an agent's own account of a call. Nothing checks it, and it decides nothing.
type AgentSays struct {
	Command    string `json:"command,omitempty"`
	ToolCallID string `json:"tool_call_id,omitempty"`
}

// Record is one decision or change. It has no field for a secret.
type Record struct {
	Time      time.Time    `json:"time"`
	Event     Event        `json:"event"`
	Principal string       `json:"principal,omitempty"`
	Groups    []string     `json:"groups,omitempty"`
	Claims    binding.Args `json:"claims,omitempty"`
	Agent     string       `json:"agent,omitempty"`
	// Parents are the agents above a sub-agent, nearest first.
	Parents []string `json:"parent_agents,omitempty"`
	Session string   `json:"session_id,omitempty"`
	Task    string   `json:"task,omitempty"`
	Turn    int      `json:"turn,omitzero"`
	Ref     string   `json:"ref,omitempty"`
	// Limits is the scope of an opened session, or the intent of an opened turn.
	Limits binding.Limits `json:"limits,omitzero"`

	CallID    string       `json:"call_id,omitempty"`
	Action    string       `json:"action,omitempty"`
	Args      binding.Args `json:"args,omitempty"`
	Seen      []string     `json:"seen,omitempty"`
	AgentSays AgentSays    `json:"agent_says,omitzero"`
	// Tool names the MCP tool, if the issuer itself made the call. Input is the start of its free parts, as JSON, and
	// InputHash the SHA-256 of them all, in hex. InputBytes is their length, if Input is cut.
	Tool       string `json:"tool,omitempty"`
	Input      string `json:"input,omitempty"`
	InputHash  string `json:"input_hash,omitempty"`
	InputBytes int    `json:"input_bytes,omitzero"`
	// Policy is the policy's own verdict, where it was asked: allow, approval or deny.
	Policy string   `json:"policy,omitempty"`
	Rules  []string `json:"rules,omitempty"`

	Lease   string `json:"lease_id,omitempty"`
	Backend string `json:"backend,omitempty"`
	// Grant is the effective grant, and Credential the backend's own name for what it minted.
	Grant      json.RawMessage `json:"grant,omitempty"`
	Credential string          `json:"credential_name,omitempty"`
	// TokenHash is the SHA-256 of the access token, in hex.
	TokenHash  string    `json:"token_hash,omitempty"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"`
	ValidUntil time.Time `json:"valid_until,omitzero"`
	How        string    `json:"how,omitempty"`
	// Caveat says why the credential of an ended lease may still work.
	Caveat   string `json:"caveat,omitempty"`
	Approval string `json:"approval_id,omitempty"`
	// Consent is a question to the principal, and ConsentFor what its yes covers: call or turn.
	Consent    string `json:"consent_id,omitempty"`
	ConsentFor string `json:"consent_for,omitempty"`
	Block      string `json:"block_id,omitempty"`

	// By is the admin or approver who acted, or who answered a question.
	By string `json:"by,omitempty"`
	// Reason is a stable word, and Detail a sentence.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Count is set in a summary, which stands for that many requests that have no record of their own.
	Count int `json:"count,omitzero"`
}

// Link is the position and hash of a record in one lane of the log. Each lane is its own hash chain, so that writers in
// different lanes need not wait for each other.
type Link struct {
	Lane int    `json:"lane"`
	Seq  int64  `json:"seq"`
	Hash []byte `json:"hash"`
}

// Next returns the link of the record that follows l. A lane starts at Seq 0 with an empty Hash.
func (l Link) Next(body []byte) Link {
	h := sha256.New()
	h.Write(l.Hash)
	h.Write(body)
	return Link{Lane: l.Lane, Seq: l.Seq + 1, Hash: h.Sum(nil)}
}

// Entry is a record as the store holds it.
type Entry struct {
	// ID orders entries for reading, across lanes.
	ID int64 `json:"id"`
	Record
	Link
	// TargetLabel is Record.TargetText. Only the admin API sets it, and the hash does not cover it.
	TargetLabel string `json:"target,omitempty"`
	// Body is the JSON that the hash covers.
	Body []byte `json:"-"`
}
