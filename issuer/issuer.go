// Package issuer runs the life of sessions, turns and leases: it decides whether a call may have a credential, has a
// backend mint it, and has it revoked. It is given verified identities and tokens, and knows no HTTP, SQL or SDK. It is
// built only by the issuer command; harnesses use package client. Start reading at [Issuer.Exchange].
//
// It guarantees that:
//   - no credential is returned before its lease and its audit record are durable;
//   - one call gets one lease at most, however many replicas share the store;
//   - once the end of a turn or session has committed, none of its leases becomes active;
//   - a revocation is retried until the backend confirms it, across restarts too;
//   - a receipt calls no credential dead that may still work;
//   - an agent's requests cost no more than its budgets, and none of them refuses an end that changes something.
//
// A family is a root session with all the child sessions below it. Each change is one transaction, which locks the
// families that it touches and commits together with its audit records.
package issuer

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/throttle"
)

// Options holds an Issuer's dependencies and limits. Every field but Observe and the last four is required.
type Options struct {
	Store    store.Store
	Sealer   Sealer
	Backends map[string]backends.Backend
	Log      *slog.Logger
	// Observe sees each audit record after its commit, and must be quick.
	Observe func(audit.Record)

	IdleTimeout, MaxLifetime time.Duration
	// MaxDepth is how many ancestors a session may have.
	MaxDepth                         int
	SessionsPerAgent, LeasesPerAgent int
	// BackendCalls is how many mints may run at once at one backend. As many revocations may run beside them.
	BackendCalls int
	// BytesPerSecond is how much one agent's granted requests may put into the store.
	BytesPerSecond int
	// Caveats has the backends.Traits.Caveat of each backend that has one.
	Caveats map[string]string
	// OmitCommands keeps each Ask.Command out of the audit log and of approvals.
	OmitCommands bool
	// CheckAccount refuses a principal who lacks an account that the backend needs. It must only read the store.
	CheckAccount func(read store.Reader, principal, backend string) error
}

// Sealer encrypts secrets for the store. Unseal must fail unless it is given the same context as Seal was.
type Sealer interface {
	Seal(plain []byte, context string) (sealed []byte, keyID string)
	Unseal(sealed []byte, context string) ([]byte, error)
}

// Rules is the part of the configuration that can change while the issuer runs.
type Rules struct {
	Catalogue binding.Catalogue
	// Grants holds the compiled grant of each action in the catalogue.
	Grants map[string]backends.Grant
	Policy interface {
		Decide(policy.Request) (policy.Decision, error)
	}
	Approvals ApprovalRules
}

// Issuer is one replica. Its methods are safe for concurrent use.
type Issuer struct {
	opts     Options
	store    store.Store
	rules    atomic.Pointer[Rules]
	backends map[string]*backend

	sessionQuota, leaseQuota quota
	// labelCheckCooldowns maps an agent to the time before which it may start no label check. See checkConflicts.
	labelCheckCooldowns sync.Map
	watchers            watchers
	draining            chan struct{}
	budgets             budgets
	summaries           summaries
	recentMints         recentMints
	unreleased          unreleased
	unrecorded          unrecordedEnds
	// wakeSweep tells the loop that there is a fence to sweep, and wakeUnrecorded that there is an end to record.
	wakeSweep, wakeUnrecorded chan struct{}

	// background is the context of work that outlives a request, and workers counts that work. Close ends both.
	background     context.Context
	stopBackground context.CancelFunc
	workers        sync.WaitGroup
}

// backend is a configured backend, with its own queues so that it delays no other.
type backend struct {
	backends.Backend
	name string
	// local is true for a backend that only signs tokens in this process. See local.go.
	local bool
	// mintSlots is a semaphore for the mints in progress, and mintQueue for those of each agent that have a slot or wait.
	mintSlots chan struct{}
	mintQueue throttle.Slots
	// wake tells the backend's revocation loop that a lease may be due.
	wake chan struct{}
	// revokingWithoutStore is the set of reaches that Issuer.revokeAllWithoutStore is going through, and
	// revokedWithoutStore the set of lease ids that it has revoked.
	revokingWithoutStore, revokedWithoutStore sync.Map
}

// Start returns an Issuer that has resumed any revocations left in the store. It
// refuses to start without a backend that still has a lease to revoke.
func Start(ctx context.Context, opts Options, rules *Rules) (*Issuer, error) {
	i := &Issuer{opts: opts, store: opts.Store, backends: map[string]*backend{}, draining: make(chan struct{})}
	i.wakeSweep, i.wakeUnrecorded = make(chan struct{}, 1), make(chan struct{}, 1)
	i.unrecorded.ends = map[store.Reach]*unrecordedEnd{}
	i.budgets.init(cmp.Or(opts.BytesPerSecond, defaultBytesPerSecond))
	i.watchers.byID = map[string][]chan struct{}{}
	for name, b := range opts.Backends {
		_, local := b.(backends.Local)
		i.backends[name] = &backend{
			Backend: b, name: name, local: local,
			mintSlots: make(chan struct{}, opts.BackendCalls), mintQueue: throttle.NewSlots(opts.BackendCalls), wake: make(chan struct{}, 1),
		}
	}
	inUse, err := i.store.Read(ctx).BackendsInUse()
	if err != nil {
		return nil, err
	}
	for _, name := range inUse {
		if i.backends[name] == nil {
			return nil, fmt.Errorf("backend %q is not in the config, but has leases that have not ended; put it back until they have", name)
		}
	}
	if err := i.SetRules(rules); err != nil {
		return nil, err
	}
	i.background, i.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	for _, b := range i.backends {
		i.workers.Go(func() { i.revokeDueLeases(b) })
	}
	for _, loop := range []func(){i.sweepFences, i.recordEnds, i.watchForFaults, i.writeSummaries, i.timeOutSessions, i.deleteExpired} {
		i.workers.Go(loop)
	}
	return i, nil
}

// SetRules applies to every later decision. Leases of a removed action still end as usual.
func (i *Issuer) SetRules(rules *Rules) error {
	for _, action := range rules.Catalogue {
		if i.backends[action.Backend] == nil {
			return fmt.Errorf("action %s needs backend %q, which is not running; restart to add a backend", action.Name, action.Backend)
		}
	}
	i.rules.Store(rules)
	return nil
}

// Close stops background work, once the last request has returned. Whatever is
// unfinished is in the store, for another replica or the next start.
func (i *Issuer) Close() {
	i.stopBackground()
	i.workers.Wait()
}

func (i *Issuer) now() time.Time { return i.store.Now().UTC().Truncate(time.Millisecond) }

// sleep waits for d or a signal, and reports whether the issuer is still running.
func (i *Issuer) sleep(d time.Duration, wake <-chan struct{}) bool {
	// Timers that are due at once crash Go 1.26's race detector under testing/synctest.
	if d <= 0 {
		return i.background.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-i.background.Done():
	case <-timer.C:
	case <-wake:
	}
	return i.background.Err() == nil
}

// logFailure logs err, unless it is nil or the issuer is stopping, which makes background work fail.
func (i *Issuer) logFailure(err error, message string, args ...any) {
	if err != nil && i.background.Err() == nil {
		i.opts.Log.Error(message, append(args, "error", err)...)
	}
}

// signal wakes the goroutine that waits on c, without blocking.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
