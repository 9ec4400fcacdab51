package store

import (
	"encoding/json"
	"maps"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
)

// The JSON tags in this file are the stored format: add to them, and never rename
// one. A field tagged "-" has a column of its own.

// Session is one task of one agent for one principal.
type Session struct {
	ID        string   `json:"-"`
	Principal string   `json:"principal"`
	Groups    []string `json:"groups,omitempty"`
	// Claims are the principal's, as they were when the root session opened.
	Claims binding.Args `json:"claims,omitempty"`
	// Agents is the session's agent, followed by its ancestors', nearest first.
	Agents []string `json:"agents"`
	Task   string   `json:"task"`
	Scope  Budget   `json:"scope,omitzero"`
	// Seen counts, for each label, the family's issued leases and declarations that carry it. The policy judges a lease by
	// the labels of the others. 1 is one source, which may be the lease being judged; 2 is several, and counts stop there.
	// Minting counts the labels of pending leases, which may yet fail. Only a root session has these.
	Seen    map[string]int `json:"seen,omitempty"`
	Minting map[string]int `json:"minting,omitempty"`
	// Turn is the latest turn. Its N is zero before the first is opened.
	Turn Turn `json:"turn,omitzero"`
	// AgentToken is the agent's own token, sealed, if its provider is to be asked about it again. The end erases it.
	AgentToken []byte `json:"agent_token,omitempty"`
	// ExpiresWithToken is true if ExpiresAt is the expiry of the agent's token.
	ExpiresWithToken bool `json:"expires_with_token,omitzero"`

	CreatedAt  time.Time `json:"created_at"`
	ExpiresAt  time.Time `json:"expires_at"`
	LastActive time.Time `json:"last_active"`
	// DueAt is when to next check the session for a timeout. It may be early, never late, and is zero once it has ended.
	DueAt     time.Time `json:"-"`
	EndedAt   time.Time `json:"-"`
	EndReason string    `json:"end_reason,omitempty"`
	// StoredBytes is the size of the record as it was read, by which work and memory are bounded.
	StoredBytes int `json:"-"`
}

// Ended reports whether the session's end has been recorded.
func (s *Session) Ended() bool { return !s.EndedAt.IsZero() }

// The EndReasons of a session that nobody ended.
const (
	IdleTooLong    = "idle_timeout"
	LifetimePassed = "max_lifetime"
)

// TimedOut reports whether the session has ended by itself.
func (s *Session) TimedOut() bool { return s.EndReason == IdleTooLong || s.EndReason == LifetimePassed }

// Clone returns a copy that can be changed apart from s. Its lists and claims, which never
// change, are shared.
func (s *Session) Clone() *Session {
	c := *s
	c.Seen, c.Minting = maps.Clone(s.Seen), maps.Clone(s.Minting)
	c.Scope.Charged, c.Turn.Intent.Charged = maps.Clone(s.Scope.Charged), maps.Clone(s.Turn.Intent.Charged)
	return &c
}

// Turn is one step of a session.
type Turn struct {
	N    int  `json:"n"`
	Open bool `json:"open,omitzero"`
	// Ref is the front end's link or id for the prompt behind the turn.
	Ref    string `json:"ref,omitempty"`
	Intent Budget `json:"intent,omitzero"`
	// Spent lists the entries of the lineage's scopes and intents that had no call left when the turn opened.
	Spent []Charge `json:"spent,omitempty"`
	// Request is a digest of what opened the turn, to recognise a repeat.
	Request []byte `json:"request,omitempty"`
	// Children, Approvals and Questions count the child sessions, and the requests for approval and for consent, of
	// this turn. If one is zero, the end of the turn skips the search for them.
	Children  int `json:"children,omitzero"`
	Approvals int `json:"approvals,omitzero"`
	Questions int `json:"questions,omitzero"`
}

// CallKey names one call, which gets one lease at most.
type CallKey struct {
	Session string `json:"-"`
	Turn    int    `json:"-"`
	CallID  string `json:"-"`
	Action  string `json:"-"`
}

// State is how far a lease has got. It only moves forward.
type State string

// The states of a lease.
const (
	Pending  State = "pending"
	Active   State = "active"
	Revoking State = "revoking"
	Ended    State = "ended"
)

// MintFailed is the EndReason of a lease whose mint failed while its turn was still open. It no longer counts as its
// call's lease, so the call can be made again.
const MintFailed = "mint_failed"

