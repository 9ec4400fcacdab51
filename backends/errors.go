package backends

import "time"

// RetryError says that a call cannot succeed before a known time: a rate limit,
// a revocation that is still spreading, or a credential that can only lapse.
type RetryError struct {
	At     time.Time
	Reason string
	// Expected is true when nothing has failed, and the wait is how this backend works.
	Expected bool
}

func (e *RetryError) Error() string { return e.Reason }

// RefusedError says that Issue would fail again for the same request, such as
// one for a repository that the app cannot reach. The agent is shown the reason.
type RefusedError struct{ Reason string }

func (e *RefusedError) Error() string { return e.Reason }
