package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// loginSection says where people sign in as themselves.
type loginSection struct {
	Provider string   `yaml:"provider" doc:"The provider for principals at which people sign in. They may then name their own agents."`
	ClientID string   `yaml:"client_id" doc:"The public client that issuer login is, at that provider."`
	Scopes   []string `yaml:"scopes" doc:"What to ask the provider for beside openid, such as groups."`

	PublishedSecret string      `yaml:"published_secret" doc:"The secret that Google gives a desktop client. The issuer shows it to anyone."`
	RedirectURIs    []string    `yaml:"redirect_uris" doc:"Where issuer login may listen; http://127.0.0.1/callback, on any port, by default."`
	Prompt          string      `yaml:"prompt" doc:"What the provider shows at a sign-in: consent (the default), login or select_account."`
	Admin           *adminLogin `yaml:"admin" doc:"Where admins sign in, with issuer login --admin."`

	Web *loginWebSection `yaml:"web" doc:"The client with which people sign in to the console; login.client_id by default."`
	MCP *loginMCPSection `yaml:"mcp" doc:"Let MCP clients use /mcp with an access token of that provider."`

	clients map[tokens.Role]loginClient
}

// loginClient is what issuer login is for one role, and the entry of Config.Providers at which it signs in.
type loginClient struct {
	api.LoginClient
	provider *tokens.ProviderConfig
}

// adminLogin is a client of its own, so that the grant that a harness holds can never yield an admin's token.
type adminLogin struct {
	Provider        string   `yaml:"provider" doc:"The provider for admins at which they sign in."`
	ClientID        string   `yaml:"client_id" doc:"The public client that issuer login --admin is, at that provider."`
	Scopes          []string `yaml:"scopes" doc:"As login.scopes, which is the default."`
	PublishedSecret string   `yaml:"published_secret" doc:"As login.published_secret, for this client."`
}

// Validate checks the section.
func (l *loginSection) Validate() error {
	if !slices.Contains([]string{"", "consent", "login", "select_account"}, l.Prompt) {
		return setting.Errorf("prompt", "%.80q is not a prompt; write consent, login or select_account", l.Prompt)
	}
	for _, uri := range l.RedirectURIs {
		if err := setting.CheckLoopbackRedirect("redirect_uris", uri); err != nil {
			return err
		}
	}
	return checkLoginClient(tokens.Principal, l.Provider, l.ClientID, l.Scopes)
}

// Validate checks the section.
func (l *adminLogin) Validate() error {
	return checkLoginClient(tokens.Admin, l.Provider, l.ClientID, l.Scopes)
}

func checkLoginClient(role tokens.Role, provider, clientID string, scopes []string) error {
	switch {
	case provider == "":
		return setting.Errorf("provider", "is missing; name the provider for %ss at which people sign in", role)
	case clientID == "":
		return setting.Errorf("client_id", "is missing; register a public client at the provider, and write its id")
	}
	return checkScopes(scopes)
}

func checkScopes(scopes []string) error {
	if slices.ContainsFunc(scopes, func(s string) bool { return s == "" || strings.ContainsAny(s, " \t\n") }) {
		return setting.Errorf("scopes", "must be a list of single words, such as [email, groups]")
	}
	return nil
}

// Client returns the client that issuer login is for a role, and the provider as it vouches for that client's ID
// tokens. The provider is nil if nobody signs in for the role, as when l is nil.
func (l *loginSection) Client(role tokens.Role) (*tokens.ProviderConfig, api.LoginClient) {
	if l == nil || l.clients[role].provider == nil {
		return nil, api.LoginClient{}
	}
	client := l.clients[role]
	return withAudience(*client.provider, client.ClientID), client.LoginClient
}

// withAudience returns a provider as it vouches for tokens that have another audience in aud, such as a client's ID
// tokens.
func withAudience(provider tokens.ProviderConfig, audience string) *tokens.ProviderConfig {
	provider.Audience, provider.AudienceClaim = audience, "aud"
	return &provider
}

