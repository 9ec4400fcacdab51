package server

import (
	"context"

	"github.com/jitissuer/jit-issuer/internal/gateway"
)

func (s *Server) mountGateway(context.Context) error {
	for name, b := range s.backends {
		if g, ok := b.(*gateway.Backend); ok {
			handler := g.Serve(s.issuer, s.config.Load().Limits.RequestsPerSecond)
			s.router.Handle(gateway.Route(name), handler)
			s.router.Handle(gateway.Route(name)+"/*", handler)
		}
	}
	return nil
}
