package config

import (
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// loginSection says where people sign in as themselves.
type loginSection struct {
	Provider string   `yaml:"provider" doc:"The provider for principals at which people sign in. They may then name their own agents."`
	ClientID string   `yaml:"client_id" doc:"The public client that issuer login is, at that provider."`
	Scopes   []string `yaml:"scopes" doc:"What to ask the provider for beside openid, such as groups."`

	MCP *loginMCPSection `yaml:"mcp" doc:"Let MCP clients use /mcp with an access token of that provider."`
}

// Validate checks the section.
func (l *loginSection) Validate() error {
	switch {
	case l.Provider == "":
		return setting.Errorf("provider", "is missing; name the provider for principals at which people sign in")
	case l.ClientID == "":
		return setting.Errorf("client_id", "is missing; register a public client at the provider, and write its id")
	}
	return checkScopes(l.Scopes)
}

func checkScopes(scopes []string) error {
	if slices.ContainsFunc(scopes, func(s string) bool { return s == "" || strings.ContainsAny(s, " \t\n") }) {
		return setting.Errorf("scopes", "must be a list of single words, such as [email, groups]")
	}
	return nil
}

// LoginProvider returns the provider at which people sign in as principals, or nil if there is none.
func (c *Config) LoginProvider() *tokens.ProviderConfig {
	n := slices.IndexFunc(c.Providers, func(p tokens.ProviderConfig) bool {
		return c.Login != nil && p.Name == c.Login.Provider && p.For == tokens.Principal
	})
	if n < 0 {
		return nil
	}
	return &c.Providers[n]
}

func (c *Config) checkLogin() error {
	switch provider := c.LoginProvider(); {
	case c.Login == nil:
	case provider == nil:
		return setting.Errorf("login.provider", "%q is not a provider for principals; name an entry of providers that has for: principal", c.Login.Provider)
	case setting.CheckURL("", provider.Issuer, provider.AllowPlainHTTP) != nil:
		return setting.Errorf("login.provider", "the issuer of %s is not an https URL, so nobody can sign in there", provider.Name)
	}
	return nil
}
