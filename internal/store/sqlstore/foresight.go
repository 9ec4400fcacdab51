package sqlstore

import (
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// foresight is the first questions of an exchange, which PostgreSQL answers in the
// round trip that takes the lock. Each answer is given out once.
type foresight struct {
	id       [16]byte
	forgetAt time.Time
	call     store.CallKey

	// asked is true once they have been sent. A call that has a lease is rare, and is
	// looked up again.
	asked, fresh, noLease bool
}

func (t *tx) Foresee(id [16]byte, forgetAt time.Time, call store.CallKey) {
	t.foreseen = &foresight{id: id, forgetAt: forgetAt, call: call}
}

func (t *tx) UseOnce(id [16]byte, forgetAt time.Time) (bool, error) {
	if f := t.foreseen; f != nil && f.fresh && f.id == id {
		f.fresh = false
		return true, nil
	}
	return t.useOnce(id, forgetAt)
}

func (t *tx) LeaseOfCall(call store.CallKey) (*store.Lease, error) {
	if f := t.foreseen; f != nil && f.noLease && f.call == call {
		f.noLease = false
		return nil, store.ErrNotFound
	}
	return t.reader.LeaseOfCall(call)
}
