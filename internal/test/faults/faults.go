// Package faults holds the fault suite, which checks the issuer's invariants on real processes under load while it
// kills them, pauses them and makes their store fail; see docs/internals/fault-suite.md. This file defines the messages
// between the suite and the program in ./replica.
package faults

// Step is a point in the life of a lease at which a fault can strike.
type Step string

// The steps. One named "before" a commit is inside its transaction, with the locks held.
const (
	BeforeRequestCommit Step = "before the request commits"
	AfterRequestCommit  Step = "after the request commits"
	AfterHandleCommit   Step = "after the handle commits"
	AfterMint           Step = "after the mint"
	BeforeIssueCommit   Step = "before the issue commits"
	AfterIssueCommit    Step = "after the issue commits"
	BeforeEndCommit     Step = "before the end commits"
	AfterEndCommit      Step = "after the end commits"
	BeforeRevoke        Step = "before the revocation"
	AfterRevoke         Step = "after the revocation"
	BeforeEndedCommit   Step = "before the outcome commits"
	AfterEndedCommit    Step = "after the outcome commits"
)

// Steps lists them in the order that a lease meets them.
var Steps = []Step{
	BeforeRequestCommit, AfterRequestCommit, AfterHandleCommit, AfterMint, BeforeIssueCommit, AfterIssueCommit,
	BeforeEndCommit, AfterEndCommit, BeforeRevoke, AfterRevoke, BeforeEndedCommit, AfterEndedCommit,
}

// The steps of a personal account's refresh and disconnection. Those between a claim and a commit are at the provider.
const (
	AfterClaimCommit       Step = "after an account's claim commits"
	BeforeRefreshCommit    Step = "before the new tokens commit"
	AfterRefreshCommit     Step = "after the new tokens commit"
	BeforeDisconnectCommit Step = "before the disconnection commits"
	AfterDisconnectCommit  Step = "after the disconnection commits"
	BeforeErasureCommit    Step = "before the erasure commits"
	AfterErasureCommit     Step = "after the erasure commits"
)

// Verb is what a replica is told to do.
type Verb string

// The first three happen once, when the replica next reaches the order's step. A later order for that step replaces them.
const (
	Kill  Verb = "kill"
	Pause Verb = "pause"
	// Fail returns an error. After a commit or a backend's call, that is a lost reply.
	Fail Verb = "fail"

	FillDisk Verb = "fill disk"
	FreeDisk Verb = "free disk"
	Measure  Verb = "measure"
)

// Order is one line of a replica's standard input.
type Order struct {
	Verb Verb
	Step Step
	// Backend, if set, limits the steps that belong to one lease to that backend's leases.
	Backend string
	// Unawaited marks a fault that the suite counts when it strikes, and does not wait for.
	Unawaited bool
}

// Report is one line of a replica's standard output. It writes one when it serves,
// and one as it carries out each order.
type Report struct {
	Addr       string
	HeapBytes  uint64
	Goroutines int
	// Struck is the order whose fault is striking.
	Struck *Order
}

// Key is a request to mint or revoke at the keybox, a stand-in service that the suite runs so that it knows which
// credentials exist.
type Key struct {
	Lease string
	// Path is the file that the key opens.
	Path string
}
