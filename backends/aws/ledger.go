package aws

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The prefixes of ledger keys, which are a stored format. Each part of a key ends with a space, which no role or
// lease id holds, so no key is a prefix of another.
const (
	requestPrefix = "wish "
	statePrefix   = "role "
)

// denyRequest asks that one lease's STS session be denied until Dead, when it has lapsed anyway. Session and Turn
// are the issuer's session and turn.
type denyRequest struct {
	Lease   string `json:"lease"`
	Session string `json:"session"`
	Turn    int    `json:"turn"`
	// TurnEnded and SessionEnded are not stored, because a lease is often released before its turn ends. They are
	// looked up when the policy is full.
	TurnEnded    bool      `json:"-"`
	SessionEnded bool      `json:"-"`
	Dead         time.Time `json:"dead"`
}

// roleState is the result of the last reconciliation of a role, shared by all replicas. IAM's limit on the policy's
// size also bounds its size.
type roleState struct {
	// Policy names our inline policy. It is random, so that deployments can share a role.
	Policy string `json:"policy"`
	Denied denied `json:"denied,omitempty"`
	// Next is the earliest time for another write.
	Next time.Time `json:"next"`
	// Full says that some deny requests did not fit in the policy.
	Full     bool   `json:"full,omitempty"`
	Error    string `json:"error,omitempty"`
	Failures int    `json:"failures,omitempty"`
}

// deniedSince returns when IAM accepted a Deny that covers req until its session has lapsed, if there is one.
func (s roleState) deniedSince(req denyRequest) (time.Time, bool) {
	for _, t := range req.terms() {
		if d, ok := s.Denied[t]; ok && d.Since != 0 && d.Until >= req.Dead.UnixMilli() {
			return time.UnixMilli(d.Since), true
		}
	}
	return time.Time{}, false
}

func (b *backend) recordDenyRequest(ctx context.Context, role string, req denyRequest) error {
	key := requestPrefix + role + " " + req.Lease + " "
	known, err := listStored[denyRequest](ctx, b, key)
	if err != nil || len(known) > 0 {
		return err
	}
	return b.store(ctx, key, req, req.Dead.Add(pruneMargin))
}

func (b *backend) loadDenyRequests(ctx context.Context, role string) ([]denyRequest, error) {
	requests, err := listStored[denyRequest](ctx, b, requestPrefix+role+" ")
	return slices.Collect(maps.Values(requests)), err
}

type decodedState struct {
	data  []byte
	state roleState
}

// loadState reads a role's state. It caches the decoded form, because every lease that waits for a Deny asks for it.
// Callers share the result's map, and must copy it to change it.
func (b *backend) loadState(ctx context.Context, role string) (state roleState, err error) {
	key := statePrefix + role + " "
	stored, err := b.env.Ledger.List(ctx, key)
	if err == nil && stored[key] != nil {
		if last, ok := b.decoded.Load(role); ok && bytes.Equal(last.(decodedState).data, stored[key]) {
			return last.(decodedState).state, nil
		}
		err = json.Unmarshal(stored[key], &state)
		if err == nil {
			b.decoded.Store(role, decodedState{stored[key], state})
		}
	}
	if err != nil {
		return roleState{}, fmt.Errorf("reading the stored state of %s: %w", role, err)
	}
	return state, nil
}

// saveState stores the state with no practical expiry, because the policy's name must never be forgotten.
func (b *backend) saveState(ctx context.Context, role string, state roleState) error {
	return b.store(ctx, statePrefix+role+" ", state, b.env.Now().AddDate(100, 0, 0))
}

// busyRoles returns the roles that have a live deny request, or a Deny in their policy.
func (b *backend) busyRoles(ctx context.Context) ([]string, error) {
	requests, err := listStored[denyRequest](ctx, b, requestPrefix)
	if err != nil {
		return nil, err
	}
	states, err := listStored[roleState](ctx, b, statePrefix)
	roles := map[string]bool{}
	for key, req := range requests {
		if !prunable(req.Dead.UnixMilli(), b.env.Now()) {
			roles[strings.Fields(key)[1]] = true
		}
	}
	for key, state := range states {
		if len(state.Denied) > 0 {
			roles[strings.Fields(key)[1]] = true
		}
	}
	return slices.Sorted(maps.Keys(roles)), err
}

func (b *backend) store(ctx context.Context, key string, value any, until time.Time) error {
	data, err := json.Marshal(value)
	if err == nil {
		err = b.env.Ledger.Put(ctx, key, data, until)
	}
	if err != nil {
		return fmt.Errorf("storing a revocation: %w", err)
	}
	return nil
}

func listStored[T any](ctx context.Context, b *backend, prefix string) (map[string]T, error) {
	stored, err := b.env.Ledger.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("reading the stored revocations: %w", err)
	}
	values := make(map[string]T, len(stored))
	for key, data := range stored {
		var value T
		if err := json.Unmarshal(data, &value); err != nil {
			return nil, fmt.Errorf("reading the stored revocation %q: %w", key, err)
		}
		values[key] = value
	}
	return values, nil
}
