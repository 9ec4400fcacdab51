package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// loginMCPSection lets MCP clients use /mcp with an access token of the login provider.
type loginMCPSection struct {
	Audience       string         `yaml:"audience" doc:"What the aud of an MCP client's token must hold; the issuer's url and /mcp by default."`
	OAuthScopes    []string       `yaml:"oauth_scopes" doc:"What MCP clients are told to ask the provider for."`
	Match          []claim.Match  `yaml:"match" doc:"Conditions that such a token must all meet, in place of the provider's match."`
	Agent          string         `yaml:"agent" doc:"The name of a person's MCP clients, as an agent; mcp-client by default."`
	Scope          []scopeEntry   `yaml:"scope" doc:"The most that a person's MCP clients may ask; by default, all that the policy allows."`
	PauseAfterStop *time.Duration `yaml:"pause_after_stop" doc:"How long they are refused once someone has ended their session; sessions.idle_timeout by default."`

	provider *tokens.ProviderConfig
}

// scopeEntry is a binding.Limit as the config file has it.
type scopeEntry struct {
	Type     string       `yaml:"type" doc:"An action."`
	Args     binding.Args `yaml:"args" doc:"The value, or the list of values, that an argument may have; any by default."`
	MaxCalls *int         `yaml:"max_calls" doc:"How many calls a session may make; any number by default."`
	Ask      bool         `yaml:"ask" doc:"Allow a call only after the person's yes."`
}

// Validate checks the section by itself, and fills in the agent's name.
func (m *loginMCPSection) Validate() error {
	m.Agent = cmp.Or(m.Agent, "mcp-client")
	if err := binding.CheckName(m.Agent); err != nil {
		return setting.Errorf("agent", "%v", err)
	}
	if pause := m.PauseAfterStop; pause != nil && (*pause < time.Second || *pause > 24*time.Hour) {
		return setting.Errorf("pause_after_stop", "%v is out of range; write 1s to 24h", *pause)
	}
	// These are the characters of RFC 6749, which need no escaping in a challenge.
	unfit := func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }
	if slices.ContainsFunc(m.OAuthScopes, func(s string) bool { return s == "" || strings.ContainsFunc(s, unfit) }) {
		return setting.Errorf("oauth_scopes", "must be a list of single words in ASCII, without quotation marks, such as [mcp, offline_access]")
	}
	return nil
}

// Limits returns the scope of the sessions that the issuer opens for MCP clients.
func (m *loginMCPSection) Limits() binding.Limits {
	if m.Scope == nil {
		return nil
	}
	limits := binding.Limits{}
	for _, entry := range m.Scope {
		limits = append(limits, binding.Limit(entry))
	}
	return limits
}

// MCPProvider returns the login provider as it vouches for the people behind MCP clients, or nil if /mcp takes only
// turn tokens, as when l is nil.
func (l *loginSection) MCPProvider() *tokens.ProviderConfig {
	if l == nil || l.MCP == nil {
		return nil
	}
	return l.MCP.provider
}

// newMCPProvider returns a provider that accepts no token that another role, or the console, would.
func (c *Config) newMCPProvider() *tokens.ProviderConfig {
	login := c.Login.clients[tokens.Principal].provider
	provider := withAudience(*login, c.Login.MCP.Audience)
	provider.ForeignAudiences = []string{c.Login.ClientID}
	if c.Login.Admin != nil {
		provider.ForeignAudiences = append(provider.ForeignAudiences, c.Login.Admin.ClientID)
	}
	if c.Login.MCP.Match != nil {
		provider.Match = c.Login.MCP.Match
	}
	for _, other := range c.Providers {
		if other.Issuer != login.Issuer {
			continue
		}
		provider.ForeignAudiences = append(provider.ForeignAudiences, other.Audience)
		if other.Name == c.Console.Provider && c.Console.ClientID != "" {
			provider.ForeignAudiences = append(provider.ForeignAudiences, c.Console.ClientID)
		}
	}
	return provider
}

// loadLoginMCP checks login.mcp against the rest of a config that has no other problem, and fills in the defaults
// that come from there. It also has the providers refuse any token that is meant for /mcp.
func (c *Config) loadLoginMCP() error {
	if c.Login == nil || c.Login.MCP == nil {
		return nil
	}
	m := c.Login.MCP
	m.Audience = cmp.Or(m.Audience, c.URL+"/mcp")
	m.PauseAfterStop = cmp.Or(m.PauseAfterStop, new(c.Sessions.IdleTimeout))
	m.provider = c.newMCPProvider()
	if slices.Contains(m.provider.ForeignAudiences, m.Audience) {
		return setting.Errorf("login.mcp.audience", "%q is also the audience of a provider, or the client id of the login or the console; give /mcp one of its own", m.Audience)
	}
	if problem, isUnfit := errors.AsType[*setting.Error](m.provider.Validate()); isUnfit {
		return setting.Errorf("login.mcp."+problem.Key, "%s", problem.Message)
	}
	if _, err := m.Limits().Canonical(c.Catalogue); err != nil {
		return setting.Errorf("login.mcp.scope", "%v", err)
	}
	if c.Console.Disabled && slices.ContainsFunc(m.Scope, func(entry scopeEntry) bool { return entry.Ask }) {
		return setting.Errorf("login.mcp.scope", "has ask, which people answer in the console; remove it, or console.disabled")
	}
	for n, p := range c.Providers {
		if p.Issuer == m.provider.Issuer {
			c.Providers[n].ForeignAudiences = []string{m.Audience}
		}
	}
	return nil
}
