package account

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Config is the account section of a gateway.
type Config struct {
	APIKey bool `yaml:"api_key" doc:"Each person pastes an API key, in place of OAuth."`

	Preset           string            `yaml:"preset" doc:"The addresses and quirks of google, microsoft, slack, atlassian, linear or github."`
	AuthorizeURL     string            `yaml:"authorize_url" doc:"The provider's authorization endpoint."`
	TokenURL         string            `yaml:"token_url" doc:"The provider's token endpoint."`
	RevokeURL        string            `yaml:"revoke_url" doc:"The provider's revocation endpoint, if it has one."`
	ClientID         string            `yaml:"client_id" doc:"The id of the OAuth client that you registered at the provider."`
	ClientSecretFile setting.File      `yaml:"client_secret_file" doc:"The file that holds the client's secret, read for each request."`
	ClientAuth       string            `yaml:"client_auth" doc:"How that secret is sent: basic, the default without a preset, or body."`
	Scopes           []string          `yaml:"scopes" doc:"The scopes to ask each person for."`
	Params           map[string]string `yaml:"params" doc:"Further parameters of the authorization request, such as prompt."`
}

// ownParams are the parameters of an authorization request that its safety rests on.
var ownParams = []string{
	"client_id", "code_challenge", "code_challenge_method", "redirect_uri", "response_mode", "response_type", "scope", "state",
}

// Validate checks the section, and fills in what its preset gives.
func (c *Config) Validate() error {
	if c.APIKey {
		oauthText := cmp.Or(c.Preset, c.AuthorizeURL, c.TokenURL, c.RevokeURL, c.ClientID, string(c.ClientSecretFile), c.ClientAuth)
		if oauthText != "" || len(c.Scopes) > 0 || len(c.Params) > 0 {
			return setting.Errorf("api_key", "takes the place of OAuth; remove it, or the section's other keys")
		}
		return nil
	}
	preset, known := presets[c.Preset]
	if !known {
		return setting.Errorf("preset", "%.80q is not known; write one of %s, or give authorize_url and token_url",
			c.Preset, strings.Join(slices.Sorted(maps.Keys(presets))[1:], ", "))
	}
	// Tokens from a server of one's own must not go to the vendor's for their revocation.
	if c.TokenURL == "" {
		c.RevokeURL = cmp.Or(c.RevokeURL, preset.revokeURL)
	}
	c.RevokeURL = strings.ReplaceAll(c.RevokeURL, "{client_id}", url.PathEscape(c.ClientID))
	c.AuthorizeURL, c.TokenURL = cmp.Or(c.AuthorizeURL, preset.authorizeURL), cmp.Or(c.TokenURL, preset.tokenURL)
	c.ClientAuth = cmp.Or(c.ClientAuth, preset.clientAuth, "body")
	switch {
	case c.AuthorizeURL == "":
		return setting.Errorf("authorize_url",
			"is missing; write the provider's authorization endpoint, name a preset, or write api_key: true")
	case c.TokenURL == "":
		return setting.Errorf("token_url", "is missing; write the provider's token endpoint")
	case c.ClientID == "":
		return setting.Errorf("client_id", "is missing; register an OAuth client at the provider, and write its id")
	case c.Preset != "" && c.ClientSecretFile == "":
		return setting.Errorf("client_secret_file", "is missing; name the file that holds the client's secret")
	case c.ClientAuth != "basic" && c.ClientAuth != "body":
		return setting.Errorf("client_auth", "%.80q is not known; write basic or body", c.ClientAuth)
	case preset.needsScopes && len(c.Scopes) == 0:
		return setting.Errorf("scopes", "is missing; %s grants nothing without them, so list those that the actions need", c.Preset)
	case slices.ContainsFunc(c.Scopes, func(s string) bool { return s == "" || strings.ContainsAny(s, " ,\t\n") }):
		// Not even a comma, with which some presets join them.
		return setting.Errorf("scopes", "must be a list of single words, such as [read, comments:create]")
	}
	for _, name := range ownParams {
		if _, given := c.Params[name]; given {
			return setting.Errorf("params."+name, "is set by the issuer; remove it")
		}
	}
	return nil
}

// CheckURLs checks the endpoints of a section that Validate has passed.
func (c *Config) CheckURLs(allowPlainHTTP bool) error {
	check := func(key, address string) error {
		if address == "" {
			return nil
		}
		return setting.CheckURL("account."+key, address, allowPlainHTTP)
	}
	return cmp.Or(check("authorize_url", c.AuthorizeURL), check("token_url", c.TokenURL), check("revoke_url", c.RevokeURL))
}
