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

// LoginProvider returns the provider at which people sign in as principals, or nil if there is none.
func (c *Config) LoginProvider() *tokens.ProviderConfig {
	if c.Login == nil {
		return nil
	}
	return c.providerNamed(c.Login.Provider, tokens.Principal)
}

func (c *Config) providerNamed(name string, role tokens.Role) *tokens.ProviderConfig {
	n := slices.IndexFunc(c.Providers, func(p tokens.ProviderConfig) bool { return p.Name == name && p.For == role })
	if n < 0 {
		return nil
	}
	return &c.Providers[n]
}

// LoginClient returns the provider at which issuer login signs in for a role, and the client that it is there. The
// provider is nil if there is none.
func (c *Config) LoginClient(role tokens.Role) (provider *tokens.ProviderConfig, client api.LoginClient) {
	l := c.Login
	switch {
	case l != nil && role == tokens.Principal:
		provider = c.LoginProvider()
		client = api.LoginClient{ClientID: l.ClientID, PublishedSecret: l.PublishedSecret, Scopes: l.Scopes}
	case l != nil && role == tokens.Admin && l.Admin != nil:
		provider = c.providerNamed(l.Admin.Provider, role)
		client = api.LoginClient{ClientID: l.Admin.ClientID, PublishedSecret: l.Admin.PublishedSecret, Scopes: l.Admin.Scopes}
	}
	if provider == nil {
		return nil, client
	}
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
	return provider, client
}

func (c *Config) checkLogin() error {
	if c.Login == nil {
		return nil
	}
	if err := c.checkLoginFor(tokens.Principal, "login", c.Login.Provider); err != nil {
		return err
	}
	isSameClient := func(issuer, clientID string) bool {
		return issuer == c.LoginProvider().Issuer && clientID == c.Login.ClientID
	}
	if console, _ := c.ConsoleProvider(); console != nil && isSameClient(console.Issuer, console.Audience) {
		return setting.Errorf("login.client_id", "is the console's client; register a client for issuer login alone")
	}
	if c.Login.Admin == nil {
		return nil
	}
	if _, admin := c.LoginClient(tokens.Admin); isSameClient(admin.Provider, admin.ClientID) {
		return setting.Errorf("login.admin.client_id", "is the same as login.client_id; register a client for admins alone")
	}
	return c.checkLoginFor(tokens.Admin, "login.admin", c.Login.Admin.Provider)
}

func (c *Config) checkLoginFor(role tokens.Role, key, name string) error {
	provider, client := c.LoginClient(role)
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
	return nil
}
