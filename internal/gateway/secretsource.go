package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// How long a secret from a file, or from Vault, is used before it is read again.
	fileCacheTTL  = 5 * time.Second
	vaultCacheTTL = time.Minute
	// oauthCacheTTL is how long an OAuth token is used if its server does not say when it expires.
	oauthCacheTTL = 5 * time.Minute
	fetchTimeout  = 10 * time.Second
	// minFetchInterval is the least time between two fetches, even if a fetch fails or the upstream refuses the
	// secret.
	minFetchInterval = time.Second
)

// VaultKV is one field of a secret in Vault's KV engine, of either version.
type VaultKV struct {
	vaultclient.Config `yaml:",inline"`
	Path               string `yaml:"path" doc:"The secret's API path: secret/data/mail in KV version 2, or kv/mail in version 1."`
	Field              string `yaml:"field" doc:"The field that holds the upstream's secret."`
}

// Validate checks the section and fills in its defaults.
func (v *VaultKV) Validate() error {
	switch {
	case v.Path == "":
		return setting.Errorf("path", "is missing; write the secret's API path, such as secret/data/mail")
	case v.Field == "":
		return setting.Errorf("field", "is missing; name the field that holds the upstream's secret")
	}
	return errors.Join(v.Config.Validate(), vaultclient.CleanPath("path", &v.Path, ""))
}

// OAuth is a client that uses the client credentials grant.
type OAuth struct {
	TokenURL         string            `yaml:"token_url" doc:"The authorization server's token endpoint."`
	ClientID         string            `yaml:"client_id" doc:"The client's id."`
	ClientSecretFile setting.File      `yaml:"client_secret_file" doc:"The file that holds the client's secret, read for each token."`
	Scopes           []string          `yaml:"scopes" doc:"The scopes to ask for."`
	Params           map[string]string `yaml:"params" doc:"Further parameters of the request, such as audience or resource."`
}

// Validate checks the section.
func (o *OAuth) Validate() error {
	switch {
	case o.TokenURL == "":
		return setting.Errorf("token_url", "is missing; write the authorization server's token endpoint")
	case o.ClientID == "":
		return setting.Errorf("client_id", "is missing; write the id of the client")
	case o.ClientSecretFile == "":
		return setting.Errorf("client_secret_file", "is missing; name the file that holds the client's secret")
	}
	return nil
}

// secretSource fetches and caches the upstream's secret, which all of a backend's leases share.
type secretSource struct {
	// fetch returns the secret and how long to keep it. Its errors hold no secret.
	fetch func(context.Context) (secret.Value, time.Duration, error)
	close func() error
	now   func() time.Time
	// none is set if the upstream has no secret.
	none bool

	fetching singleflight.Group
	mu       sync.Mutex
	last     fetched
}

// fetched is the result of one fetch, with when it was made and until when it is used.
type fetched struct {
	value     secret.Value
	err       error
	at, until time.Time
}

func (b *Backend) openSource() (*secretSource, error) {
	s, c := &secretSource{now: b.env.Now, close: func() error { return nil }}, &b.config
	switch {
	case c.Vault != nil:
		client, err := vaultclient.Open(c.Vault.Config, b.env.Log, b.env.Now)
		if err != nil {
			return nil, underKey("vault", err)
		}
		s.close, s.fetch = client.Close, func(ctx context.Context) (secret.Value, time.Duration, error) {
			value, err := c.Vault.read(ctx, client)
			return value, vaultCacheTTL, err
		}
	case c.OAuth != nil:
		if _, err := c.OAuth.ClientSecretFile.Secret(); err != nil {
			return nil, setting.Errorf("oauth.client_secret_file", "%v", err)
		}
		client := &http.Client{Transport: b.transport, CheckRedirect: setting.NoRedirects}
		s.fetch = func(ctx context.Context) (secret.Value, time.Duration, error) { return c.OAuth.token(ctx, client) }
	case !c.hasSecret(): // An MCP server may need none, and accounts are kept elsewhere.
		s.none, s.fetch = true, func(context.Context) (secret.Value, time.Duration, error) { return secret.Value{}, time.Hour, nil }
	default:
		s.fetch = func(context.Context) (secret.Value, time.Duration, error) {
			value, err := c.SecretFile.Secret()
			return value, fileCacheTTL, err
		}
		if _, err := s.get(context.Background()); err != nil {
			return nil, setting.Errorf("secret_file", "%v", err)
		}
	}
	return s, nil
}

