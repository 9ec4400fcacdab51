package store

import "time"

// Census counts what has not ended, on every replica.
type Census struct {
	Sessions int
	// Backends has those with a lease that has not ended.
	Backends map[string]BackendCensus
}

// BackendCensus counts one backend's leases.
type BackendCensus struct {
	// Live is all that have not ended, the two backlogs included.
	Live int
	// Overdue leases should have ended by now. Waiting ones were told to end, and
	// their backend has named a time, still ahead, before which they cannot.
	Overdue, Waiting Backlog
}

// Backlog is a number of leases, and since when the oldest has been among them.
type Backlog struct {
	Leases int
	Since  time.Time
}

// Add merges more into b.
func (b *Backlog) Add(more Backlog) {
	if more.Leases > 0 && (b.Leases == 0 || more.Since.Before(b.Since)) {
		b.Since = more.Since
	}
	b.Leases += more.Leases
}
