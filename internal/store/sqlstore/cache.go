package sqlstore

import "github.com/jitissuer/jit-issuer/internal/store"

// cache holds what a writer knows without asking the database. Each write drops what it makes untrue. SQLite's writer
// keeps its cache from one transaction to the next, since no other process writes the store. PostgreSQL's lasts for one
// commit, whose jobs read only the records of families that it has locked. The zero value is empty.
type cache struct {
	sessions map[string]*store.Session
	// sessionBytes is their stored size.
	sessionBytes int
	leases       map[string]*store.Lease
	// noLease holds calls that are known to have no lease.
	noLease map[store.CallKey]bool
	// Every request asks for the fences, and there are nearly never any.
	fences      []*store.Fence
	fencesKnown bool
}

func (c *cache) cached() *cache { return c }

func (c *cache) keepSession(s *store.Session) {
	if c.sessions == nil {
		c.sessions = map[string]*store.Session{}
	}
	c.sessions[s.ID] = s
	c.sessionBytes += s.StoredBytes
}

func (c *cache) dropSession(id string) {
	if s := c.sessions[id]; s != nil {
		c.sessionBytes -= s.StoredBytes
		delete(c.sessions, id)
	}
}

func (t *tx) LockFamily(root string) (*store.Session, error) {
	if s := t.cached().sessions[root]; s != nil {
		return s.Clone(), nil
	}
	return t.lockFamily(root)
}

func (t *tx) Session(id string) (*store.Session, error) {
	if s := t.cached().sessions[id]; s != nil {
		return s.Clone(), nil
	}
	return t.reader.Session(id)
}

func (t *tx) Lease(id string) (*store.Lease, error) {
	if l := t.cached().leases[id]; l != nil {
		delete(t.cached().leases, id) // The caller may change it.
		return l, nil
	}
	return t.reader.Lease(id)
}

func (t *tx) LeaseOfCall(call store.CallKey) (*store.Lease, error) {
	if t.cached().noLease[call] {
		return nil, store.ErrNotFound
	}
	return t.reader.LeaseOfCall(call)
}

func (t *tx) Fences() (_ []*store.Fence, err error) {
	c := t.cached()
	if !c.fencesKnown {
		c.fences, err = t.reader.Fences()
		c.fencesKnown = err == nil
	}
	return c.fences, err
}
