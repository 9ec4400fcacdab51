package account

import (
	"cmp"
	"crypto/x509"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// Provider is where one backend's accounts come from.
type Provider struct {
	config Config
	preset preset
	// upstream is the API that gets the tokens, and callback the client's redirect address.
	upstream, callback string
	http               *http.Client
}

// Open returns the provider of a valid section. It reads the client's secret, and contacts nobody. caFile is the
// gateway's, and may be empty.
func Open(c Config, issuerURL, backend, upstream string, caFile setting.File) (*Provider, error) {
	if c.ClientSecretFile != "" {
		if _, err := c.ClientSecretFile.Secret(); err != nil {
			return nil, setting.Errorf("account.client_secret_file", "%v", err)
		}
	}
	client, err := newHTTPClient(caFile)
	if err != nil {
		return nil, setting.Errorf("ca_file", "%v", err)
	}
	return &Provider{config: c, preset: presets[c.Preset], upstream: upstream, callback: issuerURL + Callback(backend), http: client}, nil
}

// newHTTPClient trusts caFile beside the system's certificates, since a company's own API often has a public provider.
// It keeps no connection: on one that had died while idle, a refresh would fail with its outcome unknown.
func newHTTPClient(caFile setting.File) (*http.Client, error) {
	client, err := setting.NewHTTPClient("")
	if err != nil || caFile == "" {
		return client, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	certificates, err := caFile.Read()
	roots.AppendCertsFromPEM(certificates)
	client.Transport.(*http.Transport).TLSClientConfig.RootCAs = roots
	return client, err
}

// TakesKey reports whether people paste an API key, in place of OAuth.
func (p *Provider) TakesKey() bool { return p.config.APIKey }

// Upstream returns the address of the API that the accounts are for.
func (p *Provider) Upstream() string { return p.upstream }

// Scopes returns what people are asked to grant.
func (p *Provider) Scopes() []string {
	if offline := p.preset.offlineScope; offline != "" && !slices.Contains(p.config.Scopes, offline) {
		return append(slices.Clone(p.config.Scopes), offline)
	}
	return p.config.Scopes
}

// AuthorizeURL returns the address at which a person grants access. The caller must tie state and the PKCE verifier to
// that person and their browser, and take them back only once.
func (p *Provider) AuthorizeURL(state, verifier string) string {
	params := map[string]string{}
	maps.Copy(params, p.preset.params)
	maps.Copy(params, p.config.Params)
	if scopes := p.Scopes(); len(scopes) > 0 {
		params[cmp.Or(p.preset.scopeParam, "scope")] = strings.Join(scopes, cmp.Or(p.preset.scopeSeparator, " "))
	}
	var options []oauth2.AuthCodeOption
	for name, value := range params {
		options = append(options, oauth2.SetAuthURLParam(name, value))
	}
	if !p.preset.noPKCE {
		options = append(options, oauth2.S256ChallengeOption(verifier))
	}
	client := oauth2.Config{ClientID: p.config.ClientID, RedirectURL: p.callback, Endpoint: oauth2.Endpoint{AuthURL: p.config.AuthorizeURL}}
	return client.AuthCodeURL(state, options...)
}

// client identifies the OAuth client, as store.PersonalAccount.Client has it. It is empty for API keys.
func (p *Provider) client() string {
	return strings.TrimSpace(p.config.ClientID + " " + p.config.TokenURL)
}

// issued reports whether an account's secrets came from this OAuth client. p may be nil.
func (p *Provider) issued(a *store.PersonalAccount) bool { return p != nil && a.Client == p.client() }

// serves reports whether an account was connected with both this OAuth client and this upstream. p may be nil.
func (p *Provider) serves(a *store.PersonalAccount) bool {
	return p.issued(a) && a.Upstream == p.upstream
}
