package console

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	providerTimeout = 10 * time.Second
	// discoveryCacheTime is how long the provider's endpoints are cached. It also keeps visitors who are not signed
	// in from flooding the provider through us.
	discoveryCacheTime = time.Minute
	discoveryRetry     = 2 * time.Second
)

// clientSettings is what the config says of one side's sign-in.
type clientSettings struct {
	// provider has the client's id as its Audience. It is nil if only links sign in.
	provider   *tokens.ProviderConfig
	secretFile setting.File
	scopes     []string
	// sharesSub is true if people are named by their sub, and sign in here with another client than that of
	// `issuer login`. The provider must then give both clients the same sub.
	sharesSub bool
}

func readClientSettings(cfg *config.Config, own bool) (s clientSettings, err error) {
	if !own {
		if s.provider, err = cfg.ConsoleProvider(); s.provider != nil {
			s.secretFile, s.scopes = cfg.Console.ClientSecretFile, cfg.Console.Scopes
		}
		return s, err
	}
	if s.provider, s.secretFile = cfg.Login.WebClient(); s.provider != nil {
		s.scopes = cfg.Login.Scopes
		s.sharesSub = s.provider.SubjectClaim == "sub" && s.provider.Audience != cfg.Login.ClientID
	}
	return s, nil
}

// relyingParty is the console as a client of its identity provider, under one configuration.
type relyingParty struct {
	cfg *config.Config
	clientSettings
	verifier *tokens.Providers
	http     *http.Client
	// settingsHash is a digest of the settings that decide which identity an ID token proves. A sign-in records it,
	// and ends when it changes.
	settingsHash string

	mu         sync.Mutex
	discovered oauth2.Endpoint
	failure    error
	staleAt    time.Time
}

// relyingParty returns one side's client for cfg, and reuses it until the config is reloaded. It returns nil if cfg
// names no provider.
func (c *console) relyingParty(cfg *config.Config, own bool) (*relyingParty, error) {
	cached := &c.adminParty
	if own {
		cached = &c.ownParty
	}
	if party := cached.Load(); party != nil && party.cfg == cfg {
		return party, nil
	}
	side, err := readClientSettings(cfg, own)
	p := side.provider
	if p == nil {
		return nil, err
	}
	verifier, err := tokens.NewProviders([]tokens.ProviderConfig{*p}, c.Store.Now)
	if err != nil {
		return nil, err
	}
	client, err := setting.NewHTTPClient(p.CAFile)
	if err != nil {
		return nil, err
	}
	client.Timeout = providerTimeout
	party := &relyingParty{cfg: cfg, clientSettings: side, verifier: verifier, settingsHash: hashSettings(p), http: client}
	cached.Store(party)
	return party, nil
}

// hashSettings hashes what decides who a provider's people are. Each sign-in stores the result, so the same settings
// must give the same hash in every release.
func hashSettings(p *tokens.ProviderConfig) string {
	settings := []any{p.Name, p.Issuer, p.Audience, describeMatches(p.Match), p.SubjectClaim, p.GroupsClaim}
	if from := p.GroupsFrom; from != nil {
		settings = append(settings, from.Member, describeMatches(from.Match), strconv.FormatBool(from.Keys), from.Org, from.Separator)
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", settings)))
}

func describeMatches(matches []claim.Match) (described []any) {
	for _, m := range matches {
		if m.Word == "" {
			described = append(described, struct{ Claim, Value string }{m.Claim, m.Value})
		} else {
			described = append(described, []string{m.Claim, m.Word})
		}
	}
	return described
}

// stillAccepts reports whether a sign-in is still good: the provider's settings are unchanged, and the visitor's
// address is inside the provider's networks.
func (p *relyingParty) stillAccepts(who *person, from netip.Addr) bool {
	inside := func(n netip.Prefix) bool { return n.Contains(from.Unmap().WithZone("")) }
	return who.SettingsHash == p.settingsHash && (p.provider.Networks == nil || slices.ContainsFunc(p.provider.Networks, inside))
}

// endpoint returns the provider's authorization and token endpoints, from the cache or by discovery.
func (p *relyingParty) endpoint(ctx context.Context, now time.Time) (oauth2.Endpoint, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.After(p.staleAt) {
		started := time.Now()
		p.discovered, p.failure = p.discover(context.WithoutCancel(ctx))
		p.staleAt = now.Add(discoveryCacheTime)
		if p.failure != nil {
			p.staleAt = now.Add(time.Since(started) + discoveryRetry)
		}
	}
	return p.discovered, p.failure
}

func (p *relyingParty) discover(ctx context.Context) (endpoint oauth2.Endpoint, err error) {
	source := jwks.Source{Issuer: p.provider.Issuer, DiscoveryName: "openid-configuration", AllowPlainHTTP: p.provider.AllowPlainHTTP}
	var document struct {
		AuthURL      string   `json:"authorization_endpoint"`
		TokenURL     string   `json:"token_endpoint"`
		AuthMethods  []string `json:"token_endpoint_auth_methods_supported"`
		SubjectTypes any      `json:"subject_types_supported"`
	}
	// The config has no other way to name these endpoints, so a flaw elsewhere in the document must not stop a sign-in.
	err = source.Discover(ctx, p.http, &document, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return endpoint, fmt.Errorf("check the issuer of provider %s: %w", p.provider.Name, err)
	}
	if source.CheckEndpoint("", document.AuthURL) != nil || source.CheckEndpoint("", document.TokenURL) != nil {
		return endpoint, fmt.Errorf("the discovery document of %s must name an https authorization_endpoint and token_endpoint",
			source.Issuer)
	}
	if p.sharesSub && reflect.DeepEqual(document.SubjectTypes, []any{"pairwise"}) {
		return endpoint, fmt.Errorf("%s gives each client another sub, so login.web would name other principals than issuer login does; "+
			"give provider %s a subject_claim that all clients share, such as oid", source.Issuer, p.provider.Name)
	}
	endpoint = oauth2.Endpoint{AuthURL: document.AuthURL, TokenURL: document.TokenURL, AuthStyle: oauth2.AuthStyleInParams}
	if p.secretFile != "" && (document.AuthMethods == nil || slices.Contains(document.AuthMethods, "client_secret_basic")) {
		endpoint.AuthStyle = oauth2.AuthStyleInHeader
	}
	return endpoint, nil
}

// checkNonceAndClient requires that a verified ID token was made for this client and this sign-in.
func (p *relyingParty) checkNonceAndClient(idToken, nonce string) error {
	var claims map[string]any
	if _, err := jwks.Parse(strings.TrimSpace(idToken), jwks.Algorithms, &claims); err != nil || claims["nonce"] != nonce {
		return errors.New("its nonce is not that of this sign-in")
	}
	if party, named := claims["azp"]; named && party != p.provider.Audience {
		return errors.New("its azp names another client")
	}
	return nil
}