// providerNamed returns the provider with that name and role, or nil.
func (c *Config) providerNamed(name string, role tokens.Role) *tokens.ProviderConfig {
	n := slices.IndexFunc(c.Providers, func(p tokens.ProviderConfig) bool { return p.Name == name && p.For == role })
	if n < 0 {
		return nil
	}
	return &c.Providers[n]
}

// loadLogin checks the login section against the providers and the console, and fills in its clients.
func (c *Config) loadLogin() error {
	l := c.Login
	if l == nil {
		return nil
	}
	l.clients = map[tokens.Role]loginClient{}
	people := api.LoginClient{ClientID: l.ClientID, PublishedSecret: l.PublishedSecret, Scopes: l.Scopes}
	if err := c.addLoginClient(tokens.Principal, "login", l.Provider, people); err != nil {
		return err
	}
	isSameClient := func(provider *tokens.ProviderConfig, clientID string) bool {
		return provider.Issuer == l.clients[tokens.Principal].provider.Issuer && clientID == l.ClientID
	}
	if console, _ := c.ConsoleProvider(); console != nil && isSameClient(console, console.Audience) {
		return setting.Errorf("login.client_id", "is the console's client; register a client for issuer login alone")
	}
	if l.Admin == nil {
		return nil
	}
	if provider := c.providerNamed(l.Admin.Provider, tokens.Admin); provider != nil && isSameClient(provider, l.Admin.ClientID) {
		return setting.Errorf("login.admin.client_id", "is the same as login.client_id; register a client for admins alone")
	}
	admins := api.LoginClient{ClientID: l.Admin.ClientID, PublishedSecret: l.Admin.PublishedSecret, Scopes: l.Admin.Scopes}
	return c.addLoginClient(tokens.Admin, "login.admin", l.Admin.Provider, admins)
}

// addLoginClient checks a role's client at the named provider, and keeps it with its defaults filled in.
func (c *Config) addLoginClient(role tokens.Role, key, name string, client api.LoginClient) error {
	provider := c.providerNamed(name, role)
	switch {
	case provider == nil:
		return setting.Errorf(key+".provider", "%q is not a provider for %ss; name an entry of providers that has for: %[2]s", name, role)
	case setting.CheckURL("", provider.Issuer, provider.AllowPlainHTTP) != nil:
		return setting.Errorf(key+".provider", "the issuer of %s is not an https URL, so nobody can sign in there", provider.Name)
	}
	// A login's token goes to this provider alone. Someone whom an earlier one names would get a second name, free of the
	// rules and blocks on their first.
	first := c.Providers[slices.IndexFunc(c.Providers, func(p tokens.ProviderConfig) bool {
		return p.For == role && p.Issuer == provider.Issuer && p.Audience == provider.Audience
	})]
	if first.Name != name {
		return setting.Errorf(key+".provider", "%s comes after %s, which has the same issuer and audience, so a person could have two names; "+
			"list %[1]s first, with a match for its own people", name, first.Name)
	}
	// The client's id is the audience of its ID tokens.
	for _, other := range c.Providers {
		if other.For != role && other.Issuer == provider.Issuer && other.Audience == client.ClientID {
			return setting.Errorf(key+".client_id", "is the audience of the %s provider %s; register a client for %ss alone", other.For, other.Name, role)
		}
	}
	l := c.Login
	client.Provider, client.Prompt, client.RedirectURIs = provider.Issuer, cmp.Or(l.Prompt, "consent"), l.RedirectURIs
	if client.Scopes == nil {
		client.Scopes = l.Scopes
	}
	if len(client.RedirectURIs) == 0 {
		client.RedirectURIs = []string{"http://127.0.0.1/callback"}
	}
	if api.IsAudienceOf(c.URL, provider.Audience) {
		client.Resource = provider.Audience
	}
	l.clients[role] = loginClient{client, provider}
	return nil
}
