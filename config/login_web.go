package config

import (
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// loginWebSection is the client with which people sign in to their own page, where one client cannot be both a native
// and a web client.
type loginWebSection struct {
	ClientID         string       `yaml:"client_id" doc:"The id of a web client at the login provider."`
	ClientSecretFile setting.File `yaml:"client_secret_file" doc:"That client's secret, read at every sign-in; a public client has none."`

	Match []tokens.ClaimMatch `yaml:"match" doc:"Conditions on that client's ID tokens, in place of the provider's own."`
}

// Validate checks the section.
func (w *loginWebSection) Validate() error {
	if w.ClientID == "" {
		return setting.Errorf("client_id", "is missing; register a web client at the login provider, and write its id")
	}
	return nil
}

// WebLogin returns how people sign in to the console as principals: the providers that read their ID token, and the file
// with the client's secret, if it has one. There are no providers without a login section.
//
// The last provider is the login provider, and each has the client's id as its Audience. Those before it are the ones
// that the API tries first with the same tokens, and that would give the person's agents another principal.
func (c *Config) WebLogin() (providers []tokens.ProviderConfig, secretFile setting.File) {
	login := c.LoginProvider()
	if login == nil {
		return nil, ""
	}
	client := loginWebSection{ClientID: c.Login.ClientID}
	if c.Login.Web != nil {
		client = *c.Login.Web
	}
	for _, p := range c.Providers {
		if p.For == tokens.Principal && p.Issuer == login.Issuer && p.Audience == login.Audience && p.AudienceClaim == login.AudienceClaim {
			p.Audience, p.AudienceClaim, p.Claims = client.ClientID, "aud", nil // Only sessions use claims.
			providers = append(providers, p)
		}
		if p.Name == login.Name {
			break
		}
	}
	if client.Match != nil {
		providers[len(providers)-1].Match = client.Match
	}
	return providers, client.ClientSecretFile
}