// Lease is one backend credential, minted for one call.
type Lease struct {
	ID string `json:"-"`
	CallKey
	Backend   string       `json:"-"`
	Principal string       `json:"-"`
	Agents    []string     `json:"agents"`
	Args      binding.Args `json:"args,omitempty"`
	Labels    []string     `json:"labels,omitempty"`
	Ref       string       `json:"ref,omitempty"`
	// Holder is the thumbprint of the key that may fetch the credential again, or empty if none may.
	Holder   string `json:"holder,omitempty"`
	Approval string `json:"approval,omitempty"`
	// Consent is the question whose yes the lease rests on.
	Consent string `json:"consent,omitempty"`
	// Tool names the MCP tool, if the issuer itself uses the credential.
	Tool string `json:"tool,omitempty"`

	State State `json:"-"`
	// Issued is true once the lease has been active.
	Issued bool `json:"issued,omitzero"`
	// Reserved is true from when the lease is stored as pending until its mint succeeds or fails. A failure gives back
	// its Charges, and takes its Labels out of Session.Minting.
	Reserved bool     `json:"reserved,omitzero"`
	Charges  []Charge `json:"charges,omitempty"`

	// Name is the backend's own name for the credential.
	Name     string   `json:"name,omitempty"`
	TokenKey TokenKey `json:"-"`
	// Sealed holds the credential and its handle, encrypted under KeyID, until the lease ends.
	Sealed []byte `json:"-"`
	KeyID  string `json:"-"`

	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is when the issuer starts to revoke it, and ValidUntil when it stops working if nobody does.
	ExpiresAt  time.Time `json:"expires_at"`
	ValidUntil time.Time `json:"valid_until"`
	// StopAt is ExpiresAt, or the earlier time at which the lease's end was asked for.
	StopAt time.Time `json:"-"`
	// DueAt is when the lease next needs work, and zero once it has ended.
	DueAt     time.Time `json:"-"`
	EndedAt   time.Time `json:"-"`
	EndReason string    `json:"-"`
	// How says why an ended lease's credential is known to be dead.
	How backends.How `json:"how,omitempty"`
	// Caveat says why an ended lease's credential may work all the same, until CaveatUntil. Read it with CaveatAt.
	Caveat      string    `json:"caveat,omitempty"`
	CaveatUntil time.Time `json:"-"`

	// Attempts counts failed revocations, and Error says why the lease has not ended.
	Attempts int    `json:"attempts,omitzero"`
	Error    string `json:"error,omitempty"`
	// NotBefore is set while the backend has said that the lease cannot end sooner.
	NotBefore time.Time `json:"not_before,omitzero"`

	// Uses counts the requests charged to a lease that the issuer's gateway serves. Holds has its serving locks, by
	// name: until when each replica may go on serving the requests in flight.
	Uses  int                  `json:"uses,omitzero"`
	Holds map[string]time.Time `json:"holds,omitempty"`
	// EntryUses counts the requests charged to each entry of its grant that has a Quota, by the entry's index.
	EntryUses map[int]int `json:"entry_uses,omitempty"`
	// StoredBytes is the size of the record as it was read, by which work and memory are bounded.
	StoredBytes int `json:"-"`
}

// Charge is one unit of budget that a lease took: from a session's scope if Turn is zero, else from that turn's intent.
type Charge struct {
	Session string `json:"session"`
	Turn    int    `json:"turn,omitzero"`
	Entry   int    `json:"entry"`
}

// Quota is how many requests one entry of a lease's grant allows. A MaxUses of zero is no bound.
type Quota struct{ Entry, MaxUses int }

// WithRoom returns the first of quotas that allows the lease another request. If there are none, nothing bounds it.
func (l *Lease) WithRoom(quotas []Quota) (_ Quota, found bool) {
	for _, quota := range quotas {
		if quota.MaxUses == 0 || l.EntryUses[quota.Entry] < quota.MaxUses {
			return quota, true
		}
	}
	return Quota{}, len(quotas) == 0
}

// Alive reports whether the lease's credential may be used at now.
func (l *Lease) Alive(now time.Time) bool { return l.State == Active && now.Before(l.ExpiresAt) }

// StateAt is State, except that it reports an active lease that has expired as revoking. The stored state changes only
// after the first attempt to revoke it.
func (l *Lease) StateAt(now time.Time) State {
	if l.State == Active && !l.Alive(now) {
		return Revoking
	}
	return l.State
}

// CaveatAt says why an ended lease's credential may still work at now, or returns "".
func (l *Lease) CaveatAt(now time.Time) string {
	if now.Before(l.CaveatUntil) {
		return l.Caveat
	}
	return ""
}

