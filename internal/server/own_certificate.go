package server

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
	"github.com/jitissuer/jit-issuer/issuer"
)

// ownCertificate lets an issuer whose url is http also speak TLS on its port, for kubectl, which sends a token no other
// way. It is self-signed, and only the kubeconfig of a lease trusts it. It is kept sealed in the store, so that every
// replica shows the same one, and so does a run that takes over.
type ownCertificate struct {
	current atomic.Pointer[tls.Certificate]
}

// watchOwnCertificate loads the certificate if there is a use for it. A failure stops nothing else, since a server that
// cannot write must still start, to revoke.
func (s *Server) watchOwnCertificate(ctx context.Context) error {
	cfg := s.config.Load()
	address, err := url.Parse(cfg.URL)
	if err != nil || address.Scheme != "http" || !slices.ContainsFunc(cfg.Backends, isGateway) {
		return nil
	}
	s.ownCertificate = &ownCertificate{}
	load := func(ctx context.Context) error {
		certificate, err := s.ensureCertificate(ctx, address.Hostname())
		if err == nil {
			s.ownCertificate.current.Store(certificate)
		}
		return err
	}
	const what = "load the certificate for Kubernetes clients"
	if err := load(ctx); err != nil {
		s.log.Error("cannot "+what, "error", err)
	}
	s.every(reloadCertificateEvery, what, load)
	return nil
}

func isGateway(b config.Backend) bool {
	_, is := b.Driver.(*gateway.Config)
	return is
}

// ensureCertificate returns the stored certificate. It makes one if there is none, or its sealing key has been retired.
func (s *Server) ensureCertificate(ctx context.Context, host string) (*tls.Certificate, error) {
	ledger := s.store.Ledger(certificateLedger)
	var certificate *tls.Certificate
	read := func(ctx context.Context) error {
		stored, err := ledger.List(ctx, host)
		if err != nil {
			return err
		}
		text, err := s.keys.Unseal(stored[host], certificateLedger)
		if err != nil {
			return nil // There is none, or its key has been retired.
		}
		pair, err := tls.X509KeyPair(text, text)
		certificate = &pair
		return err
	}
	if err := read(ctx); err != nil || certificate != nil {
		return certificate, err
	}
	err := ledger.Exclusive(ctx, "make", func(ctx context.Context) error {
		if err := read(ctx); err != nil || certificate != nil {
			return err
		}
		text, err := selfSigned(host)
		if err != nil {
			return err
		}
		sealed, _ := s.keys.Seal(text, certificateLedger)
		return errors.Join(ledger.Put(ctx, host, sealed, farFuture), read(ctx))
	})
	return certificate, err
}

// selfSigned returns a certificate for host, which can sign no other, and its key, in PEM.
func selfSigned(host string) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "jit-issuer"}, NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: farFuture,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	return append(certificatePEM(signed), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), err
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// tlsConfig returns nil if c is.
func (c *ownCertificate) tlsConfig() *tls.Config {
	if c == nil {
		return nil
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return c.current.Load(), nil },
	}
}

// completeConnection gives a Kubernetes lease the certificate to trust, if that is the issuer's own.
func (s *Server) completeConnection(issued *issuer.Issued) map[string]string {
	if _, fromGateway := s.backends[issued.Lease.Backend].(*gateway.Backend); fromGateway && s.ownCertificate != nil {
		if certificate := s.ownCertificate.current.Load(); certificate != nil {
			return kubernetes.Trusting(issued.Connection, string(certificatePEM(certificate.Certificate[0])))
		}
	}
	return issued.Connection
}
