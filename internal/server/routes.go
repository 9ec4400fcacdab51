package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/internal/server/aauth"
	"github.com/jitissuer/jit-issuer/internal/server/console"
	"github.com/jitissuer/jit-issuer/internal/server/httpapi"
	"github.com/jitissuer/jit-issuer/tokens"
)

func (s *Server) mountAPI(context.Context) (err error) {
	if s.providers, err = tokens.NewProviders(s.config.Load().Providers, s.store.Now); err != nil {
		return err
	}
	var mcpProvider *tokens.Providers
	if p := s.config.Load().Login.MCPProvider(); p != nil {
		if mcpProvider, err = tokens.NewProviders([]tokens.ProviderConfig{*p}, s.store.Now); err != nil {
			return err
		}
	}
	signed, err := aauth.New(s.config.Load(), s.store.Now)
	if err != nil {
		return err
	}
	services := map[string]httpapi.Service{}
	for name, b := range s.backends {
		if service, ok := b.(httpapi.Service); ok {
			services[name] = service
		}
	}
	loginVerifiers, err := httpapi.NewLoginVerifiers(s.config.Load(), s.store.Now)
	if err != nil {
		return err
	}
	s.api = httpapi.Mount(s.router, httpapi.Options{
		Config: s.config.Load, Issuer: s.issuer, Store: s.store, Keys: s.keys, Providers: s.providers, AAuth: signed,
		Services: services, Accounts: s.accounts, Ready: s.ready, Connection: s.completeConnection, Log: s.log,
		MCPProvider: mcpProvider, LoginVerifiers: loginVerifiers, Harness: s.describeToHarness,
	})
	return nil
}

func (s *Server) mountConsole(context.Context) error {
	return console.Mount(s.router, console.Options{
		Config: s.config.Load, Issuer: s.issuer, Store: s.store, Reader: s.sql, Keys: s.keys, Accounts: s.accounts, Log: s.log,
	})
}

// ready returns why the replica should get no traffic, or nil. It asks no backend: one that is down must not take the
// others out of service.
func (s *Server) ready(r *http.Request) error {
	if s.draining.Load() {
		return errors.New("shutting down")
	}
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	if _, err := s.store.Read(ctx).Blocks(s.store.Now()); err != nil {
		s.log.Error("the store cannot be read", "error", err)
		return errors.New("the store cannot be read")
	}
	if s.unwritable.Load() && s.store.Fault() == nil {
		// Try the routine write again now, so that the replica is ready as soon as the store is.
		if err := s.recordActiveKey(ctx); err != nil {
			return errors.New("the store cannot be written")
		}
	}
	return s.store.Fault()
}
