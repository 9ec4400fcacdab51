package account

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// ResumeEvery is how often Resume should be called, and resumeBatch the most accounts that one call takes up.
	ResumeEvery = time.Second
	resumeBatch = 32
	// idleResumeEvery is how often Resume reads the store if no backend uses accounts. A disconnection from a backend
	// that has been removed may still be unfinished.
	idleResumeEvery = time.Minute
)

// needsWork reports whether an account is waiting for a request to its provider.
func needsWork(a *store.PersonalAccount, now time.Time) bool {
	return a.State == store.Disconnecting || a.State == store.Connected && needsRefresh(a, now)
}

func needsRefresh(a *store.PersonalAccount, now time.Time) bool {
	return !a.RefreshAt.IsZero() && !now.Before(a.RefreshAt)
}

// Resume starts on the refreshes and revocations that have failed, or whose replica has died.
func (k *Keeper) Resume(ctx context.Context) (err error) {
	if len(k.opts.Providers) > 0 {
		return k.startDue(ctx)
	}
	k.idleResume.Do(func() { err = k.startDue(ctx) })
	return err
}

func (k *Keeper) startDue(ctx context.Context) error {
	due, err := k.opts.Store.Read(ctx).PersonalAccounts(store.AccountFilter{DueBy: k.now(), Limit: resumeBatch})
	for _, a := range due {
		k.start(a)
	}
	return err
}

// await starts the refresh or revocation that an account needs, and waits up to wait for it. The work goes on afterwards.
func (k *Keeper) await(ctx context.Context, a *store.PersonalAccount, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	// Twice, because the first may only join work that read the account before the caller changed it.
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
	return k.inProgress.DoChan(backend+" "+principal, func() (any, error) {
		k.mu.Lock()
		if k.closed {
			k.mu.Unlock()
			return nil, nil
		}
		k.workers.Add(1)
		k.mu.Unlock()
		defer k.workers.Done()
		if err := k.work(principal, backend); err != nil && k.lifetime.Err() == nil && !store.IsFault(err) {
			k.opts.Log.Error("cannot refresh or revoke an account", "principal", principal, "backend", backend, "error", err)
		}
		return nil, nil
	})
}

// work makes the one request to the provider that an account needs, or waits while another replica does.
func (k *Keeper) work(principal, backend string) error {
	for {
		a, err := k.opts.Store.Read(k.lifetime).PersonalAccount(principal, backend)
		now := k.now()
		switch {
		case err != nil || !needsWork(a, now):
			return err
		case k.isClosed(): // A request that starts now might be cut off, with the grant's only refresh token in its reply.
			return nil
		case now.Before(a.NotBefore) && a.Claim == "": // The pause after a failure.
			return nil
		case now.Before(a.NotBefore): // Another replica has the claim.
			err = sleep.For(k.lifetime, pollEvery)
		default:
			var c *claim
			c, err = k.claim(a)
			if c != nil {
				return c.run()
			}
		}
		if err != nil {
			return err
		}
	}
}
