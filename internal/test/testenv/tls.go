package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// WriteCertificate writes a new self-signed certificate for 127.0.0.1 and its key into dir, and returns their paths.
func WriteCertificate(t testing.TB, dir string) (certFile, keyFile string) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.OK(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	expect.OK(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	expect.OK(t, err)
	certFile, keyFile = filepath.Join(dir, "server.crt"), filepath.Join(dir, "server.key")
	expect.OK(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	expect.OK(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return certFile, keyFile
}

// ServeTLS restarts the server with a certificate for 127.0.0.1, and returns its file.
func (p *Postgres) ServeTLS(t testing.TB) string {
	t.Helper()
	certFile, keyFile := WriteCertificate(t, filepath.Join(p.dir, "data"))
	giveToServer(t, certFile, keyFile)
	p.Exec(t, "postgres", "ALTER SYSTEM SET ssl = on")
	p.Stop()
	p.Start()
	return certFile
}
