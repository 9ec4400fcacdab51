package issuer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// A local backend (backends.Local) signs a token in this process, with no call to another service. Its leases need no
// pending state, because until the commit the token has not left this process. Revoking one is only a write to the store.

const (
	// maxEarlyMintLoss is how much of its TTL a lease may lose by having been minted early.
	maxEarlyMintLoss = 250 * time.Millisecond
	// localBatch is the most leases that one transaction ends, since it keeps their families locked.
	localBatch = 64
)

// mintEarly mints the credential that a call to a local backend will probably get, so that no lock is held while it is
// signed. Its lease is a draft, which is never stored; if the call is refused, both are dropped. mintEarly returns nil
// for any other backend, for a call whose arguments are not yet known, and for a request that is sure to be refused.
func (i *Issuer) mintEarly(ctx context.Context, req *callRequest) *Issued {
	token := req.caller.Token
	if !req.mayBeAllowed() || req.usesClaims || !i.backends[req.action.Backend].local {
		return nil
	}
	now := i.now()
	draft := &store.Lease{
		ID: binding.NewID('l', now), CallKey: req.key, Principal: token.Principal, Agents: token.Agents, Args: req.call.Args,
		Holder: req.caller.Proof.Key, ExpiresAt: now.Add(cmp.Or(req.ask.TTL, req.action.TTL)).Truncate(time.Millisecond),
	}
	cred, err := i.backends[req.action.Backend].Issue(ctx, backendRequest(draft, req.grant))
	if err != nil {
		return nil // mintLocally tries again, and reports the error.
	}
	return i.attachCredential(draft, cred)
}

// mintLocally stores a new lease of a local backend as active. It uses the credential that was minted early, unless
// the decision shortened the lease or took too long. Then it mints another, under the lock.
func (c *change) mintLocally(ctx context.Context, root *store.Session, l *store.Lease, req *callRequest) (*Issued, error) {
	issued := req.early
	if issued != nil && !issued.Lease.ExpiresAt.After(l.ExpiresAt) && l.ExpiresAt.Sub(issued.Lease.ExpiresAt) <= maxEarlyMintLoss {
		// The lease takes over the id and the expiry that are signed into the token, and the credential itself.
		draft := issued.Lease
		l.ID, l.ExpiresAt, l.ValidUntil = draft.ID, draft.ExpiresAt, draft.ValidUntil
		l.Name, l.TokenKey, l.Sealed, l.KeyID = draft.Name, draft.TokenKey, draft.Sealed, draft.KeyID
		issued.Lease, c.summary.Lease = l, l.ID
	} else {
		cred, err := c.backends[l.Backend].Issue(ctx, backendRequest(l, req.grant))
		if err != nil {
			return nil, fmt.Errorf("backend %s: %w", l.Backend, err)
		}
		issued = c.attachCredential(l, cred)
	}
	c.activate(root, l, c.summary)
	c.tx.CreateLease(l)
	if !req.ask.contained {
		c.unreleased.add(l)
	}
	return issued, nil
}

// endLocalLeases ends many due leases of a local backend in one transaction. It returns those that it left, as when
// another transaction has locked their family. The caller ends them one by one.
func (i *Issuer) endLocalLeases(claimed []*store.Lease) []*store.Lease {
	ended := map[string]bool{}
	err := i.update(revoking(context.WithoutCancel(i.background), ""), func(c *change) error {
		var roots, ids []string
		for _, l := range claimed {
			roots = append(roots, binding.RootID(l.Session))
		}
		locked, err := c.tx.TryLockFamilies(roots)
		for n, l := range claimed {
			if slices.Contains(locked, roots[n]) {
				ids = append(ids, l.ID)
			}
		}
		if len(ids) == 0 {
			return err
		}
		leases, err := c.tx.Leases(store.LeaseFilter{IDs: ids})
		c.now = i.now()
		for _, l := range leases {
			ended[l.ID] = true
			if l.State != store.Ended {
				l.Stop(ttlPassed, c.now)
				c.endLocalLease(l)
			}
		}
		return err
	})
	if err != nil {
		return claimed // If the error persists, the attempt for each lease reports it.
	}
	return slices.DeleteFunc(claimed, func(l *store.Lease) bool { return ended[l.ID] })
}

// endLocalLease ends a local lease: its revocation is accepted, unless the token has already expired.
func (c *change) endLocalLease(l *store.Lease) {
	if !c.now.Before(l.ValidUntil) {
		c.endLease(l, outcome{how: backends.Expired})
		return
	}
	if caveat := c.opts.Caveats[l.Backend]; caveat != "" {
		c.endLease(l, outcome{backends.Accepted, caveat, l.ValidUntil})
		return
	}
	c.endLease(l, outcome{how: backends.Accepted})
}
