package sqlstore

import (
	"encoding/binary"
	"maps"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	maxCachedRoots = 4096
	usedEntryBytes = 16 + 8
)

// sqliteMemory is what the one writer can keep in memory, since nobody else changes it.
type sqliteMemory struct {
	// roots holds live root sessions as the store has them. Any rollback empties it.
	roots map[string]*store.Session
	// used holds the single-use ids, with when to forget each. They are random, so an
	// index of them would cost every exchange a page of its own.
	used map[[16]byte]int64
	// newlyUsed is this batch's entries, and newlyUsedUntil their latest time.
	newlyUsed      []byte
	newlyUsedUntil int64
}

func (w *sqliteWriter) lockFamily(root string, _ *foresight) (*store.Session, error) {
	if s := w.roots[root]; s != nil {
		return s.Clone(), nil
	}
	s, err := reader{w}.Session(root)
	if err == nil && !s.Ended() {
		if w.roots == nil || len(w.roots) >= maxCachedRoots {
			w.roots = map[string]*store.Session{}
		}
		w.roots[root] = s.Clone()
	}
	return s, err
}

func (w *sqliteWriter) sessionChanged(id string) { delete(w.roots, id) }

func (w *sqliteWriter) useOnce(id [16]byte, forgetAt time.Time) (bool, error) {
	if _, used := w.used[id]; used {
		return false, nil
	}
	at := forgetAt.UnixMilli()
	w.used[id], w.newlyUsedUntil = at, max(at, w.newlyUsedUntil)
	w.newlyUsed = binary.BigEndian.AppendUint64(append(w.newlyUsed, id[:]...), uint64(at)) //nolint:gosec // loadUsed undoes it.
	return true, nil
}

func (w *sqliteWriter) storeUsed() {
	if len(w.newlyUsed) > 0 {
		w.exec(`INSERT INTO used_once (forget_at, ids) VALUES (?, ?)`, w.newlyUsedUntil, w.newlyUsed)
		w.newlyUsed, w.newlyUsedUntil = nil, 0
	}
}

func (w *sqliteWriter) loadUsed() error {
	w.used = map[[16]byte]int64{}
	return w.query(`SELECT ids FROM used_once`, nil, func(row scanner) error {
		ids, err := scanValue[[]byte](row)
		for ; len(ids) >= usedEntryBytes; ids = ids[usedEntryBytes:] {
			w.used[[16]byte(ids)] = int64(binary.BigEndian.Uint64(ids[16:])) //nolint:gosec // As useOnce wrote it.
		}
		return err
	})
}

func (w *sqliteWriter) forgetUsed(now time.Time) {
	maps.DeleteFunc(w.used, func(_ [16]byte, at int64) bool { return at < now.UnixMilli() })
	w.exec(`DELETE FROM used_once WHERE forget_at < ?`, millis(now))
}
