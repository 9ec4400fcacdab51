package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
)

// mountBackends serves each backend that answers HTTP under its own route.
func (s *Server) mountBackends(context.Context) error {
	budget := gateway.NewBudget(s.backends)
	for name, b := range s.backends {
		route := gateway.Route(name)
		var handler http.Handler
		switch b := b.(type) {
		case *gateway.Backend:
			// It needs more of the issuer than Env lends: DPoP, budgets, and cutting across replicas.
			handler = b.Serve(s.issuer, s.config.Load().Limits.RequestsPerSecond, budget)
		case http.Handler:
			handler = gateway.Isolate(http.StripPrefix(route, b))
		default:
			continue
		}
		s.router.Handle(route, handler)
		s.router.Handle(route+"/*", handler)
	}
	return nil
}

// useLease returns a backend's Env.Use. Only a live lease within its agent's rate costs an audit record.
func (s *Server) useLease(backend string) func(ctx context.Context, token, request string) ([]byte, error) {
	rates := throttle.New(s.config.Load().Limits.RequestsPerSecond)
	return func(ctx context.Context, token, request string) ([]byte, error) {
		lease, handle, err := s.issuer.OpenLease(ctx, token)
		switch {
		case err != nil:
			return nil, err
		case lease == nil || lease.Backend != backend || !lease.Alive(s.store.Now()):
			return nil, errors.New("the token is not that of a live lease of this backend")
		case !rates.Allow(lease.Agents[0]):
			return nil, errors.New("the agent makes too many requests a second")
		}
		// The agent chooses the request's path, which may be long, or hold the token.
		request = fmt.Sprintf("%.320s", strings.ReplaceAll(request, token, "[redacted]"))
		if _, err := s.issuer.Use(context.WithoutCancel(ctx), lease, issuer.Use{Request: request}); err != nil {
			return nil, err
		}
		return handle, nil
	}
}
