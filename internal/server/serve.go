package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/server/httpapi"
	"github.com/jitissuer/jit-issuer/internal/server/intake"
)

const (
	// shutdownTimeout is how long a shutdown waits for requests. It is longer than the slowest mint, so none is cut
	// off.
	shutdownTimeout = 25 * time.Second
	// revocationWait is how long a shutdown then waits for overdue leases to end.
	revocationWait = 3 * time.Second
)

// Drain makes /readyz fail while requests are still served, so that a load balancer stops sending traffic before the
// listener closes.
func (s *Server) Drain() { s.draining.Store(true) }

// Serve answers on listener until ctx ends, and then finishes the requests in
// progress and the revocations that are due. It fails if the store can no longer be
// written. It may be called once.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	defer listener.Close()
	server := &http.Server{
		Handler:           s.router,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
		MaxHeaderBytes:    64 << 10,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       15 * time.Second,
		WriteTimeout:      2 * time.Minute,
		IdleTimeout:       2 * time.Minute,
	}
	serve := func() error { return server.Serve(listener) }
	if s.config.Load().TLS.CertFile != "" {
		var err error
		if server.TLSConfig, err = s.watchCertificate(); err != nil {
			return err
		}
		serve = func() error { return server.ServeTLS(listener, "", "") }
	}
	listener = intake.Guard(server, listener, intake.Options{
		Limits:    intake.LimitsFor(s.config.Load().Limits.ConcurrentRequests),
		Peer:      func(r *http.Request) netip.Addr { return httpapi.PeerAddr(r, s.config.Load().TrustedProxies) },
		OwnBudget: func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, gateway.Route("")) },
		Refuse:    gateway.RefuseForKubernetes,
		AlsoTLS:   s.ownCertificate.tlsConfig(),
	})
	failed := make(chan error, 1)
	go func() { failed <- serve() }()
	select {
	case err := <-failed:
		return err
	case err := <-s.sql.Lost():
		// Health probes only read the store, so they would still pass. Exiting is the only way to get a restart.
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}
	s.Drain()
	s.issuer.Drain()
	defer s.awaitRevocations()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	s.log.Warn("closing the connections that outlasted the shutdown")
	return server.Close()
}

// awaitRevocations waits for the leases that are overdue now, and not for those
// that other replicas go on adding.
func (s *Server) awaitRevocations() {
	ctx, cancel := context.WithTimeout(s.life, revocationWait)
	defer cancel()
	for began := s.store.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		counts, err := s.sql.CountLive(ctx, s.store.Now())
		if err != nil {
			break
		}
		done := true
		for _, b := range counts.Backends {
			done = done && (b.Overdue.Leases == 0 || b.Overdue.Since.After(began))
		}
		if done {
			return
		}
	}
	s.log.Warn("revocations may be unfinished; another replica, or the next start, takes them up")
}
