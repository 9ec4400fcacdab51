package account

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// callerWait is how long a call waits for a refresh. It outlasts the claim of a replica that has died.
	callerWait = 10 * time.Second
	// earlyRefreshEvery bounds the refreshes that an agent can cause with requests which the upstream answers with 401.
	earlyRefreshEvery = 30 * time.Second
)

// Token returns the principal's access token or key for a backend that has a Provider. It reads the store each time, so
// that no replica uses an account after its disconnection.
func (k *Keeper) Token(ctx context.Context, principal, backend string) (secret.Value, error) {
	a, err := k.connected(k.opts.Store.Read(ctx), principal, backend)
	// Once the provider has failed, a token that still lasts is used at once, and Resume repeats the refresh.
	if err == nil && needsWork(a, k.now()) && (a.Failures == 0 || hasExpired(a, k.now())) {
		k.await(ctx, a, callerWait)
		a, err = k.connected(k.opts.Store.Read(ctx), principal, backend)
	}
	switch {
	case err != nil:
		return secret.Value{}, err
	case !hasExpired(a, k.now()):
		s, err := k.unseal(a)
		return s.access, err
	case a.Doubtful:
		return secret.Value{}, k.refusedByProvider(a)
	}
	return secret.Value{}, refusal.New(refusal.BackendUnavailable,
		"The account for %s is connected, but its provider cannot renew the token just now; try again shortly.", backend,
	).Retry(max(a.NotBefore.Sub(k.now()), time.Second))
}

func hasExpired(a *store.PersonalAccount, now time.Time) bool {
	return !a.ExpiresAt.IsZero() && !now.Before(a.ExpiresAt)
}

// Outdated reports whether token is no longer the account's, as after a refresh or a disconnection. It asks no
// provider, and returns false if the store cannot be read.
func (k *Keeper) Outdated(ctx context.Context, principal, backend string, token secret.Value) bool {
	a, err := k.connected(k.opts.Store.Read(ctx), principal, backend)
	if err != nil {
		return refusal.Of(err) != nil
	}
	s, err := k.unseal(a)
	return err == nil && s.access.Reveal() != token.Reveal()
}

func (k *Keeper) refusedByProvider(a *store.PersonalAccount) error {
	return k.notConnected(a.Principal, a.Backend, "is refused by its provider")
}

// Refused is called when the upstream answers a token with 401. It has the token refreshed, and returns a refusal if
// the principal must connect again. A 401 alone erases nothing, since it may be about the request.
func (k *Keeper) Refused(ctx context.Context, principal, backend string, token secret.Value) error {
	a, err := k.connected(k.opts.Store.Read(ctx), principal, backend)
	if err != nil {
		return err
	}
	s, err := k.unseal(a)
	switch {
	case err != nil || s.access.Reveal() != token.Reveal():
		return err
	case s.refresh.Reveal() == "":
		return k.notConnected(principal, backend, "was refused by the service, and may have been revoked")
	case k.now().Before(a.RefreshedAt.Add(earlyRefreshEvery)):
		return nil
	}
	if !needsWork(a, k.now()) {
		_, err = k.update(ctx, principal, backend, func(_ store.Tx, stored *store.PersonalAccount) bool {
			stored.RefreshAt = k.now()
			return hasSameTokens(stored, a)
		})
	}
	if err != nil {
		return err
	}
	k.await(ctx, a, callerWait)
	a, err = k.connected(k.opts.Store.Read(ctx), principal, backend)
	if err == nil && a.Doubtful {
		return k.refusedByProvider(a)
	}
	return err
}

// hasSameTokens reports whether an account was neither connected again nor refreshed between two readings of it.
func hasSameTokens(a, b *store.PersonalAccount) bool {
	return a.ID == b.ID && a.Refreshes == b.Refreshes
}
