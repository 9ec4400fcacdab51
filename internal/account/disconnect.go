package account

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// The caveats of a disconnection.
const (
	keyStillWorks     = "The issuer has erased its copy of the key, which works until it is deleted at the service."
	cannotRevoke      = "The issuer has erased its tokens, but cannot revoke them at this provider; remove the app in the account's settings there."
	unknownToProvider = "The provider did not know the issuer's token any more; if the app is still in the account's settings there, remove it."
	nothingToRevoke   = "The issuer had no token left to revoke; if the app is still in the account's settings at the provider, remove it."
)

// Disconnection is how far a disconnection has got.
type Disconnection struct {
	// Status is Disconnected once the provider has answered. If it then has no Caveat, the provider took the revocation.
	Status
	// Receipt has the principal's leases of the backend that might still have worked.
	Receipt store.Receipt
}

// Done reports whether the issuer has done all that it can.
func (d Disconnection) Done() bool { return d.State == store.Disconnected && d.Receipt.Settled() }

// Disconnect ends the use of an account at once. It then waits up to wait for its leases to end, and for the provider to
// revoke it; both go on afterwards. by and reason are for the audit log. It may be repeated.
func (k *Keeper) Disconnect(ctx context.Context, principal, backend, by, reason string, wait time.Duration) (Disconnection, error) {
	deadline := time.Now().Add(wait)
	a, err := k.beginDisconnecting(ctx, principal, backend, by, reason)
	if err != nil {
		return Disconnection{}, err
	}
	return k.awaitDisconnection(ctx, a, deadline)
}

// DisconnectAll is Disconnect for each account that a principal has ever connected. All are out of use before it waits
// for any, and no provider delays another.
func (k *Keeper) DisconnectAll(ctx context.Context, principal, by, reason string, wait time.Duration) ([]Disconnection, error) {
	if principal == "" {
		return nil, errNoPrincipal
	}
	deadline := time.Now().Add(wait)
	accounts, err := k.opts.Store.Read(ctx).PersonalAccounts(store.AccountFilter{Principal: principal})
	if err != nil {
		return nil, err
	}
	for n, a := range accounts {
		if accounts[n], err = k.beginDisconnecting(ctx, principal, a.Backend, by, reason); err != nil {
			return nil, err
		}
	}
	all := make([]Disconnection, len(accounts))
	var waiting errgroup.Group
	for n, a := range accounts {
		waiting.Go(func() (err error) {
			all[n], err = k.awaitDisconnection(ctx, a, deadline)
			return err
		})
	}
	return all, waiting.Wait()
}

// detach returns a context for a use of the store that must go on if the caller leaves, or the store has a fault.
func detach(ctx context.Context) context.Context {
	if store.AccountOf(ctx).Purpose != store.ForAdmin {
		ctx = store.WithAccount(ctx, store.Account{Purpose: store.ForEnd})
	}
	return context.WithoutCancel(ctx)
}

// beginDisconnecting takes an account out of use on every replica, in one commit.
func (k *Keeper) beginDisconnecting(ctx context.Context, principal, backend, by, reason string) (*store.PersonalAccount, error) {
	a, err := k.update(detach(ctx), principal, backend, func(tx store.Tx, a *store.PersonalAccount) bool {
		now := k.now()
		switch a.State {
		case store.Disconnected:
			return false
		case store.Disconnecting:
			// Give up on unreadable tokens only when asked again after a failure: another replica may have the key.
			if _, err := k.unseal(a); err != nil && a.Sealed != nil && a.Failures > 0 {
				GiveUpRevoking(a)
			}
		default:
			tx.Append(auditRecord(a, audit.AccountDisconnected, now, by, reason))
			a.State, a.ChangedAt, a.Failures, a.Error = store.Disconnecting, now, 0, ""
		}
		if caveat := k.whyNotRevoke(a); caveat != "" && a.Caveat == "" {
			a.Sealed, a.KeyID, a.Caveat = nil, "", caveat
		}
		if a.Claim == "" {
			a.NotBefore, a.DueAt = time.Time{}, now
		}
		return true
	})
	if errors.Is(err, store.ErrNotFound) {
		err = refusal.New(refusal.NotFound,
			"%.200q has never connected an account for %.80q. Check both names; a principal is written provider:subject.",
			principal, backend)
	}
	return a, err
}

// GiveUpRevoking erases the secrets of a Disconnecting account, which cannot be read. The caller stores it.
func GiveUpRevoking(a *store.PersonalAccount) { a.Sealed, a.KeyID, a.Caveat = nil, "", nothingToRevoke }

func (k *Keeper) awaitDisconnection(ctx context.Context, a *store.PersonalAccount, deadline time.Time) (Disconnection, error) {
	// The leases come first, so that no provider delays them.
	receipt, err := k.opts.EndLeases(ctx, a.Principal, a.Backend, max(time.Until(deadline), 0))
	if err != nil {
		return Disconnection{}, err
	}
	k.await(ctx, a, time.Until(deadline))
	if a, err = k.opts.Store.Read(detach(ctx)).PersonalAccount(a.Principal, a.Backend); err != nil {
		return Disconnection{}, err
	}
	return Disconnection{k.statusOf(a), receipt}, nil
}

// whyNotRevoke returns the caveat of an account that cannot be revoked at its provider, or "".
func (k *Keeper) whyNotRevoke(a *store.PersonalAccount) string {
	switch p := k.Provider(a.Backend); {
	case a.Client == "":
		return keyStillWorks
	case a.Sealed == nil:
		return nothingToRevoke
	case !p.issued(a) || p.config.RevokeURL == "":
		return cannotRevoke
	}
	return ""
}

// finishDisconnecting takes the next step of a disconnection. It is safe to repeat after a crash at any point.
func (c *claim) finishDisconnecting(ctx context.Context) outcome {
	if _, err := c.opts.EndLeases(ctx, c.account.Principal, c.account.Backend, 0); err != nil {
		c.opts.Log.Error("cannot end the leases of a disconnected account", "error", err)
		return c.failed(errors.New("the store could not end its leases"))
	}
	if c.account.Sealed == nil {
		return disconnected("")
	}
	p := c.Provider(c.account.Backend)
	s, err := c.unseal(c.account)
	switch {
	case err != nil:
		return c.failed(err)
	case c.whyNotRevoke(c.account) != "": // Another replica may have the settings; repeating Disconnect gives up.
		return c.failed(errOtherClient)
	case p.preset.revokeStyle == byDeletingGrant && needsRefresh(c.account, c.now()):
		return c.refresh(ctx) // This kind of revocation needs a live access token.
	}
	err = p.revoke(ctx, s)
	c.observe("revoke", err, p.isUnknownToken(err))
	switch {
	case err == nil:
		return disconnected("")
	case p.isUnknownToken(err):
		return disconnected(unknownToProvider)
	default:
		return c.failed(err)
	}
}

// disconnected completes a disconnection. If caveat is empty, the account keeps any that it has.
func disconnected(caveat string) outcome {
	return func(tx store.Tx, a *store.PersonalAccount, now time.Time) {
		if a.State != store.Disconnecting {
			return
		}
		if caveat != "" {
			a.Caveat = caveat
		}
		erase(a, store.Disconnected, a.ChangedAt)
		r := auditRecord(a, audit.AccountErased, now, "", "")
		r.Caveat = a.Caveat
		tx.Append(r)
	}
}
