package setting

import (
	"crypto/tls"
	"net/http"
)

// NewTransport returns a transport that uses the environment's proxy, and trusts the certificates in caFile, or the
// system's if that is empty.
func NewTransport(caFile File) (*http.Transport, error) {
	roots, err := caFile.CertPool()
	if err != nil {
		return nil, err
	}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
	}, nil
}

// NoRedirects is an http.Client's CheckRedirect. A redirect could send a secret elsewhere, or lead to plain HTTP.
func NoRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// NewHTTPClient returns a client for occasional requests to an address in the config. It follows no redirect. It keeps
// no connection open, so it needs no closing.
func NewHTTPClient(caFile File) (*http.Client, error) {
	transport, err := NewTransport(caFile)
	if err != nil {
		return nil, err
	}
	transport.DisableKeepAlives, transport.MaxResponseHeaderBytes = true, 64<<10
	return &http.Client{Transport: transport, CheckRedirect: NoRedirects}, nil
}
