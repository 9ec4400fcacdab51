package aws

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	policyPrefix = "jit-issuer-"
	// writeInterval is the least time between two writes to a role. The requests that arrive meanwhile share the
	// next write.
	writeInterval = time.Second
	// fullInterval is the time between attempts while some requests do not fit in the policy.
	fullInterval   = 5 * time.Second
	longestBackoff = 30 * time.Second
)

// startReconciling repairs and prunes the roles' policies now, and then at intervals.
func (b *backend) startReconciling(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	b.wake = make(chan struct{}, 1)
	b.stop = func() { cancel(); running.Wait() }
	if b.config.Revocation != revokeByDeny {
		return
	}
	running.Go(func() {
		ticker := time.NewTicker(b.config.ReconcileInterval)
		defer ticker.Stop()
		for ctx.Err() == nil {
			if err := b.reconcileAll(ctx); err != nil && ctx.Err() == nil {
				b.env.Log.Error("cannot reconcile the roles' deny policies", "error", err)
			}
			select {
			case <-ticker.C:
			case <-b.wake:
			case <-ctx.Done():
			}
		}
	})
}

func (b *backend) reconcileAll(ctx context.Context) error {
	roles, err := b.busyRoles(ctx)
	for _, role := range roles {
		_, failed := b.reconcile(ctx, role, true)
		err = errors.Join(err, failed)
	}
	return err
}

// reconcile makes the role's policy match the deny requests, under a lock that all replicas share. A periodic run
// ignores writeInterval, but respects the back-off after a failure. IAM's failures go into the state, so that every
// replica reports them; the returned error is from the ledger or the context.
func (b *backend) reconcile(ctx context.Context, role string, periodic bool) (state roleState, err error) {
	err = b.env.Ledger.Exclusive(ctx, role, func(ctx context.Context) error {
		state, err = b.loadState(ctx, role)
		early := b.env.Now().Before(state.Next)
		if err != nil || early && (!periodic || state.Failures > 0) {
			return err
		}
		if state.Policy == "" {
			state.Policy = policyPrefix + strings.ToLower(rand.Text()[:12])
			if err := b.saveState(ctx, role, state); err != nil {
				return err
			}
		}
		requests, err := b.loadDenyRequests(ctx, role)
		if err != nil {
			return err
		}
		failed := b.rewrite(ctx, role, &state, requests)
		if ctx.Err() != nil {
			return fmt.Errorf("the write to %s was interrupted: %w", role, ctx.Err())
		}
		if failed != nil {
			b.env.Log.Warn("cannot write the role's deny policy", "role", role, "error", failed)
		}
		state.schedule(b.env.Now(), failed)
		return b.saveState(ctx, role, state)
	})
	return state, err
}

// schedule records the outcome of a write, and sets the earliest time for the next one.
func (s *roleState) schedule(now time.Time, failed error) {
	if failed != nil {
		s.Next = now.Add(min(writeInterval<<min(s.Failures, 5), longestBackoff))
		if errors.Is(failed, errNoReply) {
			s.Next = now.Add(writeInterval) // Waiting for the reply has already served as the back-off.
		}
		s.Error, s.Failures = failed.Error(), s.Failures+1
		return
	}
	s.Next, s.Error, s.Failures = now.Add(writeInterval), "", 0
	if s.Full {
		s.Next = now.Add(fullInterval)
	}
}

// rewrite reads the role's policy, writes a new one if it must change, reads that back, and updates state.
func (b *backend) rewrite(ctx context.Context, role string, state *roleState, requests []denyRequest) error {
	if deadline, ok := ctx.Deadline(); ok {
		// Leave time to record a failure while the lock is still held.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)*3/4)
		defer cancel()
	}
	if _, err := b.getRole(ctx, role); err != nil {
		return err
	}
	current, room, err := b.readPolicies(ctx, role, state.Policy)
	if err != nil {
		return err
	}
	if !sameJSON(current, state.Denied.document()) {
		b.env.Log.Warn("the role's deny policy is not the one last recorded; rebuilding it",
			"role", role, "policy", state.Policy)
		state.Denied = state.Denied.recoverFrom(current, requests, b.env.Now())
	}
	next, full := plan(state.Denied, requests, room, b.env.Now())
	if full {
		b.markEnded(ctx, requests)
		next, full = plan(state.Denied, requests, room, b.env.Now())
	}
	if inlineSize(next.document()) > room {
		// Someone removed our policy, and other policies have taken its space. Start again from nothing.
		next, full = plan(nil, requests, room, b.env.Now())
	}
	if policy := next.document(); !sameJSON(current, policy) {
		if err := b.writePolicy(ctx, role, state.Policy, policy); err != nil {
			return err
		}
		if current, err = b.readPolicy(ctx, role, state.Policy); err != nil {
			return err
		}
		if !sameJSON(current, policy) {
			return fmt.Errorf("IAM does not yet show the policy that was written to %s", role)
		}
	}
	for t, d := range next {
		if d.Since == 0 {
			next[t] = denial{Since: b.env.Now().Add(time.Millisecond - 1).UnixMilli(), Until: d.Until}
		}
	}
	state.Denied, state.Full = next, full
	return nil
}

// markEnded fills in TurnEnded and SessionEnded, which say whose terms may be merged. It asks the issuer once for
// each turn.
func (b *backend) markEnded(ctx context.Context, requests []denyRequest) {
	type ended struct{ turn, session bool }
	byTurn := map[string]ended{}
	for i, req := range requests {
		turn := turnName(req.Session, req.Turn)
		e, known := byTurn[turn]
		if !known {
			e.turn, e.session = b.env.Ended(ctx, req.Session, req.Turn)
			byTurn[turn] = e
		}
		requests[i].TurnEnded, requests[i].SessionEnded = e.turn, e.session
	}
}
