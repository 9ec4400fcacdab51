package sqlstore

import (
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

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

func (t *tx) LockFamily(root string) (*store.Session, error) {
	w, batches := t.writer.(*postgresWriter)
	f := t.foreseen
	if !batches || f == nil || f.asked {
		return t.lockFamily(root)
	}
	f.asked = true
	var s *store.Session
	w.queued.Queue(w.number(lockRoot), root).Query(func(rows pgx.Rows) error {
		return eachPostgresRow(rows, func(row scanner) (err error) {
			s, err = scanSession(row)
			return err
		})
	})
	w.queued.Queue(w.number(insertUsed), f.id[:], millis(f.forgetAt)).Exec(func(tag pgconn.CommandTag) error {
		f.fresh = tag.RowsAffected() == 1
		return nil
	})
	// A statement of its own sees what the lock's last holder wrote.
	leases, err := all(w, scanValue[int], `SELECT 1 FROM leases`+ofCall, f.call.Session, f.call.Turn, f.call.CallID, f.call.Action)
	if f.noLease = len(leases) == 0; err == nil && s == nil {
		err = store.ErrNotFound
	}
	return s, err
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