// HowAt is How, except that it reports a lease whose caveat has run out as expired.
func (l *Lease) HowAt(now time.Time) backends.How {
	if l.Caveat != "" && l.CaveatAt(now) == "" {
		return backends.Expired
	}
	return l.How
}

// DeadBy returns the time by which all the leases' credentials stopped working or will have, and whether all the leases
// have ended. The time is zero if none can be promised: a lease that is past its ValidUntil and has not ended may still
// have connections open.
func DeadBy(leases []*Lease, now time.Time) (deadBy time.Time, allEnded bool) {
	if len(leases) == 0 {
		return now.UTC().Truncate(time.Millisecond), true
	}
	allEnded = true
	for _, l := range leases {
		dead := l.EndedAt
		if l.Caveat != "" {
			dead = l.CaveatUntil
		}
		if l.State != Ended {
			dead, allEnded = l.ValidUntil, false
			if !now.Before(dead) {
				return time.Time{}, false
			}
		}
		if dead.After(deadBy) {
			deadBy = dead
		}
	}
	return deadBy, allEnded
}

// Stop starts the revocation of a pending or active lease, and reports whether it
// was one. A pending lease does not fall due early: its mint must finish first.
func (l *Lease) Stop(reason string, now time.Time) bool {
	if l.State != Pending && l.State != Active {
		return false
	}
	if l.State == Active {
		l.DueAt = now
	}
	if now.Before(l.StopAt) {
		l.StopAt = now
	}
	l.State, l.EndReason = Revoking, reason
	return true
}

// Block refuses new sessions of a principal or an agent, or of everyone if it names neither.
type Block struct {
	ID        string    `json:"-"`
	Principal string    `json:"principal,omitempty"`
	Agent     string    `json:"agent,omitempty"`
	Reason    string    `json:"reason"`
	By        string    `json:"by"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Verdict is the state of an approval or a question.
type Verdict string

// The verdicts.
const (
	Undecided Verdict = "pending"
	Approved  Verdict = "approved"
	Denied    Verdict = "denied"
	// Cancelled means that the turn ended first, or that the grant, rules or labels shown to the approver have changed.
	Cancelled Verdict = "cancelled"
)

// Approval is one call's request for a person's agreement.
type Approval struct {
	ID string `json:"-"`
	CallKey
	Principal string       `json:"principal"`
	Agents    []string     `json:"agents"`
	Task      string       `json:"task"`
	Ref       string       `json:"ref,omitempty"`
	Args      binding.Args `json:"args,omitempty"`
	Seen      []string     `json:"seen,omitempty"`
	Rules     []string     `json:"rules,omitempty"`
	Backend   string       `json:"backend"`
	// Grant and TTLSeconds are the most that the call may get.
	Grant      json.RawMessage `json:"grant"`
	TTLSeconds float64         `json:"ttl_seconds"`
	AgentSays  audit.AgentSays `json:"agent_says,omitzero"`
	Tool       ToolCall        `json:"tool,omitzero"`

	Verdict   Verdict   `json:"verdict"`
	By        string    `json:"by,omitempty"`
	Reason    string    `json:"reason,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	DecidedAt time.Time `json:"decided_at,omitzero"`
	// Cause is a sentence that says why it was cancelled. If By is set too, that person's yes is void.
	Cause string `json:"cause,omitempty"`
	// ExpiresAt bounds both the decision and its use.
	ExpiresAt time.Time `json:"expires_at"`
	// NotifyAt is when the webhook is next due, and zero once it is not.
	NotifyAt       time.Time `json:"notify_at,omitzero"`
	NotifyAttempts int       `json:"notify_attempts,omitzero"`
}

// IsWaiting reports whether a person can still decide an approval.
func IsWaiting(a *Approval, now time.Time) bool {
	return a.Verdict == Undecided && now.Before(a.ExpiresAt)
}

// SessionRecord returns the start of an audit record about the session. The caller adds the time and the event.
func SessionRecord(s *Session) audit.Record {
	return audit.Record{Principal: s.Principal, Agent: s.Agents[0], Parents: s.Agents[1:], Session: s.ID}
}

// LeaseRecord returns the start of an audit record about the lease. The caller adds the time and the event.
func LeaseRecord(l *Lease) audit.Record {
	return audit.Record{
		Principal: l.Principal, Agent: l.Agents[0], Parents: l.Agents[1:], Session: l.Session, Turn: l.Turn,
		Ref: l.Ref, CallID: l.CallID, Action: l.Action, Lease: l.ID, Backend: l.Backend, Credential: l.Name, Tool: l.Tool,
	}
}
