// Package store defines the issuer's durable state: its records, and the interfaces for reading and changing them. An
// implementation guarantees that a transaction is atomic, that it is durable when Update returns, and that its locks
// hold across replicas. Package sqlstore implements it for SQLite and PostgreSQL, and package storetest tests it.
//
// A family is a root session with all the child sessions below it. It is the unit of locking.
package store

import (
	"context"
	"errors"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/audit"
)

// ErrNotFound is the answer to a look-up of one record that does not exist.
var ErrNotFound = errors.New("not found")

// Store holds sessions, leases, fences, blocks, approvals, questions, personal accounts and the audit log. It keeps
// times to the millisecond. Each context may carry an Account, and that of an Update a Prefetch.
type Store interface {
	// Update runs fn once, in a transaction. A nil result means that its writes are
	// durable. An error from fn undoes them; after any other error they may or may
	// not have committed. fn must not wait for anything, since others wait for it.
	Update(ctx context.Context, fn func(Tx) error) error
	// Read sees committed state, outside any transaction.
	Read(ctx context.Context) Reader
	// Claim returns up to limit leases of a backend that are due, longest due first,
	// and moves their DueAt to until so that other replicas leave them alone.
	Claim(ctx context.Context, backend string, now, until time.Time, limit int) ([]*Lease, error)
	// Ledger returns the small key-value table with that name, in which a backend keeps state of its own.
	Ledger(name string) backends.Ledger
	// Forget deletes the used proofs, blocks and ledger entries that have expired by now.
	Forget(ctx context.Context, now time.Time) error
	// Now is the one clock that all replicas share.
	Now() time.Time
	// Fault returns why the store refuses transactions whose Purpose is ForGrant, or nil.
	Fault() error
	// RestoredAt is when the store was last restored, or zero.
	RestoredAt() time.Time
	Close() error
}

// Reader looks records up. Lists are newest first.
type Reader interface {
	Session(id string) (*Session, error)
	Sessions(SessionFilter) ([]*Session, error)
	// SessionIDs and LeaseIDs are in no order.
	SessionIDs(SessionFilter) ([]string, error)
	CountSessions(SessionFilter) (int, error)
	NamesLike(Name) ([]Name, error) // The few names of stored sessions that are most like it, best first.

	Lease(id string) (*Lease, error)
	LeaseOfCall(CallKey) (*Lease, error)
	LeaseOfToken(TokenKey) (*Lease, error)
	// LeaseAndFencesUp is LeaseOfToken, and also reports whether any fence was up at the same moment.
	LeaseAndFencesUp(TokenKey) (l *Lease, fencesUp bool, err error)
	Leases(LeaseFilter) ([]*Lease, error)
	LeaseIDs(LeaseFilter) ([]string, error)
	// EachLease visits leases in no order, one in memory at a time, until visit returns false. visit must not use the store.
	EachLease(f LeaseFilter, visit func(*Lease) (more bool)) error
	Tally(TallyFilter) (Tally, error)
	CountLeases(LeaseFilter) (int, error)
	// LastStop is the latest StopAt among the leases of a session and its descendants, or zero.
	LastStop(session string) (time.Time, error)
	// NextDue is the earliest DueAt among a backend's leases, or zero if all have ended.
	NextDue(backend string) (time.Time, error)
	// BackendsInUse names the backends that have a lease which has not ended.
	BackendsInUse() ([]string, error)

	// Fences returns those that are up. The caller must not change them.
	Fences() ([]*Fence, error)
	// Blocks returns those in force at now.
	Blocks(now time.Time) ([]*Block, error)
	Approval(id string) (*Approval, error)
	ApprovalOfCall(CallKey) (*Approval, error)
	Approvals(ApprovalFilter) ([]*Approval, error)
	Question(id string) (*Question, error)
	QuestionOfCall(CallKey) (*Question, error)
	Questions(QuestionFilter) ([]*Question, error)
	CountQuestions(QuestionFilter) (int, error)
	PersonalAccount(principal, backend string) (*PersonalAccount, error)
	// PersonalAccounts are sorted by principal and backend, or longest due first if the filter has DueBy.
	PersonalAccounts(AccountFilter) ([]*PersonalAccount, error)
	Audit(AuditFilter) ([]audit.Entry, error)
}

