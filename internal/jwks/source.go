package jwks

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	fetchTimeout    = 5 * time.Second
	maxDocumentSize = 1 << 20
)

// Source says where a provider's keys are: in JWKSFile, at JWKSURL, or else at the
// jwks_uri of the document Issuer/.well-known/Metadata.
type Source struct {
	Issuer, Metadata, JWKSURL       string
	JWKSFile, CAFile, JWKSTokenFile setting.File
	AllowPlainHTTP                  bool
	// SameOrigin refuses a jwks_uri that is not under Issuer, which must be an origin.
	SameOrigin bool
	// Pause, if set, is the least time between fetches.
	Pause time.Duration
}

// sourceError keeps apart what any caller may read, and the addresses and paths
// that only an operator should.
type sourceError struct {
	cause  string
	detail error
}

func (e *sourceError) Error() string { return e.cause + ": " + e.detail.Error() }
func (e *sourceError) Unwrap() error { return e.detail }

// keySource reads one provider's keys from its file or its server.
type keySource struct {
	config Source
	client *http.Client
}

func newKeySource(config Source) (*keySource, error) {
	roots, err := config.CAFile.CertPool()
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	return &keySource{config: config, client: &http.Client{
		Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
			// Fetches are minutes apart, and nothing is then left to close.
			DisableKeepAlives:      true,
			MaxResponseHeaderBytes: 64 << 10,
		},
		// A redirect could lead the bearer token, or our trust, to plain HTTP.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

func (s *keySource) load(ctx context.Context) (keySet, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	place, data, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	keys, err := parseKeySet(data)
	if err != nil {
		return nil, &sourceError{"its key set is unusable", fmt.Errorf("%s: %w", place, err)}
	}
	return keys, nil
}

func (s *keySource) read(ctx context.Context) (place string, data []byte, err error) {
	if file := s.config.JWKSFile; file != "" {
		if data, err = file.Read(); err != nil {
			return "", nil, &sourceError{"its jwks_file cannot be read", err}
		}
		return string(file), data, nil
	}
	if place = s.config.JWKSURL; place == "" {
		if place, err = s.discover(ctx); err != nil {
			return "", nil, err
		}
	}
	data, err = s.get(ctx, place)
	return place, data, err
}

func (s *keySource) discover(ctx context.Context) (string, error) {
	issuer := s.config.Issuer
	address := strings.TrimSuffix(issuer, "/") + "/.well-known/" + s.config.Metadata
	data, err := s.get(ctx, address)
	if err != nil {
		return "", err
	}
	var document struct {
		Issuer  string `json:"issuer"`
		JWKSURI string `json:"jwks_uri"`
	}
	if json.Unmarshal(data, &document) != nil {
		return "", &sourceError{"its discovery document is not the JSON expected", fmt.Errorf("check the issuer, or set jwks_url: %s", address)}
	}
	if document.Issuer != issuer {
		return "", &sourceError{"its discovery document names another issuer", fmt.Errorf("the config has %q and the provider says %.200q; they must match byte for byte", issuer, document.Issuer)}
	}
	err = setting.CheckURL("jwks_uri", document.JWKSURI, s.config.AllowPlainHTTP)
	if err == nil && !s.config.AllowPlainHTTP && strings.HasPrefix(issuer, "https:") && !strings.HasPrefix(document.JWKSURI, "https:") {
		err = errors.New("it is plain HTTP, though the issuer is https")
	}
	if err == nil && s.config.SameOrigin && !strings.HasPrefix(document.JWKSURI, issuer+"/") {
		err = fmt.Errorf("%.200q is not under %s; if the keys belong there, set jwks_url", document.JWKSURI, issuer)
	}
	if err != nil {
		return "", &sourceError{"its discovery document has no usable jwks_uri", err}
	}
	return document.JWKSURI, nil
}

func (s *keySource) get(ctx context.Context, address string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, &sourceError{"its address is not a URL", err}
	}
	req.Header.Set("Accept", "application/json, application/jwk-set+json")
	if file := s.config.JWKSTokenFile; file != "" {
		token, err := file.Secret()
		if err != nil {
			return nil, &sourceError{"its jwks_token_file cannot be read", err}
		}
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	resp, err := s.client.Do(req) //nolint:gosec // The operator, or the provider that the operator trusts, names the address.
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, &sourceError{"its certificate is not trusted (see ca_file)", err}
	} else if err != nil {
		return nil, &sourceError{"its server did not answer", err}
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, &sourceError{fmt.Sprintf("its server answered %d", resp.StatusCode), fmt.Errorf("GET %s must answer 200, without a redirect; see jwks_url and jwks_token_file", address)}
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxDocumentSize+1))
	if err != nil {
		return nil, &sourceError{"its reply was cut short", err}
	}
	if len(data) > maxDocumentSize {
		return nil, &sourceError{"its reply is larger than 1 MiB", fmt.Errorf("GET %s", address)}
	}
	return data, nil
}
