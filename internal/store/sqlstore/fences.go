package sqlstore

import "github.com/jitissuer/jit-issuer/internal/store"

const selectFences = `SELECT id, doc FROM fences ORDER BY id`

func scanFence(row scanner) (*store.Fence, error) {
	f := &store.Fence{}
	return f, scanWithDoc(row, f, &f.ID)
}

func (r reader) Fences() ([]*store.Fence, error) { return all(r.q, scanFence, selectFences) }

func (t *tx) PutFence(f *store.Fence) {
	t.cached().fencesKnown = false
	t.exec(`INSERT INTO fences (id, doc) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET doc = excluded.doc`, f.ID, t.doc(f))
}

func (t *tx) DeleteFence(id string) {
	t.cached().fencesKnown = false
	t.exec(`DELETE FROM fences WHERE id = ?`, id)
}
