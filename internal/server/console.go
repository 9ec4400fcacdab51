package server

import (
	"context"

	"github.com/jitissuer/jit-issuer/internal/console"
)

func (s *Server) mountConsole(context.Context) error {
	return console.Mount(s.router, console.Options{
		Config: s.config.Load, Issuer: s.issuer, Store: s.store, Browser: s.sql, Keys: s.keys, Log: s.log,
	})
}
