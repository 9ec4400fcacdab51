package gateway

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
)

// lockPollInterval is how often a revocation checks whether other replicas have released their serving locks.
const lockPollInterval = 100 * time.Millisecond

// Revoke implements backends.Backend. The issuer has already stopped the lease, so no new request can start; Revoke
// ends those in flight, and revokes the GitHub token if there is one.
func (b *Backend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	var h handle
	if json.Unmarshal(rev.Handle, &h) != nil || h.Upstream == "" {
		return "", errors.New("the lease was not made by a gateway backend; give its backend the type that it had")
	}
	// While another replica has a serving lock, Revoke will be called again, so the GitHub token is left for that
	// call: revoking a new token twice takes far longer to confirm. If the store is down, the token is revoked
	// anyway.
	lapsed, inFlight := b.endRequests(ctx, rev.Lease, h)
	if _, stillServed := errors.AsType[*backends.RetryError](inFlight); stillServed {
		return "", inFlight
	}
	if len(h.GitHub) > 0 {
		if b.github == nil {
			return "", errors.New("the lease has a GitHub token; put the backend's github section back until it is revoked")
		}
		rev.Handle = h.GitHub
		if _, err := b.github.Revoke(ctx, rev); err != nil {
			return "", err
		}
	}
	b.kube.Ended(ctx, h.Scope.Kubernetes, h.ExpiresAt, rev)
	if inFlight == nil {
		inFlight = b.reportCutCall(ctx, &h.Scope, lapsed, rev)
	}
	switch {
	case inFlight != nil:
		return "", inFlight
	case b.env.Now().Before(h.ExpiresAt):
		return backends.Accepted, nil
	}
	return backends.Expired, nil
}

// endRequests returns no error once no replica is serving the lease. lapsed says that another replica never released
// its serving lock, so nobody has seen its last request end.
func (b *Backend) endRequests(ctx context.Context, lease string, h handle) (lapsed bool, _ error) {
	if err := b.cancelLocalRequests(ctx, lease); err != nil {
		return false, err
	}
	b.mu.Lock()
	leases := b.leases
	b.mu.Unlock()
	wait := &backends.RetryError{
		At: b.env.Now().Add(lockPollInterval), Expected: true, Reason: "another replica may still have a request in flight",
	}
	if leases == nil {
		// Serve has not been called. Either this is `issuer check`, whose own tokens nobody serves, or the server is
		// still starting and cannot yet see other replicas' locks.
		if h.MintedBy == b.replica {
			return false, nil
		}
		return false, wait
	}
	locks, err := leases.Holds(ctx, lease)
	if err != nil {
		b.env.Log.Error("cannot read a lease's serving locks", "lease", lease, "error", err)
		return false, errors.New("the store could not say whether a request is in flight")
	}
	for name, until := range locks {
		if strings.HasPrefix(name, b.replica) {
			continue
		}
		if b.env.Now().Before(until) {
			return false, wait
		}
		lapsed = true
	}
	return lapsed, nil
}
