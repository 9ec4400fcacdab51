package server

import (
	"context"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/audit"
)

type telemetry struct{}

func (s *Server) startTelemetry(context.Context) error { return nil }

func (s *Server) instrument(_ string, b backends.Backend) backends.Backend { return b }

func (s *Server) observe(audit.Record) {}
