package sqlstore

import (
	"context"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// One transaction of PruneSessions deletes at most this much.
const (
	pruneFamilies = 100
	pruneLeases   = 1000
)

// PruneSessions deletes each family of sessions, with its leases, approvals and questions, in which everything ended
// before a time. It selects them without a lock, which is safe because nothing that has ended can start again.
func (s *Store) PruneSessions(ctx context.Context, before time.Time) error {
	for {
		roots, err := all(s.reader(ctx), scanValue[string], `SELECT id FROM sessions AS root
			WHERE ended_at < ? AND id NOT LIKE '%.%'
			AND (SELECT count(*) FROM leases WHERE session_id >= root.id AND session_id < root.id || '~' AND (ended_at IS NULL OR ended_at >= ?)) = 0
			ORDER BY ended_at, id LIMIT ?`, millis(before), millis(before), pruneFamilies)
		if err != nil || len(roots) == 0 {
			return err
		}
		more := len(roots) == pruneFamilies
		err = s.update(ctx, func(t *tx) error {
			left := int64(pruneLeases)
			for _, root := range roots {
				if s.isPostgres() {
					t.exec(`SELECT 1 FROM sessions WHERE id = ? FOR UPDATE`, root)
				}
				n, err := t.count(`DELETE FROM leases WHERE id IN (SELECT id FROM leases WHERE session_id >= ? AND session_id < ? LIMIT ?)`, root, root+"~", left)
				left -= n
				if err != nil || left == 0 {
					more = true
					return err
				}
				t.exec(`DELETE FROM approvals WHERE session_id >= ? AND session_id < ?`, root, root+"~")
				t.exec(`DELETE FROM questions WHERE session_id >= ? AND session_id < ?`, root, root+"~")
				t.exec(`DELETE FROM sessions WHERE id >= ? AND id < ?`, root, root+"~")
			}
			return nil
		})
		if err != nil || !more {
			return err
		}
	}
}

// LeasesSealedWith returns the leases that hold something encrypted under a key.
func (s *Store) LeasesSealedWith(ctx context.Context, keyID string) ([]*store.Lease, error) {
	return all(s.reader(ctx), scanLease, `SELECT `+leaseColumns+` FROM leases WHERE due_at IS NOT NULL AND key_id = ?`, keyID)
}
