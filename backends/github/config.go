// Package github mints GitHub App installation tokens, on github.com or Enterprise Server. A token is delivered only
// if GitHub's reply shows exactly the repositories and permissions of the call.
//
// GitHub's tokens always last an hour, and a token can be revoked only by a request that it authenticates itself. So
// the handle holds the token, and a lease ends sooner than an hour only if Revoke reaches GitHub.
package github

import (
	"cmp"
	"context"
	"crypto/rsa"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/keyfile"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const publicAPI = "https://api.github.com"

var appIDPattern = lazy.Regexp(`^[A-Za-z0-9._-]{1,64}$`)

// Config is a backend of type github. It is a backends.Driver and a backends.Guide.
type Config struct {
	AppID          string       `yaml:"app_id" doc:"The GitHub App's id, or its client id."`
	PrivateKeyFile setting.File `yaml:"private_key_file" doc:"The app's private key, in PEM as GitHub gives it."`
	APIURL         string       `yaml:"api_url" doc:"https://api.github.com by default; https://HOST/api/v3 for Enterprise Server."`
	CAFile         setting.File `yaml:"ca_file" doc:"Certificates to trust in place of the system's."`
	AllowPlainHTTP bool         `yaml:"allow_plain_http" doc:"Allow an http api_url that is not on loopback."`
}

// Validate checks the section and fills in its defaults.
func (c *Config) Validate() error {
	if !appIDPattern().MatchString(c.AppID) {
		return setting.Errorf("app_id", "is missing or malformed; copy the App ID or Client ID from the app's settings page")
	}
	if c.PrivateKeyFile == "" {
		return setting.Errorf("private_key_file",
			"is missing; generate a private key on the app's settings page and name the file")
	}
	c.APIURL = cmp.Or(c.APIURL, publicAPI)
	if err := setting.CheckURL("api_url", c.APIURL, c.AllowPlainHTTP); err != nil {
		return err
	}
	c.APIURL = strings.TrimRight(c.APIURL, "/")
	if strings.ContainsAny(c.APIURL, "?#") {
		return setting.Errorf("api_url", "must not hold a query or a fragment")
	}
	if u, _ := url.Parse(c.APIURL); strings.EqualFold(u.Hostname(), "github.com") {
		return setting.Errorf("api_url", "github.com is the web site; leave api_url out, or write https://api.github.com")
	}
	return nil
}

// NewGrant implements backends.Driver.
func (*Config) NewGrant() backends.Grant { return &grant{} }

// Open implements backends.Driver. It reads the key, and does not call GitHub.
func (c *Config) Open(_ context.Context, env backends.Env) (backends.Backend, error) {
	validated := *c
	if err := validated.Validate(); err != nil {
		return nil, err
	}
	key, err := readKey(c.PrivateKeyFile)
	if err != nil {
		return nil, setting.Errorf("private_key_file", "%v", err)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, (&jose.SignerOptions{}).WithType("JWT"))
	if err != nil {
		return nil, setting.Errorf("private_key_file", "%v", err)
	}
	transport, err := setting.NewTransport(c.CAFile)
	if err != nil {
		return nil, setting.Errorf("ca_file", "%v", err)
	}
	transport.TLSHandshakeTimeout, transport.IdleConnTimeout = requestTimeout, idleTimeout
	transport.MaxIdleConnsPerHost = 2 * concurrentMints
	return &backend{
		env: env, api: validated.APIURL, host: validated.site().Host, appID: c.AppID, signer: signer,
		pause: sleep.For, mintSlots: make(chan struct{}, concurrentMints),
		cooldowns: cooldowns{byClass: map[requestClass]cooldown{}},
		// A moved repository is not the one that policy allowed.
		http: &http.Client{Timeout: requestTimeout, Transport: transport, CheckRedirect: setting.NoRedirects},
	}, nil
}

// site returns the address that git, gh and browsers use for a validated api_url.
func (c *Config) site() *url.URL {
	u, err := url.Parse(c.APIURL)
	if err != nil || u.Host == "" {
		return &url.URL{Scheme: "https", Host: "github.com"}
	}
	host := strings.ToLower(u.Host)
	if u.Scheme == "https" {
		host = strings.TrimSuffix(host, ":443")
	}
	if host == "api.github.com" || strings.HasSuffix(host, ".ghe.com") {
		host = strings.TrimPrefix(host, "api.")
	}
	return &url.URL{Scheme: u.Scheme, Host: host}
}

func readKey(file setting.File) (*rsa.PrivateKey, error) {
	data, err := file.Read()
	if err != nil {
		return nil, err
	}
	const fix = "an app's key is the RSA .pem file from its settings page"
	parsed, err := keyfile.Private(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w (%s)", file, err, fix)
	}
	key, isRSA := parsed.(*rsa.PrivateKey)
	if !isRSA {
		return nil, fmt.Errorf("%s holds a key of another kind; %s", file, fix)
	}
	return key, nil
}
