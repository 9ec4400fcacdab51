package store

import "time"

// LiveCounts counts the sessions and leases that have not ended, across all replicas.
type LiveCounts struct {
	Sessions int
	// Backends has an entry for each backend with a lease that has not ended.
	Backends map[string]LeaseCounts
	// Disconnecting has, for each backend with an unfinished disconnection, when the oldest began.
	Disconnecting map[string]time.Time
}

// LeaseCounts counts one backend's leases.
type LeaseCounts struct {
	// Live counts all that have not ended, including those in Overdue and Waiting.
	Live int
	// Overdue leases should have ended by now. Waiting leases are being revoked, but their backend has said that they
	// cannot end before a time that is still ahead.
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
