package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/config"
)

const reloadCertificateEvery = 10 * time.Second

// ReadCertificate reads the server's certificate and its key.
func ReadCertificate(cfg *config.Config) (*tls.Certificate, error) {
	files := cfg.TLS
	chain, chainErr := files.CertFile.Read()
	key, keyErr := files.KeyFile.Read()
	if err := errors.Join(chainErr, keyErr); err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", files.CertFile, files.KeyFile, err)
	}
	return &certificate, nil
}

// watchCertificate serves the configured certificate, and takes up a renewed one.
func (s *Server) watchCertificate() (*tls.Config, error) {
	var current atomic.Pointer[tls.Certificate]
	load := func(context.Context) error {
		certificate, err := ReadCertificate(s.config.Load())
		if err != nil {
			return fmt.Errorf("tls: %w", err)
		}
		current.Store(certificate)
		return nil
	}
	if err := load(s.life); err != nil {
		return nil, err
	}
	s.every(reloadCertificateEvery, "reload the certificate", load)
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil },
	}, nil
}
