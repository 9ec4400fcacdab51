// Package server wires a configuration into a running issuer. It is the one place that imports the implementations of
// stores and backends.
//
// A reload replaces the policy and the catalogue together, or not at all. A store that is a copy is not served until
// Restore has ended its sessions, and none is served without the keys that it was written with.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/server/httpapi"
	"github.com/jitissuer/jit-issuer/internal/server/telemetry"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/tokens"
)

// Options is what a server needs beside its configuration.
type Options struct {
	Log *slog.Logger
	// Reload reads the configuration again. If it is nil, the server never does.
	Reload func() (*config.Config, error)
	// WrapStore and WrapBackend let a test stand between the issuer and its parts, as to inject faults.
	WrapStore   func(store.Store) store.Store
	WrapBackend func(name string, b backends.Backend) backends.Backend
}

// Server is one replica.
type Server struct {
	opts   Options
	log    *slog.Logger
	config atomic.Pointer[config.Config]

	// store is sql wrapped for tracing and by Options.WrapStore. Use sql only for what store.Store lacks.
	store     store.Store
	sql       *sqlstore.Store
	keys      *tokens.Keyring
	providers *tokens.Providers
	// backends are as their drivers opened them, without wrappers.
	backends  map[string]backends.Backend
	accounts  *account.Keeper
	issuer    *issuer.Issuer
	api       *httpapi.API
	router    chi.Router
	telemetry *telemetry.Telemetry
	reloads   reloads
	// ownCertificate is nil unless the url is http and there is a gateway.
	ownCertificate *ownCertificate

	draining atomic.Bool
	// unwritable is true if the last routine write to the store failed.
	unwritable atomic.Bool
	// lossNoticed is when lostBefore noticed the store's latest loss of commits.
	lossNoticed atomic.Pointer[time.Time]
	// life ends at Close, which waits for work and then runs closers, last first.
	life    context.Context
	stop    context.CancelFunc
	work    sync.WaitGroup
	closers []func() error
}

// Open starts everything but the listener. It resumes revocations at once.
func Open(ctx context.Context, cfg *config.Config, opts Options) (_ *Server, err error) {
	s := &Server{opts: opts, log: opts.Log, router: chi.NewRouter()}
	s.config.Store(cfg)
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	for _, start := range []func(context.Context) error{
		s.openStore, s.watchKeys, s.startTelemetry, s.checkBackendTypes, s.openBackends, s.openAccounts,
		s.startIssuer, s.startAccounts, s.mountAPI, s.startAudit, s.startApprovals, s.mountConsole,
		s.watchOwnCertificate, s.mountBackends, s.mountMCP, s.startTokenReviews, s.watchConfig,
	} {
		if err := start(ctx); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	s.logPolicyWarnings()
	return s, nil
}

// Handler serves every route, for a test that brings its own listener or none.
func (s *Server) Handler() http.Handler { return s.router }

// closeTimeout is how long Close waits for a store that does not answer.
const closeTimeout = 8 * time.Second

// Close stops background work, and closes the store. Leases stay as they are.
func (s *Server) Close() (err error) {
	s.stop()
	if s.sql != nil {
		defer time.AfterFunc(closeTimeout, s.sql.Abort).Stop()
	}
	s.work.Wait()
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	s.closers = nil
	return err
}

func (s *Server) startIssuer(ctx context.Context) (err error) {
	wrapped := map[string]backends.Backend{}
	for name, b := range s.backends {
		if s.opts.WrapBackend != nil {
			b = s.opts.WrapBackend(name, b)
		}
		wrapped[name] = s.telemetry.Backend(name, b)
	}
	cfg := s.config.Load()
	s.issuer, err = issuer.Start(ctx, issuer.Options{
		Store: s.store, Sealer: s.keys, Backends: wrapped, Log: s.log, Observe: s.telemetry.Observe,
		IdleTimeout: cfg.Sessions.IdleTimeout, MaxLifetime: cfg.Sessions.MaxLifetime, MaxDepth: cfg.Sessions.MaxDepth,
		SessionsPerAgent: cfg.Limits.SessionsPerAgent, LeasesPerAgent: cfg.Limits.LeasesPerAgent, BackendCalls: cfg.Limits.BackendCalls,
		BytesPerSecond: cfg.Limits.StoredBytesPerSecond, Caveats: caveatsOf(cfg), OmitCommands: cfg.Audit.OmitCommands,
		CheckAccount: s.accounts.Check,
	}, rulesOf(cfg))
	if err == nil {
		s.closers = append(s.closers, func() error { s.issuer.Close(); return nil })
	}
	return err
}

func rulesOf(cfg *config.Config) *issuer.Rules {
	rules := &issuer.Rules{
		Catalogue: cfg.Catalogue, Grants: map[string]backends.Grant{}, Policy: cfg.Policy, Approvals: approvalRules(cfg),
	}
	for _, action := range cfg.Actions {
		rules.Grants[action.Name] = action.Grant
	}
	return rules
}

// every runs task at an interval until Close. It logs a failure as "cannot " followed by what.
func (s *Server) every(interval time.Duration, what string, task func(context.Context) error) {
	s.work.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-s.life.Done():
				return
			case <-ticker.C:
			}
			if err := task(s.life); err != nil && s.life.Err() == nil {
				s.log.Error("cannot "+what, "error", err)
			}
		}
	})
}
