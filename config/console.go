package config

import (
	"cmp"
	"time"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// consoleSection says how people sign in to the admin console. A one-time link from the
// issuer's host needs no setting.
type consoleSection struct {
	Disabled         bool          `yaml:"disabled" doc:"Serve nothing under /console."`
	Provider         string        `yaml:"provider" doc:"The admin provider to sign in at, by OpenID Connect; without one, only one-time links sign in."`
	ClientID         string        `yaml:"client_id" doc:"The console's client id at that provider; the provider's audience by default."`
	ClientSecretFile setting.File  `yaml:"client_secret_file" doc:"The client's secret, read at every sign-in; a public client has none."`
	Scopes           []string      `yaml:"scopes" doc:"What to ask the provider for beside openid, such as groups."`
	SignInLifetime   time.Duration `yaml:"sign_in_lifetime" doc:"How long a sign-in lasts; 1h by default."`
}

// Validate checks the section.
func (c *consoleSection) Validate() error {
	switch {
	case c.SignInLifetime < time.Minute || c.SignInLifetime > 24*time.Hour:
		return setting.Errorf("sign_in_lifetime", "%v is out of range; write 1m to 24h", c.SignInLifetime)
	case c.Provider == "" && (c.ClientID != "" || c.ClientSecretFile != "" || c.Scopes != nil):
		return setting.Errorf("provider", "is missing; name the admin provider that the client is registered at")
	}
	return checkScopes(c.Scopes)
}

// ConsoleProvider returns the provider that people sign in to the console with, or nil if there is none. Its
// Audience is the console's client id, which is the aud of an ID token.
func (c *Config) ConsoleProvider() (*tokens.ProviderConfig, error) {
	if c.Console.Provider == "" {
		return nil, nil
	}
	admins := c.providerNamed(c.Console.Provider, tokens.Admin)
	if admins == nil {
		return nil, setting.Errorf("console.provider", "%q is not an admin provider; name an entry of providers that has for: admin", c.Console.Provider)
	}
	provider := withAudience(*admins, cmp.Or(c.Console.ClientID, admins.Audience))
	if setting.CheckURL("", provider.Issuer, provider.AllowPlainHTTP) != nil {
		return nil, setting.Errorf("console.provider", "the issuer of %s is not an https URL, so nobody can sign in there", provider.Name)
	}
	for _, other := range c.Providers {
		if other.For != tokens.Admin && other.Issuer == provider.Issuer && other.Audience == provider.Audience {
			return nil, setting.Errorf("console.client_id", "is the audience of the %s provider %s; register a client for the console alone", other.For, other.Name)
		}
	}
	return provider, nil
}
