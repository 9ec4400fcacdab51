package sqlstore

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
)

const (
	// A lock is a row that lapses, so that a replica which dies or is paused holds
	// up the others for this long at most.
	lockLife = 15 * time.Second
	lockWork = 12 * time.Second
	lockPoll = 50 * time.Millisecond
	// Locks are kept in ledgers of their own, under a name that no backend can have.
	locksOf = "locks of "
)

// Ledger implements store.Store.
func (s *Store) Ledger(name string) backends.Ledger { return ledger{s, name} }

// ClearLedger deletes all of a ledger's entries.
func (s *Store) ClearLedger(ctx context.Context, name string) error {
	_, err := s.changeOne(ctx, `DELETE FROM ledger WHERE name = ?`, name)
	return err
}

type ledger struct {
	store *Store
	name  string
}

const putEntry = `INSERT INTO ledger (name, key, value, forget_at) VALUES (?, ?, ?, ?)
	ON CONFLICT (name, key) DO UPDATE SET value = excluded.value, forget_at = excluded.forget_at`

func (l ledger) Put(ctx context.Context, key string, value []byte, until time.Time) error {
	return l.store.update(ctx, func(t *tx) error {
		t.exec(putEntry, l.name, key, append([]byte{}, value...), millis(until))
		return nil
	})
}

func (l ledger) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	values := map[string][]byte{}
	err := l.store.reader(ctx).query(`SELECT key, value FROM ledger WHERE name = ? AND key >= ? AND key < ?`,
		[]any{l.name, prefix, prefix + "\U0010ffff"}, func(row scanner) error {
			var key string
			var value []byte
			err := row.Scan(&key, &value)
			values[key] = value
			return err
		})
	return values, err
}

func (l ledger) Exclusive(ctx context.Context, name string, fn func(context.Context) error) error {
	owner := []byte(rand.Text())
	for {
		workEnds := time.Now().Add(lockWork)
		var taken int64
		err := l.store.update(ctx, func(t *tx) (err error) {
			now := l.store.Now()
			taken, err = t.count(putEntry+` WHERE ledger.forget_at < ?`, locksOf+l.name, name, owner, millis(now.Add(lockLife)), millis(now))
			return err
		})
		if err != nil {
			return err
		}
		if taken == 1 {
			defer l.unlock(ctx, name, owner)
			work, cancel := context.WithDeadline(ctx, workEnds)
			defer cancel()
			return fn(work)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

func (l ledger) unlock(ctx context.Context, name string, owner []byte) {
	_ = l.store.update(context.WithoutCancel(ctx), func(t *tx) error { // If this fails, the lock lapses.
		t.exec(`DELETE FROM ledger WHERE name = ? AND key = ? AND value = ?`, locksOf+l.name, name, owner)
		return nil
	})
}
