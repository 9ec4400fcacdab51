package account

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// A provider that sees a refresh token twice may end the whole grant. So a replica claims an account in the store before
// it asks the provider anything, and renews the claim until it has stored the answer. If it dies, the claim lapses and
// the account falls due, so that another replica repeats the request within seconds.

const (
	claimLife  = 3 * time.Second
	renewEvery = 500 * time.Millisecond
	// takeOverWait is how long a replica waits after taking over a lapsed claim. If the claim lapsed only because the
	// store was down, its first holder is alive, and takes it back or stores its answer in that time.
	takeOverWait = 2 * renewEvery
	// pollEvery is how often a replica checks whether another's request is over, or tries again to store an answer.
	pollEvery = 50 * time.Millisecond

	// After a failure the pause doubles from a second up to longestPause. promptRetries such pauses outlast the time for
	// which any provider still takes a spent refresh token. From then on a request is repeated once in slowRetry, unless
	// a call needs it.
	longestPause  = 30 * time.Second
	promptRetries = 64
	slowRetry     = time.Hour
)

// claim is this replica's right to make requests to the provider for one account.
type claim struct {
	*Keeper
	name string
	// account is as it was when it was claimed.
	account *store.PersonalAccount
}

// claim takes the claim on an account. It returns nil if another replica was quicker.
func (k *Keeper) claim(seen *store.PersonalAccount) (*claim, error) {
	// Start no refresh while the store has a fault, since it might not save the new token. Start nothing if it has gone
	// back in time, since its tokens may be spent.
	if fault := k.opts.Store.Fault(); fault != nil && (seen.State == store.Connected || errors.Is(fault, store.ErrWentBack)) {
		return nil, fault
	}
	c := &claim{Keeper: k, name: rand.Text()}
	var tookOver bool
	a, err := k.update(k.lifetime, seen.Principal, seen.Backend, func(_ store.Tx, a *store.PersonalAccount) bool {
		if !needsWork(a, k.now()) || k.now().Before(a.NotBefore) {
			return false
		}
		tookOver = a.Claim != ""
		c.extend(a)
		return true
	})
	if err == nil && tookOver {
		if err = sleep.For(k.lifetime, takeOverWait); err == nil {
			a, err = k.opts.Store.Read(k.lifetime).PersonalAccount(a.Principal, a.Backend)
		}
	}
	// The claim may be about to lapse already, if this replica was paused or its commit was slow.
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
	go func() { answered <- c.askProvider(c.lifetime) }()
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
		if err == nil || sleep.For(c.lifetime, pollEvery) != nil {
			return err
		}
	}
}

// write edits the account, unless it has been connected again or refreshed since it was claimed. It does not matter who
// has the claim by now: this replica's request has been sent.
func (c *claim) write(edit editFunc) error {
	ctx, cancel := context.WithTimeout(c.lifetime, claimLife)
	defer cancel()
	_, err := c.update(ctx, c.account.Principal, c.account.Backend, func(tx store.Tx, a *store.PersonalAccount) bool {
		return hasSameTokens(a, c.account) && edit(tx, a)
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

func (c *claim) askProvider(ctx context.Context) outcome {
	if c.account.State == store.Disconnecting {
		return c.finishDisconnecting(ctx)
	}
	return c.refresh(ctx)
}

// releaseClaim ends the claim, after a request that has succeeded.
func releaseClaim(a *store.PersonalAccount, now time.Time) {
	a.Claim, a.NotBefore, a.DueAt = "", time.Time{}, time.Time{}
	a.Failures, a.Error, a.Doubtful = 0, "", false
	if a.State == store.Disconnecting {
		a.DueAt = now
	}
}

// failed releases the claim, and schedules the request again after a pause, whether or not a call needs it.
func (c *claim) failed(cause error) outcome {
	c.opts.Log.Warn("a request for an account failed, and will be repeated",
		"principal", c.account.Principal, "backend", c.account.Backend, "state", c.account.State, "error", cause)
	return func(_ store.Tx, a *store.PersonalAccount, now time.Time) {
		if a.Claim != c.name {
			return
		}
		a.NotBefore = now.Add(min(time.Second<<min(a.Failures, 8), longestPause))
		a.Claim, a.DueAt = "", a.NotBefore
		a.Failures++
		if a.Failures > promptRetries {
			a.DueAt = now.Add(slowRetry)
		}
		a.Error, a.Doubtful = cause.Error(), c.Provider(a.Backend).mayBeDead(cause)
	}
}

// observe counts a request to the provider. dead says that the provider no longer has the grant.
func (c *claim) observe(operation string, err error, dead bool) {
	result := "ok"
	if dead {
		result = "dead"
	} else if err != nil {
		result = "error"
	}
	c.opts.Observe(c.account.Backend, operation, result)
}
