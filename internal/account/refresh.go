package account

import (
	"context"
	"errors"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
)

var errOtherClient = errors.New("the backend no longer has the OAuth client that the account was connected with")

// refresh asks the provider for new tokens.
func (c *claim) refresh(ctx context.Context) outcome {
	p := c.Provider(c.account.Backend)
	old, err := c.unseal(c.account)
	switch {
	case err != nil:
		return c.failed(err)
	case !p.issued(c.account):
		return c.failed(errOtherClient)
	case old.refresh.Reveal() == "":
		return grantIsDead("its token has expired, and the provider gave no refresh token")
	}
	asked := c.now()
	g, err := p.refresh(ctx, old.refresh)
	c.observe("refresh", err, p.isDead(err))
	switch {
	case p.isDead(err):
		return grantIsDead(err.Error())
	case err != nil && g.refresh.Reveal() == "":
		return c.failed(err)
	case err != nil: // The reply was unusable, but had a new refresh token, so the old one is spent.
		failed := c.failed(err)
		return func(tx store.Tx, a *store.PersonalAccount, now time.Time) {
			if a.Sealed != nil {
				c.seal(a, secrets{old.access, g.refresh})
				a.Refreshes++
			}
			failed(tx, a, now)
		}
	case g.refresh.Reveal() == "":
		g.refresh = old.refresh
	}
	return func(tx store.Tx, a *store.PersonalAccount, now time.Time) {
		if a.Sealed == nil { // It was erased meanwhile.
			return
		}
		c.applyGrant(a, g, asked)
		a.Refreshes, a.RefreshedAt = a.Refreshes+1, now
		releaseClaim(a, now)
		tx.Append(auditRecord(a, audit.AccountRefreshed, now, "", ""))
	}
}

// grantIsDead erases the tokens. The principal must then connect again, or a disconnection has nothing left to revoke.
func grantIsDead(why string) outcome {
	return func(tx store.Tx, a *store.PersonalAccount, now time.Time) {
		switch a.State {
		case store.Connected:
			Lose(tx, a, why, now)
		case store.Disconnecting:
			a.Sealed, a.KeyID, a.Caveat = nil, "", unknownToProvider
			releaseClaim(a, now)
		}
	}
}
