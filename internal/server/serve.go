package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/config"
)

const (
	// shutdownWait outlasts the slowest mint, so that none is cut off.
	shutdownWait   = 25 * time.Second
	reloadTLSEvery = 10 * time.Second
)

// Serve answers on listener until ctx ends, and then finishes the requests in
// progress. It may be called once.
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
	if files := s.config.Load().TLS; files.CertFile != "" {
		var err error
		if server.TLSConfig, err = s.watchCertificate(files); err != nil {
			return err
		}
		serve = func() error { return server.ServeTLS(listener, "", "") }
	}
	failed := make(chan error, 1)
	go func() { failed <- serve() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	s.draining.Store(true)
	s.issuer.Drain()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownWait)
	defer cancel()
	if err := server.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	s.log.Warn("closing the connections that outlasted the shutdown")
	return server.Close()
}

// watchCertificate serves the files' certificate, and takes up a renewed one.
func (s *Server) watchCertificate(files config.TLS) (*tls.Config, error) {
	var current atomic.Pointer[tls.Certificate]
	load := func(context.Context) error {
		chain, chainErr := files.CertFile.Read()
		key, keyErr := files.KeyFile.Read()
		if err := errors.Join(chainErr, keyErr); err != nil {
			return fmt.Errorf("tls: %w", err)
		}
		certificate, err := tls.X509KeyPair(chain, key)
		if err != nil {
			return fmt.Errorf("%s and %s: %w", files.CertFile, files.KeyFile, err)
		}
		current.Store(&certificate)
		return nil
	}
	if err := load(s.life); err != nil {
		return nil, err
	}
	s.every(reloadTLSEvery, "reload the certificate", load)
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil },
	}, nil
}
