package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// checkBackendTypes refuses a backend whose type changed under its leases, since
// the new one could not revoke them.
func (s *Server) checkBackendTypes(ctx context.Context) error {
	ledger := s.store.Ledger(typesLedger)
	types, err := ledger.List(ctx, "")
	if err != nil {
		return err
	}
	for _, b := range s.config.Load().Backends {
		was := string(types[b.Name])
		if was == b.Type {
			continue
		}
		inUse, err := s.store.Read(ctx).BackendsInUse()
		if err != nil {
			return err
		}
		if was != "" && slices.Contains(inUse, b.Name) {
			return fmt.Errorf("backend %q has leases from when its type was %s; keep that type until they have ended", b.Name, was)
		}
		if err := ledger.Put(ctx, b.Name, []byte(b.Type), farFuture); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) openBackends(ctx context.Context) error {
	s.backends = map[string]backends.Backend{}
	cfg := s.config.Load()
	for _, b := range cfg.Backends {
		opened, err := b.Driver.Open(ctx, backends.Env{
			Name: b.Name, URL: cfg.URL, Log: s.log.With("backend", b.Name),
			Now: s.store.Now, Ledger: backendLedger{s.store.Ledger(b.Name)},
			Sign: s.keys.Sign, Ended: s.ended, Unwanted: s.unwanted, Use: s.useLease(b.Name),
			Sandbox: func() backends.Sandbox { return Sandbox(s.config.Load()) },
		})
		if err != nil {
			return fmt.Errorf("backend %s: %w", b.Name, err)
		}
		s.backends[b.Name] = opened
		s.closers = append(s.closers, opened.Close)
	}
	return nil
}

// ended implements backends.Env.Ended. If the store cannot be read, nothing counts as ended.
func (s *Server) ended(ctx context.Context, session string, turn int) (turnEnded, sessionEnded bool) {
	stored, err := s.store.Read(ctx).Session(session)
	if err != nil {
		return false, false
	}
	return stored.Turn.N != turn || !stored.Turn.Open, stored.Ended()
}

// backendLedger lets a backend's background work use what the store reserves for revocations: connections, and room on
// a full disk.
type backendLedger struct{ backends.Ledger }

func asRevocation(ctx context.Context) context.Context {
	if store.AccountOf(ctx).Purpose != store.ForHousekeeping {
		return ctx
	}
	return store.WithAccount(ctx, store.Account{Purpose: store.ForRevocation})
}

func (l backendLedger) Put(ctx context.Context, key string, value []byte, until time.Time) error {
	return l.Ledger.Put(asRevocation(ctx), key, value, until)
}

func (l backendLedger) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	return l.Ledger.List(asRevocation(ctx), prefix)
}

func (l backendLedger) Exclusive(ctx context.Context, name string, fn func(context.Context) error) error {
	return l.Ledger.Exclusive(asRevocation(ctx), name, fn)
}

// caveatsOf returns, by backend, why the credential of one of its ended leases may still work.
func caveatsOf(cfg *config.Config) map[string]string {
	caveats := map[string]string{}
	for _, b := range cfg.Backends {
		if describer, ok := b.Driver.(backends.Describer); ok {
			caveats[b.Name] = describer.Traits().Caveat
		}
	}
	return caveats
}

// unwanted implements backends.Env.Unwanted. A lease is unwanted if it has ended, or if the store may have lost it.
func (s *Server) unwanted(ctx context.Context, leases []string) (unwanted []string, err error) {
	lostBefore := s.lostBefore()
	for ids := range slices.Chunk(leases, 256) {
		states := map[string]store.State{}
		err := s.store.Read(ctx).EachLease(store.LeaseFilter{IDs: ids}, func(l *store.Lease) bool {
			states[l.ID] = l.State
			return true
		})
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			state, known := states[id]
			lost := !known && !lostBefore.IsZero() && id < binding.NewID('l', lostBefore) // Ids sort by time.
			if state == store.Ended || lost {
				unwanted = append(unwanted, id)
			}
		}
	}
	return unwanted, nil
}

// lostBefore returns the time before which the store may have lost leases, or zero if it never has.
func (s *Server) lostBefore() time.Time {
	restoredAt := s.store.RestoredAt()
	if !errors.Is(s.store.Fault(), store.ErrWentBack) {
		return restoredAt
	}
	// Until the restore, keep to the moment at which the loss was noticed: a later login may be another issuer's.
	noticed := s.lossNoticed.Load()
	if noticed == nil || !noticed.After(restoredAt) {
		noticed = new(s.store.Now())
		s.lossNoticed.Store(noticed)
	}
	return *noticed
}
