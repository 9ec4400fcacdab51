package store

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
)

// Browser answers the console's questions without loading what a page will not show.
type Browser interface {
	// SearchAudit is Reader.Audit, with more to select by.
	// If the search's Depth ran out first, resume is the Before that goes on from there.
	SearchAudit(context.Context, AuditSearch) (entries []audit.Entry, resume int64, err error)
	// LeasesByID leaves out the ids that no lease has.
	LeasesByID(ctx context.Context, ids []string) (map[string]*Lease, error)
	// Reach returns the live sessions and unended leases that revoking target would hit.
	Reach(ctx context.Context, target Target, limit int) (Sample[*Session], Sample[*Lease], error)
	// Settling follows a revocation of target that committed between from and to.
	Settling(ctx context.Context, target Target, from, to time.Time, limit int) (Settlement, error)
}

// AuditSearch selects audit entries.
type AuditSearch struct {
	AuditFilter
	// Events selects entries with any of them.
	Events []audit.Event
	// Depth, unless zero, is the most entries to look at.
	Depth int64
}

// Target is an issuer.Target. Session must be a whole id.
type Target struct {
	Session, Lease, Principal, Agent string
	All                              bool
}

// Sample is some of Total records.
type Sample[T any] struct {
	Total int
	Some  []T
}

// Settlement is how far the leases of one revocation have got.
type Settlement struct {
	Revoking, Ended Sample[*Lease]
	// LastEnd is the latest EndedAt, or zero.
	LastEnd time.Time
}
