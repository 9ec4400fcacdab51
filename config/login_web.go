package config

import (
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// loginWebSection is the client with which people sign in to their own page, where one client cannot be both a native
// and a web client.
type loginWebSection struct {
	ClientID         string       `yaml:"client_id" doc:"The id of a web client at the login provider."`
	ClientSecretFile setting.File `yaml:"client_secret_file" doc:"That client's secret, read at every sign-in; a public client has none."`

	Match []claim.Match `yaml:"match" doc:"Conditions on that client's ID tokens, in place of the provider's own."`
}

// Validate checks the section.
func (w *loginWebSection) Validate() error {
	if w.ClientID == "" {
		return setting.Errorf("client_id", "is missing; register a web client at the login provider, and write its id")
	}
	return nil
}

// WebClient returns how people sign in to the console as principals: the login provider, with the client's id as its
// Audience, and the file with the client's secret, if it has one. The provider is nil if l is.
func (l *loginSection) WebClient() (provider *tokens.ProviderConfig, secretFile setting.File) {
	if l == nil {
		return nil, ""
	}
	client := loginWebSection{ClientID: l.ClientID}
	if l.Web != nil {
		client = *l.Web
	}
	provider = withAudience(*l.clients[tokens.Principal].provider, client.ClientID)
	provider.Claims = nil // Only sessions use claims.
	if client.Match != nil {
		provider.Match = client.Match
	}
	return provider, client.ClientSecretFile
}
