package aws

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
)

// Revoke stores a deny request, and reports how far it has got. Only one call at a time writes a role's policy, for
// all the requests; the cost of the other calls does not depend on how many requests there are.
func (b *backend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	var h handle
	if err := json.Unmarshal(rev.Handle, &h); err != nil || h.Role == "" || h.Dead.IsZero() {
		return "", errors.New("the lease was not made by an aws backend; give its backend the type that it had")
	}
	how, err := b.revokeSession(ctx, rev, h)
	if err == nil && h.Lasting != "" && rev.Caveat != nil {
		rev.Caveat(lastingCaveat(h.Lasting))
	}
	return how, err
}

func (b *backend) revokeSession(ctx context.Context, rev backends.Revocation, h handle) (backends.How, error) {
	now := b.env.Now()
	switch {
	case !now.Before(h.Dead):
		return backends.Expired, nil
	case !now.Add(time.Second).Before(h.Deadline):
		return "", h.retryAt(h.Dead, true, "the credential is at its deadline; waiting until AWS's clock is sure to agree")
	case b.config.Revocation == revokeByDeadline:
		return "", h.retryAt(h.Dead, true, "this backend cannot end a session early; it works until "+h.deadlineText())
	}

	req := denyRequest{Lease: rev.Lease, Session: rev.Session, Turn: rev.Turn, Dead: h.Dead}
	if err := b.recordDenyRequest(ctx, h.Role, req); err != nil {
		return "", err
	}
	state, err := b.loadState(ctx, h.Role)
	if err != nil {
		return "", err
	}
	if _, denied := state.deniedSince(req); !denied && !now.Before(state.Next) {
		if state, err = b.writeUnlessBusy(ctx, h.Role, state); err != nil {
			return "", err
		}
	}
	return b.report(h, req, state)
}

// writeUnlessBusy reconciles the role, unless another call on this replica is already doing so.
func (b *backend) writeUnlessBusy(ctx context.Context, role string, state roleState) (roleState, error) {
	if _, busy := b.writing.LoadOrStore(role, true); busy {
		return state, nil
	}
	defer b.writing.Delete(role)
	state, err := b.reconcile(ctx, role, false)
	if err != nil {
		// The lock may have lapsed, and our write may have overwritten a newer one. Have the background loop check
		// now.
		select {
		case b.wake <- struct{}{}:
		default:
		}
	}
	return state, err
}

// report turns the role's state into Revoke's result for one lease.
func (b *backend) report(h handle, req denyRequest, state roleState) (backends.How, error) {
	now := b.env.Now()
	if since, denied := state.deniedSince(req); denied {
		if spread := since.Add(b.config.PropagationDelay); now.Before(spread) {
			return "", h.retryAt(spread, true, "IAM has taken the Deny, which is still spreading")
		}
		return backends.Accepted, nil
	}
	next := state.Next
	if !next.After(now) {
		next = now.Add(writeInterval)
	}
	switch {
	case state.Error != "":
		return "", h.retryAt(next, false,
			state.Error+"; unless a retry succeeds, the credential works until "+h.deadlineText())
	case state.Full:
		return "", h.retryAt(next, false, fmt.Sprintf("the inline policies of %s are at IAM's limit of %d characters; "+
			"unless room is freed, the credential works until %s", h.Role, maxInlinePolicies, h.deadlineText()))
	}
	return "", h.retryAt(next, true, "the Deny is queued for the role's next write")
}

// retryAt asks for another call of Revoke at a time, or when the credential has lapsed if that is sooner.
func (h handle) retryAt(at time.Time, expected bool, reason string) error {
	if at.After(h.Dead) {
		at = h.Dead
	}
	return &backends.RetryError{At: at, Expected: expected, Reason: reason}
}

func (h handle) deadlineText() string { return h.Deadline.UTC().Format(time.RFC3339) }
