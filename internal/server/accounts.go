package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Accounts returns people's own accounts.
func (s *Server) Accounts() *account.Keeper { return s.accounts }

// BackendsWithAccounts names the backends of cfg that act with people's own accounts.
func BackendsWithAccounts(cfg *config.Config) (names []string) {
	for _, b := range cfg.Backends {
		if c, ok := b.Driver.(*gateway.Config); ok && c.Account != nil {
			names = append(names, b.Name)
		}
	}
	return names
}

// openAccounts comes between the backends, which have the providers, and the issuer, which asks who is connected.
func (s *Server) openAccounts(context.Context) error {
	cfg, providers := s.config.Load(), map[string]*account.Provider{}
	s.accounts = account.New(account.Options{
		URL: cfg.URL, Store: s.store, Sealer: s.keys, Providers: providers, Log: s.log, Observe: s.telemetry.ObserveAccount,
		EndLeases: func(ctx context.Context, principal, backend string, wait time.Duration) (store.Receipt, error) {
			return s.issuer.EndLeasesAt(ctx, principal, backend, wait)
		},
	})
	for name, b := range s.backends {
		if b, ok := b.(*gateway.Backend); ok && b.AccountProvider() != nil {
			if cfg.Console.Disabled {
				return fmt.Errorf("backend %s has an account section, and people connect theirs in the console; remove console.disabled", name)
			}
			providers[name] = b.AccountProvider()
			b.UseAccounts(s.accounts)
		}
	}
	return nil
}

// startAccounts runs even with no provider, since the store may have accounts of a backend that has been removed.
func (s *Server) startAccounts(context.Context) error {
	s.closers = append(s.closers, s.accounts.Close)
	s.every(account.ResumeEvery, "resume the work on accounts", s.accounts.Resume)
	s.every(reloadKeysEvery, "seal accounts with the active key", s.resealAccounts)
	return nil
}

// resealAccounts frees each superseded key of its accounts, once every replica can read the newer key.
func (s *Server) resealAccounts(ctx context.Context) (err error) {
	for _, key := range s.keys.List() {
		if key.Retired || key.SupersededAt.IsZero() {
			continue
		}
		lastUsed, keyErr := endOfKeyUse(ctx, s.sql, key)
		if keyErr == nil && lastUsed.Before(s.store.Now()) {
			keyErr = s.accounts.Reseal(ctx, key.ID)
		}
		err = errors.Join(err, keyErr)
	}
	return err
}

const lostByRestore = "the issuer's store was restored from a backup"

// loseAccounts has everyone connect again. A copy cannot tell who has disconnected since it was made, and a refresh token
// that has been spent since would look stolen. A disconnection that was under way goes on.
func (r *restore) loseAccounts() error {
	accounts, err := r.store.Read(r.ctx).PersonalAccounts(store.AccountFilter{})
	if err != nil {
		return err
	}
	retired := map[string]bool{}
	for _, key := range r.keys.List() {
		retired[key.ID] = key.Retired
	}
	return r.store.Update(r.ctx, func(tx store.Tx) error {
		for _, listed := range accounts {
			a, err := tx.LockPersonalAccount(listed.Principal, listed.Backend) // Replicas may be running.
			switch {
			case err != nil:
				return err
			case a.State == store.Connected:
				account.Lose(tx, a, lostByRestore, r.now())
				r.result.Accounts++
			case retired[a.KeyID]:
				account.GiveUpRevoking(a)
			}
			tx.PutPersonalAccount(a)
		}
		return nil
	})
}
