package server

import (
	"context"
	"fmt"

	"github.com/jitissuer/jit-issuer/internal/server/telemetry"
)

func (s *Server) startTelemetry(ctx context.Context) (err error) {
	cfg := s.config.Load()
	opts := telemetry.Options{
		Log: s.log, Store: s.sql, TracesEndpoint: cfg.Telemetry.TracesEndpoint, TracesRatio: cfg.Telemetry.TracesRatio,
	}
	for _, b := range cfg.Backends {
		opts.Backends = append(opts.Backends, b.Name)
	}
	if file := cfg.Telemetry.MetricsTokenFile; file != "" {
		if opts.MetricsToken, err = file.Secret(); err != nil {
			return fmt.Errorf("telemetry.metrics_token_file: %w", err)
		}
	}
	if s.telemetry, err = telemetry.New(ctx, opts); err != nil {
		return fmt.Errorf("telemetry: %w", err)
	}
	s.closers = append(s.closers, func() error { s.telemetry.Close(); return nil })
	s.store = s.telemetry.Store(s.store)
	// The router takes middleware only before its first route.
	s.router.Use(s.telemetry.Middleware)
	s.router.Get("/metrics", s.telemetry.ServeMetrics)
	return nil
}
