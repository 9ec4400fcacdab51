package sqlstore

import (
	"encoding/binary"
	"maps"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// maxCachedBytes bounds the cached sessions by their stored size. It is room for some 4,000 ordinary ones.
	maxCachedBytes = 2 << 20
	usedEntryBytes = 16 + 8
)

// sqliteCache is state that the writer keeps in memory. That is safe because no other process writes the store.
type sqliteCache struct {
	// cache holds live root sessions, and the fences. Any rollback empties it.
	cache
	// used maps the id of each used proof to when it may be forgotten. The ids are random, so with an index of them on
	// disk, each exchange would write a page of its own. They are stored as one row for each batch instead.
	used map[[16]byte]int64
	// newlyUsed is this batch's entries, encoded for that row, and newlyUsedUntil is the latest of their times.
	newlyUsed      []byte
	newlyUsedUntil int64
}

func (w *sqliteWriter) lockFamily(root string) (*store.Session, error) {
	s, err := reader{w}.Session(root)
	if err == nil && !s.Ended() {
		if w.sessionBytes >= maxCachedBytes {
			w.forgetCached()
		}
		w.keepSession(s.Clone())
	}
	return s, err
}

func (w *sqliteWriter) forgetCached() { w.cache = cache{} }

func (w *sqliteWriter) UseOnce(id [16]byte, forgetAt time.Time) (bool, error) {
	if _, used := w.used[id]; used {
		return false, nil
	}
	at := forgetAt.UnixMilli()
	w.used[id], w.newlyUsedUntil = at, max(at, w.newlyUsedUntil)
	w.newlyUsed = binary.BigEndian.AppendUint64(append(w.newlyUsed, id[:]...), uint64(at)) //nolint:gosec // loadUsedIDs undoes it.
	return true, nil
}

func (w *sqliteWriter) saveUsedIDs() {
	if len(w.newlyUsed) > 0 {
		w.exec(`INSERT INTO used_once (forget_at, ids) VALUES (?, ?)`, w.newlyUsedUntil, w.newlyUsed)
		w.newlyUsed, w.newlyUsedUntil = nil, 0
	}
}

func (w *sqliteWriter) loadUsedIDs() error {
	w.used = map[[16]byte]int64{}
	return w.query(`SELECT ids FROM used_once`, nil, func(row scanner) error {
		ids, err := scanValue[[]byte](row)
		for ; len(ids) >= usedEntryBytes; ids = ids[usedEntryBytes:] {
			w.used[[16]byte(ids)] = int64(binary.BigEndian.Uint64(ids[16:])) //nolint:gosec // As UseOnce wrote it.
		}
		return err
	})
}

func (w *sqliteWriter) forgetUsed(now time.Time) {
	maps.DeleteFunc(w.used, func(_ [16]byte, at int64) bool { return at < now.UnixMilli() })
	w.exec(`DELETE FROM used_once WHERE forget_at < ?`, millis(now))
}
