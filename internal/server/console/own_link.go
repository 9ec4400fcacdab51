package console

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// A principal's link is used on laptops, where the browser sends the console's cookie to every port of 127.0.0.1, and
// so to any page that an agent serves. Its sign-in is therefore short, and good for one change of one account.

// linkedAccount is the one account that a sign-in by a principal's link is for. It is stored with the person.
type linkedAccount struct {
	Backend string
	// Since is when the account had last changed at the time of the sign-in.
	Since time.Time
}

func (c *console) readLinkedAccount(ctx context.Context, principal, backend string) (*linkedAccount, error) {
	linked := &linkedAccount{Backend: backend}
	accounts, err := c.Accounts.List(ctx, store.AccountFilter{Principal: principal, Backend: backend})
	if len(accounts) > 0 {
		linked.Since = accounts[0].Since
	}
	return linked, err
}

// covers reports whether the sign-in counts on the visited page.
func (l *linkedAccount) covers(v *visit) bool {
	if backend := v.backend(); backend != "" {
		return backend == l.Backend
	}
	return v.r.URL.Path == ownRoot+"/disconnection" || v.r.URL.Path == ownRoot+"/sign-out"
}

// isSpent reports whether a link's sign-in may only look at its account, which last changed at since. Any change spends
// it, so that one which was left open cannot undo what a later link did.
func (l *linkedAccount) isSpent(since time.Time) bool { return l != nil && !l.Since.Equal(since) }

// checkNotSpent refuses a change of the visited account by a link's sign-in that is spent.
func (c *console) checkNotSpent(v *visit) error {
	if v.who.Linked == nil {
		return nil
	}
	status, err := c.accountOf(v)
	if err == nil && v.who.Linked.isSpent(status.Since) {
		return refusal.New(refusal.Forbidden,
			"The account has changed since you opened the link, which can change nothing more. If that was not you, connect again.")
	}
	return err
}
