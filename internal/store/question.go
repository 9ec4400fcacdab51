package store

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
)

// Reply is what a question was answered with. It stays when a yes is withdrawn.
type Reply string

// The replies. A question that nobody has answered has the empty one.
const (
	No         Reply = "no"
	YesForCall Reply = "call"
	YesForTurn Reply = "turn"
	// Covered means that a yes for the turn was given to another question, about the same action, arguments and input.
	Covered Reply = "covered"
)

// Question is one call's request for its principal's consent. Questions are kept apart from approvals, so that nothing
// which lists or decides the one kind can reach the other. The JSON tags are the stored format.
type Question struct {
	ID string `json:"-"`
	CallKey
	// Owner is the session whose scope or intent asks: the call's own, or an ancestor. No other session's token may answer.
	// OwnerTurn is the turn of Owner that the call was made in.
	Owner     string `json:"owner"`
	OwnerTurn int    `json:"owner_turn"`

	Principal   string       `json:"principal"`
	Agents      []string     `json:"agents"`
	Ref         string       `json:"ref,omitempty"`
	Args        binding.Args `json:"args,omitempty"`
	Description string       `json:"description,omitempty"`
	Backend     string       `json:"backend"`
	// Grant and TTLSeconds are the most that a yes gives to a call.
	Grant      json.RawMessage `json:"grant"`
	TTLSeconds float64         `json:"ttl_seconds"`
	// SealedCommand is the agent's command, encrypted. It is erased when the question is closed.
	SealedCommand []byte   `json:"sealed_command,omitempty"`
	ToolCallID    string   `json:"tool_call_id,omitempty"`
	Tool          ToolCall `json:"tool,omitzero"`

	Verdict Verdict `json:"verdict"`
	Reply   Reply   `json:"reply,omitempty"`
	// CoveredBy is the question that got the yes, if Reply is Covered.
	CoveredBy string `json:"covered_by,omitempty"`
	// Cause is a sentence that says why it was cancelled.
	Cause     string    `json:"cause,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// ClosedAt is when it was answered, or cancelled without an answer.
	ClosedAt time.Time `json:"closed_at,omitzero"`
	// ExpiresAt is the deadline for an answer, and then for the use of a yes.
	ExpiresAt time.Time `json:"expires_at"`
}

// Waiting reports whether the question can still be answered.
func (q *Question) Waiting(now time.Time) bool {
	return q.Verdict == Undecided && now.Before(q.ExpiresAt)
}

// HasReply reports whether giving that reply would repeat the one that the question has.
func (q *Question) HasReply(reply Reply) bool {
	return q.Reply == reply || q.Reply == Covered && reply != No
}

// Close gives the question a verdict, and erases its command and its input.
func (q *Question) Close(verdict Verdict, now time.Time) {
	q.Verdict, q.ClosedAt, q.SealedCommand, q.Tool.Input = verdict, cmp.Or(q.ClosedAt, now), nil, ""
}

// Cancel closes a question, or ends a yes.
func (q *Question) Cancel(cause string, now time.Time) {
	q.Close(Cancelled, now)
	q.Cause = cause
	if now.Before(q.ExpiresAt) {
		q.ExpiresAt = now
	}
}

// QuestionFilter selects questions.
type QuestionFilter struct {
	Session, Owner, Action string
	OwnerTurn              int
	Verdict                Verdict
	Reply                  Reply
	// Unanswered selects those with no Reply.
	Unanswered   bool
	ExpiresAfter time.Time
	// Principal selects the questions of that principal's live sessions.
	Principal string
	Page
}

// QuestionRecord returns the start of an audit record about the question. The caller adds the time and the event.
func QuestionRecord(q *Question) audit.Record {
	return audit.Record{
		Principal: q.Principal, Agent: q.Agents[0], Parents: q.Agents[1:], Session: q.Session, Turn: q.Turn, Ref: q.Ref,
		CallID: q.CallID, Action: q.Action, Args: q.Args, Backend: q.Backend, Grant: q.Grant, Consent: q.ID,
		Tool: q.Tool.Name, InputHash: q.Tool.InputHash,
	}
}