// Tx is a transaction, which reads its own writes. A write may be sent later than
// it is made; if one fails, so does the next read, and Update.
//
// Locks last until the transaction ends. Take the admission lock before any family's.
type Tx interface {
	Reader
	// LockFamily locks a family and returns its root session. The lock guards all the family's sessions, leases,
	// approvals and questions.
	LockFamily(root string) (*Session, error)
	// TryLockFamilies locks those of the families that no other transaction has locked, and returns their roots. If
	// there is only one, it waits for it briefly. From here on, a long wait for any lock fails with ErrBusy.
	TryLockFamilies(roots []string) ([]string, error)
	// LockAdmission takes the lock on opening sessions: shared to open one, and exclusive to take down a fence. So every
	// new session either sees the fence and its block, or is seen by the sweep. A long wait for the exclusive lock fails
	// with ErrBusy, since it would hold up everyone's new sessions.
	LockAdmission(exclusive bool)
	LockPersonalAccount(principal, backend string) (*PersonalAccount, error)
	// UseOnce marks an id, such as a DPoP proof's, as used until forgetAt, and reports whether it was unused. The mark may
	// stay even if the transaction is rolled back.
	UseOnce(id [16]byte, forgetAt time.Time) (fresh bool, err error)

	CreateSession(*Session)
	SaveSession(*Session)
	// CreateLease fails if the call has a lease already.
	CreateLease(*Lease)
	SaveLease(*Lease)
	DeleteLease(id string)
	// StopLeases does Lease.Stop to a batch of a turn's leases, and returns the ids that it changed. A batch is about
	// StopBatch calls whose ids sort after afterCall. next is the afterCall of the following batch, or "" if there is none.
	StopLeases(session string, turn int, afterCall, reason string, now time.Time) (stopped []string, next string, err error)
	PutFence(*Fence)
	DeleteFence(id string)
	PutBlock(*Block)
	DeleteBlock(id string)
	PutApproval(*Approval)
	PutQuestion(*Question)
	PutPersonalAccount(*PersonalAccount)
	// Append adds a record to the audit log when the transaction commits.
	Append(audit.Record)
	// Written is about how many bytes the transaction has given the store so far.
	Written() int
}

// StopBatch bounds the work of one StopLeases, during which others may wait.
const StopBatch = 1000

// Page selects part of a list. The zero Page is all of it.
type Page struct {
	// Before is the id of the last record of the previous page.
	Before string
	Limit  int
}

// SessionFilter selects sessions. In every filter, a zero field selects all.
type SessionFilter struct {
	Principal, Agent string
	// AgentProvider selects sessions whose own agent is of that provider.
	AgentProvider string
	// Action selects sessions that have had a lease for it.
	Action string
	// Prefix selects sessions whose id starts with it.
	Prefix string
	// Search is part of the id, principal or agent, in any case.
	Search      string
	Live, Ended bool
	// LiveAt selects those that had not ended by that time.
	LiveAt time.Time
	// Reach selects those that revoking it would end, sub-agents' included.
	Reach Target
	DueBy time.Time
	Page
}

// LeaseFilter selects leases.
type LeaseFilter struct {
	Principal, Agent, Action, Backend string
	// Session matches the session's id exactly. Prefix matches its start, so a session's id as Prefix also selects the
	// leases of its descendants.
	Session, Prefix string
	Turn            int
	States          []State
	DueBy           time.Time
	// IDs, unless empty, selects only those leases.
	IDs   []string
	Reach Reach
	// MayWorkAt selects leases that have not ended, or have a caveat at that time.
	MayWorkAt time.Time
	Page
}

// ApprovalFilter selects approvals.
type ApprovalFilter struct {
	Session, Agent string
	// PendingAt selects those that are undecided and unexpired at that time.
	PendingAt    time.Time
	CreatedSince time.Time
	NotifyBy     time.Time
	Page
}

// AuditFilter selects audit entries.
type AuditFilter struct {
	Principal, Agent, Action, Lease string
	// Session selects its descendants' entries as well.
	Session      string
	Event        audit.Event
	Since, Until time.Time
	// Before is the ID of the last entry of the previous page.
	Before int64
	Limit  int
}
