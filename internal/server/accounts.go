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

// Accounts returns the keeper of people's own accounts, through which a test can connect one without a browser.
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

// openAccounts must run after openBackends, since each backend opens its own provider, and before startIssuer, since the
// issuer asks who is connected.
func (s *Server) openAccounts(context.Context) error {
	cfg, providers := s.config.Load(), map[string]*account.Provider{}
	s.accounts = account.New(account.Options{
		URL: cfg.URL, Store: s.store, Sealer: s.keys, Providers: providers, Log: s.log, Observe: s.telemetry.ObserveAccount,
		EndLeases: func(ctx context.Context, principal, backend string, wait time.Duration) (store.Receipt, error) {
			return s.issuer.EndLeasesAt(ctx, principal, backend, wait)
		},
	})
	for _, name := range BackendsWithAccounts(cfg) {
		if cfg.Console.Disabled {
			return fmt.Errorf("backend %s has an account section, and people connect theirs in the console; "+
				"remove console.disabled", name)
		}
		b := s.backends[name].(*gateway.Backend)
		providers[name] = b.AccountProvider()
		b.UseAccounts(s.accounts)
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

// resealAccounts moves the accounts that a superseded key seals to the active key, so that the old one can be retired.
// It waits until every replica has the active key.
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
