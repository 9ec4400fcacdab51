package adminclient

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const hostTokenLife = time.Minute

// OnHost returns a client that signs its own tokens, as host:USER, with the
// issuer's keys. It calls the listen address, so it needs no identity provider,
// proxy or DNS.
func OnHost(cfg *config.Config, keysDir string) (*Client, error) {
	keys, err := tokens.OpenKeyring(keysDir, time.Now)
	if errors.Is(err, tokens.ErrNoKeys) {
		return nil, fmt.Errorf("there are no keys in %s, so the issuer has never run here; "+
			"start it, or give --url and --token-file", keysDir)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; run this as the issuer's user, or give --url and --token-file", err)
	}
	host, port, err := net.SplitHostPort(cfg.Listen)
	if err != nil {
		return nil, fmt.Errorf("listen: %w", err)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1" // A listener on :: takes IPv4 too.
	}
	scheme, transport := "http://", &http.Transport{}
	if cfg.TLS.CertFile != "" {
		scheme = "https://"
		if transport.TLSClientConfig, err = trustOwnCertificate(cfg.TLS.CertFile, cfg.URL); err != nil {
			return nil, err
		}
	}
	authority, name := tokens.NewAuthority(cfg.URL, keys), localid.HostAdmin()
	c := newClient(scheme+net.JoinHostPort(host, port), transport, func() (secret.Value, error) {
		now := time.Now()
		return authority.Mint(binding.Token{Kind: binding.AdminToken, Principal: name, ExpiresAt: now.Add(hostTokenLife)},
			now)
	})
	c.onHost = true
	return c, nil
}

// trustOwnCertificate returns a TLS config that accepts exactly the certificate in file, whatever its names, CA or
// expiry. The file may have been renewed before the server has reloaded it, so the config also accepts a certificate
// that the system trusts for the public URL.
func trustOwnCertificate(file setting.File, public string) (*tls.Config, error) {
	address, err := url.Parse(public)
	if err != nil {
		return nil, err
	}
	text, err := file.Read()
	if err != nil {
		return nil, fmt.Errorf("tls.cert_file: %w", err)
	}
	leaf, rest := pem.Decode(text)
	for leaf != nil && leaf.Type != "CERTIFICATE" {
		leaf, rest = pem.Decode(rest)
	}
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection takes its place.
		VerifyConnection: func(state tls.ConnectionState) error {
			shown := state.PeerCertificates[0]
			if leaf != nil && bytes.Equal(shown.Raw, leaf.Bytes) {
				return nil
			}
			chain := x509.NewCertPool()
			for _, certificate := range state.PeerCertificates[1:] {
				chain.AddCert(certificate)
			}
			if _, err := shown.Verify(x509.VerifyOptions{DNSName: address.Hostname(), Intermediates: chain}); err != nil {
				return fmt.Errorf("its certificate is not the one in %s; after a renewal, try again in ten seconds", file)
			}
			return nil
		},
	}, nil
}
