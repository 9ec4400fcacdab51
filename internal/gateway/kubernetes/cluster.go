package kubernetes

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// hazardRecordLife is how long after a lease's expiry the ledger keeps the hazards that it met.
const hazardRecordLife = 7 * 24 * time.Hour

// Cluster is what one gateway remembers between requests.
type Cluster struct {
	env backends.Env

	mu     sync.Mutex
	leases map[string]*leaseState
	// pruneAt is the count of leases at which those that have expired are dropped.
	pruneAt int
}

// leaseState spares a lease's later requests the work of its first. Losing it does no harm.
type leaseState struct {
	expiresAt time.Time

	mu sync.Mutex
	// identity is nil until it has been looked up.
	identity        http.Header
	recordedHazards []string
}

// NewCluster returns a gateway's Cluster.
func NewCluster(env backends.Env) *Cluster {
	return &Cluster{env: env, leases: map[string]*leaseState{}}
}

// For makes a scope ready to serve, and returns it.
func (c *Cluster) For(s *Scope) *Scope {
	s.cluster = c
	return s
}

func (c *Cluster) stateOf(call *protocol.Call) *leaseState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.leases) >= c.pruneAt {
		now := c.env.Now()
		maps.DeleteFunc(c.leases, func(_ string, state *leaseState) bool { return now.After(state.expiresAt) })
		c.pruneAt = 2*len(c.leases) + 64
	}
	if c.leases[call.Lease.ID] == nil {
		c.leases[call.Lease.ID] = &leaseState{expiresAt: call.Lease.ExpiresAt}
	}
	return c.leases[call.Lease.ID]
}

// prepare returns the headers that name a lease to the cluster. If the request is a hazard, it first makes that durable,
// so that whichever replica ends the lease gives a caveat.
func (c *Cluster) prepare(call *protocol.Call, h *hazard) (_ http.Header, err error) {
	state := c.stateOf(call)
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.identity == nil {
		send := func(_ context.Context, out protocol.Request) (*http.Response, error) { return call.Send(out) }
		state.identity, err = identify(call.Request.Context(), send, call.Lease.ID, call.Lease.Principal, call.Lease.Agents[0])
		if err != nil {
			return nil, err
		}
	}
	if h != nil && !slices.Contains(state.recordedHazards, h.key) {
		err := c.env.Ledger.Put(call.Request.Context(), hazardKeyPrefix(call.Lease.ID)+h.key, nil, state.expiresAt.Add(hazardRecordLife))
		if err != nil {
			return nil, err
		}
		state.recordedHazards = append(state.recordedHazards, h.key)
	}
	return state.identity.Clone(), nil
}

func hazardKeyPrefix(lease string) string { return "kubernetes/" + lease + "/" }

// Ended gives the revocation a caveat if the lease has left something behind. It is for when no replica serves the lease
// any more. s may be nil, for a lease of another protocol.
func (c *Cluster) Ended(ctx context.Context, s *Scope, expiresAt time.Time, rev backends.Revocation) {
	if s == nil || rev.Caveat == nil {
		return
	}
	possible := hazardsIn(s.Rules)
	if len(possible) == 0 {
		return
	}
	// If the ledger cannot be read, or may have forgotten, assume that the lease did all that it could.
	notes, err := c.env.Ledger.List(ctx, hazardKeyPrefix(rev.Lease))
	if err == nil && c.env.Now().Before(expiresAt.Add(hazardRecordLife)) {
		possible = slices.DeleteFunc(possible, func(h hazard) bool {
			_, met := notes[hazardKeyPrefix(rev.Lease)+h.key]
			return !met
		})
	}
	if len(possible) > 0 {
		rev.Caveat("The token is dead, but Kubernetes does not end what the lease may have left: " + describeLeftovers(possible) + ".")
	}
}

func describeLeftovers(all []hazard) string {
	var texts []string
	for _, h := range all {
		texts = append(texts, h.leavesBehind)
	}
	return strings.Join(texts, "; ")
}
