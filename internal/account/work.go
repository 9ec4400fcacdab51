package account

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// A provider that sees a refresh token twice may end the whole grant. So a replica claims an account in the store before
// it asks the provider anything, and renews the claim until it has stored the answer. If it dies, the claim lapses and
// the account falls due, so that another replica repeats the request within seconds.

const (
	// ResumeEvery is how often Resume should be called, and resumeBatch the most accounts that one call takes up.
	ResumeEvery = time.Second
	resumeBatch = 32

	claimLife  = 3 * time.Second
	renewEvery = 500 * time.Millisecond
	// takeOverWait lies between taking over a lapsed claim and using it. If the claim lapsed because the store was
	// down, its replica is alive, and takes it back or stores its answer in that time.
	takeOverWait = 2 * renewEvery
	// pollEvery is how often a replica looks whether another's request is over, or tries again to store an answer.
	pollEvery = 50 * time.Millisecond

	// After a failure the pause doubles from a second up to longestPause. After promptRetries failures, which outlast
	// every provider's grace for a spent refresh token, a request that no call needs is made once in slowRetry.
	longestPause  = 30 * time.Second
	promptRetries = 64
	slowRetry     = time.Hour
)

// needsWork reports whether an account is waiting for a request to its provider.
func needsWork(a *store.PersonalAccount, now time.Time) bool {
	return a.State == store.Disconnecting || a.State == store.Connected && isStale(a, now)
}

func isStale(a *store.PersonalAccount, now time.Time) bool {
	return !a.RefreshAt.IsZero() && !now.Before(a.RefreshAt)
}

// Resume starts on the refreshes and revocations that have failed, or whose replica has died.
func (k *Keeper) Resume(ctx context.Context) error {
	due, err := k.opts.Store.Read(ctx).PersonalAccounts(store.AccountFilter{DueBy: k.now(), Limit: resumeBatch})
	for _, a := range due {
		k.start(a)
	}
	return err
}

// await has the work on an account done, and waits for that up to wait. Giving up does not interrupt it.
func (k *Keeper) await(ctx context.Context, a *store.PersonalAccount, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	// Work that was already running may have ended without seeing the caller's reason for it.
	for range 2 {
		select {
		case <-k.start(a):
		case <-ctx.Done():
			return
		}
	}
}

// start begins the work on an account, unless this replica has. The channel delivers when it is over.
func (k *Keeper) start(a *store.PersonalAccount) <-chan singleflight.Result {
	principal, backend := a.Principal, a.Backend
	return k.working.DoChan(backend+" "+principal, func() (any, error) {
		k.mu.Lock()
		if k.closed {
			k.mu.Unlock()
			return nil, nil
		}
		k.workers.Add(1)
		k.mu.Unlock()
		defer k.workers.Done()
		if err := k.work(principal, backend); err != nil && k.life.Err() == nil && !store.IsFault(err) {
			k.opts.Log.Error("cannot refresh or revoke an account", "principal", principal, "backend", backend, "error", err)
		}
		return nil, nil
	})
}

// work returns once the account needs nothing more, or must pause after a failure.
func (k *Keeper) work(principal, backend string) error {
	for {
		a, err := k.opts.Store.Read(k.life).PersonalAccount(principal, backend)
		now := k.now()
		switch {
		case err != nil || !needsWork(a, now):
			return err
		case k.isClosed(): // A request that starts now might be cut off, with the grant's only refresh token in its reply.
			return nil
		case now.Before(a.NotBefore) && a.Claim == "":
			return nil
		case now.Before(a.NotBefore):
			err = sleep.For(k.life, pollEvery)
		default:
			var c *claim
			if c, err = k.claim(a); c != nil {
				return c.run()
			}
		}
		if err != nil {
			return err
		}
	}
}

// claim is this replica's right to make requests to the provider for one account.
type claim struct {
	*Keeper
	name string
	// account is as it was when it was claimed.
	account *store.PersonalAccount
}

