// Package refusal defines the errors that the issuer shows to its callers. Each has a reason that never changes, for
// programs, and a sentence that a model or a person can act on, which holds no secret. The text of any other error is
// for the operator's log only.
package refusal

import (
	"errors"
	"fmt"
	"time"
)

// Reason is part of the API: add to the list, and never change one.
type Reason string

// The reasons. docs/reference/api.md says what each asks of the caller.
const (
	InvalidRequest Reason = "invalid_request"
	// InvalidDetails is an unknown action, or an argument that its type or grant refuses.
	InvalidDetails   Reason = "invalid_authorization_details"
	InvalidToken     Reason = "invalid_token"
	InvalidProof     Reason = "invalid_dpop_proof"
	InvalidClient    Reason = "invalid_client"
	UnsupportedGrant Reason = "unsupported_grant_type"
	UnsupportedToken Reason = "unsupported_token_type"
	Forbidden        Reason = "forbidden"
	NotFound         Reason = "not_found"
	TooLarge         Reason = "too_large"

	PolicyDenied     Reason = "policy_denied"
	ClaimMissing     Reason = "claim_missing"
	ClaimMismatch    Reason = "claim_mismatch"
	OutsideScope     Reason = "outside_scope"
	OutsideIntent    Reason = "outside_intent"
	BudgetSpent      Reason = "budget_spent"
	ConflictingLease Reason = "conflicting_lease"
	TurnEnded        Reason = "turn_ended"
	SessionEnded     Reason = "session_ended"
	WrongTurn        Reason = "wrong_turn"
	AlreadyUsed      Reason = "already_used"
	InProgress       Reason = "in_progress"
	Blocked          Reason = "blocked"
	TooDeep          Reason = "too_deep"

	AccountNotConnected Reason = "account_not_connected"

	ApprovalPending Reason = "authorization_pending"
	ApprovalDenied  Reason = "approval_denied"
	ApprovalExpired Reason = "approval_expired"
	AlreadyDecided  Reason = "already_decided"

	LimitReached        Reason = "limit_reached"
	RateLimited         Reason = "rate_limited"
	Overloaded          Reason = "overloaded"
	BackendRefused      Reason = "backend_refused"
	BackendUnavailable  Reason = "backend_unavailable"
	ProviderUnavailable Reason = "provider_unavailable"
	StillRevoking       Reason = "still_revoking"
	// Unavailable stands for every error that is not a refusal, such as the store's.
	Unavailable Reason = "unavailable"
)

// ExcessiveDelay slows down a caller who is refused again and again, and whose signatures others' requests would
// otherwise queue behind. The request holds no slot meanwhile.
const ExcessiveDelay = 250 * time.Millisecond

// Error is a refusal.
type Error struct {
	Reason  Reason
	Message string
	// Rules are the policy's rules behind it.
	Rules []string
	// RetryAfter is set if the same request may succeed later.
	RetryAfter time.Duration
	// Approval is the id of what the call waits for: a question to its principal if Consent is set, and else an approval.
	Approval string
	Consent  bool
	// ConnectURL comes with AccountNotConnected. The Message has it too.
	ConnectURL string
	// Excessive is true if the caller has been refused too often, so that the reply should be held back for a moment.
	Excessive bool
}

func (e *Error) Error() string { return e.Message }

// New returns a refusal. The message must hold no secret.
func New(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Retry sets RetryAfter to d, and returns e.
func (e *Error) Retry(d time.Duration) *Error {
	e.RetryAfter = d
	return e
}

// Saying returns a copy of e with another message.
func (e *Error) Saying(format string, args ...any) *Error {
	said := *e
	said.Message = fmt.Sprintf(format, args...)
	return &said
}

// Of returns the refusal that err is or wraps, or nil.
func Of(err error) *Error {
	e, _ := errors.AsType[*Error](err)
	return e
}
