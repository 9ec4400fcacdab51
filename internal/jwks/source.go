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

// Source says where a provider's keys are: in JWKSFile, at JWKSURL, or else at the jwks_uri of its discovery
// document, which is at {Issuer}/.well-known/{DiscoveryName}.
type Source struct {
	Issuer, DiscoveryName, JWKSURL  string
	JWKSFile, CAFile, JWKSTokenFile setting.File
	AllowPlainHTTP                  bool
	// SameOrigin refuses a jwks_uri that is not under Issuer, which must be an origin.
	SameOrigin bool
	// MinFetchInterval, if set, is the least time between fetches.
	MinFetchInterval time.Duration
}

// sourceError is a failure to load keys. Its summary is safe to show any caller. Its detail has addresses and paths,
// and is for an operator only.
type sourceError struct {
	summary string
	detail  error
}

func (e *sourceError) Error() string { return e.summary + ": " + e.detail.Error() }
func (e *sourceError) Unwrap() error { return e.detail }

// load reads and parses the keys.
func (s Source) load(ctx context.Context, client *http.Client) (keySet, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	location, data, err := s.read(ctx, client)
	if err != nil {
		return nil, err
	}
	parse := parseKeySet
	if s.JWKSFile != "" {
		parse = parseKeyFile
	}
	keys, err := parse(data)
	if err != nil {
		return nil, &sourceError{"its key set is unusable", fmt.Errorf("%s: %w", location, err)}
	}
	return keys, nil
}

// read returns the text of the key set, and the path or URL that it came from.
func (s Source) read(ctx context.Context, client *http.Client) (location string, data []byte, err error) {
	if s.JWKSFile != "" {
		if data, err = s.JWKSFile.Read(); err != nil {
			return "", nil, &sourceError{"its jwks_file cannot be read", err}
		}
		return string(s.JWKSFile), data, nil
	}
	location = s.JWKSURL
	if location == "" {
		if location, err = s.discoverKeys(ctx, client); err != nil {
			return "", nil, err
		}
	}
	data, err = s.get(ctx, client, location)
	return location, data, err
}

// Discover fetches the provider's discovery document, checks that it names s.Issuer, and decodes it into document.
func (s Source) Discover(ctx context.Context, client *http.Client, document any, leniency ...json.Options) error {
	address := strings.TrimSuffix(s.Issuer, "/") + "/.well-known/" + s.DiscoveryName
	data, err := s.get(ctx, client, address)
	if err != nil {
		return err
	}
	var named struct {
		Issuer string `json:"issuer"`
	}
	if json.Unmarshal(data, &named, leniency...) != nil || json.Unmarshal(data, document, leniency...) != nil {
		detail := fmt.Errorf("check the issuer, or for its keys set jwks_url: %s", address)
		return &sourceError{"its discovery document is not the JSON expected", detail}
	}
	if named.Issuer != s.Issuer {
		detail := fmt.Errorf("the config has %q and the provider says %.200q; they must match byte for byte", s.Issuer, named.Issuer)
		return &sourceError{"its discovery document names another issuer", detail}
	}
	return nil
}

// CheckEndpoint checks a URL that the discovery document gives under name. It must be as secure as the issuer's own.
func (s Source) CheckEndpoint(name, url string) error {
	err := setting.CheckURL(name, url, s.AllowPlainHTTP)
	if err == nil && !s.AllowPlainHTTP && strings.HasPrefix(s.Issuer, "https:") && !strings.HasPrefix(url, "https:") {
		return errors.New("it is plain HTTP, though the issuer is https")
	}
	return err
}

// discoverKeys returns the URL of the key set.
func (s Source) discoverKeys(ctx context.Context, client *http.Client) (string, error) {
	var document struct {
		JWKSURI string `json:"jwks_uri"`
	}
	if err := s.Discover(ctx, client, &document); err != nil {
		return "", err
	}
	err := s.CheckEndpoint("jwks_uri", document.JWKSURI)
	if err == nil && s.SameOrigin && !strings.HasPrefix(document.JWKSURI, s.Issuer+"/") {
		err = fmt.Errorf("%.200q is not under %s; if the keys belong there, set jwks_url", document.JWKSURI, s.Issuer)
	}
	if err != nil {
		return "", &sourceError{"its discovery document has no usable jwks_uri", err}
	}
	return document.JWKSURI, nil
}

func (s Source) get(ctx context.Context, client *http.Client, address string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, &sourceError{"its address is not a URL", err}
	}
	req.Header.Set("Accept", "application/json, application/jwk-set+json")
	if file := s.JWKSTokenFile; file != "" {
		token, err := file.Secret()
		if err != nil {
			return nil, &sourceError{"its jwks_token_file cannot be read", err}
		}
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	resp, err := client.Do(req) //nolint:gosec // The operator, or the provider that the operator trusts, names the address.
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, &sourceError{"its certificate is not trusted (see ca_file)", err}
	} else if err != nil {
		return nil, &sourceError{"its server did not answer", err}
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		detail := fmt.Errorf("GET %s must answer 200, without a redirect; see jwks_url and jwks_token_file", address)
		return nil, &sourceError{fmt.Sprintf("its server answered %d", resp.StatusCode), detail}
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