func (s *secretSource) current() (fetched, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last, s.now().Before(s.last.until)
}

// get returns the cached secret, or fetches it. Concurrent callers share one fetch.
func (s *secretSource) get(ctx context.Context) (secret.Value, error) {
	if f, fresh := s.current(); fresh {
		return f.value, f.err
	}
	select {
	case result := <-s.fetching.DoChan("", func() (any, error) { return s.refresh(context.WithoutCancel(ctx)), nil }):
		f := result.Val.(fetched)
		return f.value, f.err
	case <-ctx.Done():
		return secret.Value{}, ctx.Err()
	}
}

func (s *secretSource) refresh(ctx context.Context) fetched {
	if f, fresh := s.current(); fresh {
		return f
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	value, ttl, err := s.fetch(ctx)
	if err == nil && !s.none && !setting.IsSendable(value.Reveal()) {
		err = fmt.Errorf("the secret must be %d to %d characters of ASCII with no space; a word such as Bearer goes in secret_scheme",
			setting.ShortestSecret, setting.LongestSecret)
	}
	if err != nil {
		value, ttl = secret.Value{}, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = fetched{value, err, s.now(), s.now().Add(max(ttl, minFetchInterval))}
	return s.last
}

// invalidate has the secret fetched again as soon as minFetchInterval allows. It is called when the upstream refuses
// the secret.
func (s *secretSource) invalidate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last.until = s.last.at.Add(minFetchInterval)
}

func (v *VaultKV) read(ctx context.Context, client *vaultclient.Client) (secret.Value, error) {
	reply, err := client.Do(ctx, http.MethodGet, v.Path, nil)
	if err != nil {
		return secret.Value{}, fmt.Errorf("reading %s in Vault: %w", v.Path, err)
	}
	fields := reply.Data
	if inner, ok := fields["data"].(map[string]any); ok && fields["metadata"] != nil {
		fields = inner
	}
	text, _ := fields[v.Field].(string)
	text = strings.TrimSpace(text)
	if text == "" {
		return secret.Value{}, fmt.Errorf("%s in Vault has no text in the field %q; check vault.path and vault.field", v.Path, v.Field)
	}
	return secret.New(text), nil
}

func (o *OAuth) token(ctx context.Context, client *http.Client) (secret.Value, time.Duration, error) {
	clientSecret, err := o.ClientSecretFile.Secret()
	if err != nil {
		return secret.Value{}, 0, err
	}
	config := clientcredentials.Config{
		ClientID: o.ClientID, ClientSecret: clientSecret.Reveal(), TokenURL: o.TokenURL, Scopes: o.Scopes, EndpointParams: url.Values{},
	}
	for name, value := range o.Params {
		config.EndpointParams.Set(name, value)
	}
	token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	// The library's errors quote the server's reply, so they are not passed on.
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return secret.Value{}, 0, fmt.Errorf("%s answered %d; check the client's id, secret and scopes",
			o.TokenURL, refused.Response.StatusCode)
	} else if err != nil {
		return secret.Value{}, 0, fmt.Errorf("%s gave no token: %s", o.TokenURL, describeNetworkError(err))
	}
	if token.Expiry.IsZero() {
		return secret.New(token.AccessToken), oauthCacheTTL, nil
	}
	return secret.New(token.AccessToken), time.Until(token.Expiry) * 3 / 4, nil
}