// claim returns nil if another replica was quicker.
func (k *Keeper) claim(seen *store.PersonalAccount) (*claim, error) {
	// A store with a fault might not take the new token, or may hold a spent one.
	if fault := k.opts.Store.Fault(); fault != nil && (seen.State == store.Connected || errors.Is(fault, store.ErrWentBack)) {
		return nil, fault
	}
	c := &claim{Keeper: k, name: rand.Text()}
	var tookOver bool
	a, err := k.update(k.life, seen.Principal, seen.Backend, func(_ store.Tx, a *store.PersonalAccount) bool {
		if !needsWork(a, k.now()) || k.now().Before(a.NotBefore) {
			return false
		}
		tookOver = a.Claim != ""
		c.extend(a)
		return true
	})
	if err == nil && tookOver {
		if err = sleep.For(k.life, takeOverWait); err == nil {
			a, err = k.opts.Store.Read(k.life).PersonalAccount(a.Principal, a.Backend)
		}
	}
	// The last check is for a replica that was paused, or whose commit was slow.
	if err != nil || a.Claim != c.name || !k.now().Add(renewEvery).Before(a.NotBefore) {
		return nil, err
	}
	c.account = a
	return c, nil
}

func (c *claim) extend(a *store.PersonalAccount) {
	a.Claim, a.NotBefore = c.name, c.now().Add(claimLife)
	a.DueAt = a.NotBefore
}

// outcome writes a provider's answer to a locked account, which still has the tokens that were sent.
type outcome func(tx store.Tx, a *store.PersonalAccount, now time.Time)

// run makes the request that the account needs, and stores the answer. It keeps trying that while the store is down,
// since it may hold the only copy of a refresh token.
func (c *claim) run() error {
	answered := make(chan outcome, 1)
	go func() { answered <- c.ask(c.life) }()
	renew := time.NewTicker(renewEvery)
	defer renew.Stop()
	var answer outcome
	for answer == nil {
		select {
		case answer = <-answered:
		case <-renew.C:
			_ = c.write(func(_ store.Tx, a *store.PersonalAccount) bool { // The next tick tries again.
				if a.Sealed == nil && a.State != store.Disconnecting {
					return false
				}
				c.extend(a)
				return true
			})
		}
	}
	for {
		err := c.write(func(tx store.Tx, a *store.PersonalAccount) bool { answer(tx, a, c.now()); return true })
		if err == nil || sleep.For(c.life, pollEvery) != nil {
			return err
		}
	}
}

// write edits the account, unless it has been connected again or refreshed since it was claimed. It does not matter who
// has the claim by now: this replica's request has been sent.
func (c *claim) write(edit func(store.Tx, *store.PersonalAccount) bool) error {
	ctx, cancel := context.WithTimeout(c.life, claimLife)
	defer cancel()
	_, err := c.update(ctx, c.account.Principal, c.account.Backend, func(tx store.Tx, a *store.PersonalAccount) bool {
		return hasSameTokens(a, c.account) && edit(tx, a)
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

func (c *claim) ask(ctx context.Context) outcome {
	if c.account.State == store.Disconnecting {
		return c.finishDisconnecting(ctx)
	}
	return c.refresh(ctx)
}

// release ends the claim, after a request that has succeeded.
func release(a *store.PersonalAccount, now time.Time) {
	a.Claim, a.NotBefore, a.DueAt = "", time.Time{}, time.Time{}
	a.Failures, a.Error, a.Doubtful = 0, "", false
	if a.State == store.Disconnecting {
		a.DueAt = now
	}
}

// failed has a request repeated after a pause, whether or not a call needs it.
func (c *claim) failed(cause error) outcome {
	c.opts.Log.Warn("a request for an account failed, and will be repeated",
		"principal", c.account.Principal, "backend", c.account.Backend, "state", c.account.State, "error", cause)
	return func(_ store.Tx, a *store.PersonalAccount, now time.Time) {
		if a.Claim != c.name {
			return
		}
		a.NotBefore = now.Add(min(time.Second<<min(a.Failures, 8), longestPause))
		a.Claim, a.DueAt = "", a.NotBefore
		if a.Failures++; a.Failures > promptRetries {
			a.DueAt = now.Add(slowRetry)
		}
		a.Error, a.Doubtful = cause.Error(), c.Provider(a.Backend).mayBeDead(cause)
	}
}

// observe counts a request to the provider, which dead says has no such grant.
func (c *claim) observe(operation string, err error, dead bool) {
	result := "ok"
	if dead {
		result = "dead"
	} else if err != nil {
		result = "error"
	}
	c.opts.Observe(c.account.Backend, operation, result)
}
