package store

import (
	"context"

	"github.com/jitissuer/jit-issuer/binding"
)

// Prefetch announces what a short transaction will start with, so that a store can do that for many of one agent's
// transactions at once, and commit them together. It changes no answer.
//
// The transaction must lock the family of Session, and take no other lock. It may fail because another of that agent's
// did.
type Prefetch struct {
	Session string
	// Proof, if it has a Key, will be given to UseOnce. It may be marked as used even if it never is.
	Proof binding.Proof
	// Call and Lease, unless zero, will be given to LeaseOfCall and Lease. They are of that session.
	Call  CallKey
	Lease string
}

type prefetchKey struct{}

// WithPrefetch returns a context for the one Update that p describes.
func WithPrefetch(ctx context.Context, p Prefetch) context.Context {
	return context.WithValue(ctx, prefetchKey{}, p)
}

// PrefetchOf returns what WithPrefetch was given.
func PrefetchOf(ctx context.Context) (p Prefetch, found bool) {
	p, found = ctx.Value(prefetchKey{}).(Prefetch)
	return p, found
}
