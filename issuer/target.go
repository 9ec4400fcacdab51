package issuer

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/store"
)

// Target is what an admin revokes. Exactly one field is set.
type Target struct {
	Session, Lease, Principal, Agent string
	All                              bool
}

// Affected returns the live sessions and the unended leases that revoking target would hit now.
func (i *Issuer) Affected(ctx context.Context, target Target) (sessions []*store.Session, leases []*store.Lease, err error) {
	read := i.store.Read(ctx)
	if target.Lease == "" {
		if sessions, err = read.Sessions(store.SessionFilter{Principal: target.Principal, Prefix: target.Session, Live: true}); err != nil {
			return nil, nil, err
		}
		sessions = slices.DeleteFunc(sessions, func(s *store.Session) bool { return !target.covers(s.ID, s.Agents) })
	}
	leases, err = target.leases(read, store.Pending, store.Active, store.Revoking)
	return sessions, leases, err
}

func (t Target) leases(read store.Reader, states ...store.State) ([]*store.Lease, error) {
	if t.Lease == "" {
		leases, err := read.Leases(store.LeaseFilter{Principal: t.Principal, Prefix: t.Session, States: states})
		return slices.DeleteFunc(leases, func(l *store.Lease) bool { return !t.covers(l.Session, l.Agents) }), err
	}
	l, err := read.Lease(t.Lease)
	switch {
	case errors.Is(err, store.ErrNotFound) || err == nil && !slices.Contains(states, l.State):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return []*store.Lease{l}, nil
}

// covers finishes what a filter began: an agent's sub-agents go with it, and part of an id is no id.
func (t Target) covers(session string, agents []string) bool {
	return (t.Agent == "" || slices.Contains(agents, t.Agent)) &&
		(t.Session == "" || session == t.Session || strings.HasPrefix(session, t.Session+"."))
}
