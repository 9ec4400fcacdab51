// Package issuer runs the life of sessions, turns and leases: it decides, mints
// and revokes. It is given verified identities and tokens, and knows no HTTP, SQL
// or SDK. It is built only by the issuer command; harnesses use package client.
//
// Every change is one transaction under the lock of a family of sessions, and
// commits with its audit record. So any number of replicas may share a store.
package issuer

import (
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
)

// Options is what an Issuer is made of. Every field but Observe is required.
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
	// BackendCalls bounds the mints in progress at one backend, and apart from them the revocations.
	BackendCalls int
}

// Sealer encrypts what the store must not hold in clear.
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

// Issuer is one replica.
type Issuer struct {
	opts     Options
	store    store.Store
	rules    atomic.Pointer[Rules]
	backends map[string]*backend

	sessionQuota, leaseQuota quota
	// resting maps an agent to when it may next have many leases checked against a label.
	resting  sync.Map
	watchers watchers
	draining chan struct{}

	// life ends when Close is called, and work is everything that outlives a request.
	life  context.Context
	close context.CancelFunc
	work  sync.WaitGroup
}

// backend is a configured backend, with its own queues so that it delays no other.
type backend struct {
	backends.Backend
	name  string
	local bool
	mints chan struct{}
	wake  chan struct{}
	// unrecorded holds the leases that are being, or were, revoked while the store could not say so.
	unrecorded sync.Map
}

// Start returns an Issuer that has resumed any revocations left in the store. It
// refuses to start without a backend that still has a lease to revoke.
func Start(ctx context.Context, opts Options, rules *Rules) (*Issuer, error) {
	i := &Issuer{opts: opts, store: opts.Store, backends: map[string]*backend{}, draining: make(chan struct{})}
	for name, b := range opts.Backends {
		_, local := b.(backends.Local)
		i.backends[name] = &backend{
			Backend: b, name: name, local: local,
			mints: make(chan struct{}, opts.BackendCalls), wake: make(chan struct{}, 1),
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
	i.life, i.close = context.WithCancel(context.WithoutCancel(ctx))
	for _, b := range i.backends {
		i.work.Go(func() { i.reap(b) })
	}
	i.work.Go(i.timeOutSessions)
	i.work.Go(i.forget)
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
	i.close()
	i.work.Wait()
}

func (i *Issuer) now() time.Time { return i.store.Now().UTC().Truncate(time.Millisecond) }

// pause waits for d or a signal, and reports whether the issuer is still running.
func (i *Issuer) pause(d time.Duration, signal <-chan struct{}) bool {
	// Timers that are due at once crash Go 1.26's race detector under testing/synctest.
	if d <= 0 {
		return i.life.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-i.life.Done():
	case <-timer.C:
	case <-signal:
	}
	return i.life.Err() == nil
}

// logFailure leaves out what fails only because the issuer is stopping.
func (i *Issuer) logFailure(err error, message string, args ...any) {
	if err != nil && i.life.Err() == nil {
		i.opts.Log.Error(message, append(args, "error", err)...)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
