package api

import "strings"

// Login is the reply of GET /v1/login, which anyone may read.
type Login struct {
	// URL is the issuer's own.
	URL       string       `json:"url"`
	Principal LoginClient  `json:"principal"`
	Admin     *LoginClient `json:"admin,omitempty"`
}

// LoginClient says how `issuer login` signs in for one role.
type LoginClient struct {
	// Provider is the provider's OpenID Connect issuer. Its endpoints come from its own discovery document.
	Provider string `json:"provider"`
	ClientID string `json:"client_id"`
	// PublishedSecret is for a provider that gives even a public client a secret.
	PublishedSecret string   `json:"published_secret,omitempty"`
	Scopes          []string `json:"scopes,omitempty"`
	// Resource, if set, is the audience of the access token that proves the person. Otherwise the ID token does.
	Resource     string   `json:"resource,omitempty"`
	RedirectURIs []string `json:"redirect_uris"`
	Prompt       string   `json:"prompt"`
}

// IsAudienceOf reports whether an audience is an issuer's URL, or lies under it. A token for it is of no use elsewhere.
func IsAudienceOf(url, audience string) bool { return strings.HasPrefix(audience+"/", url+"/") }

// Caller is the reply of GET /v1/admin/me.
type Caller struct {
	Name string `json:"name"`
}

// Harness is the reply of GET /v1/login/harness: what a run would otherwise read from a config file. It has no place
// for a command or a path.
type Harness struct {
	// Principal is the caller.
	Principal   string   `json:"principal"`
	IdleTimeout Duration `json:"idle_timeout"`
	// ToolMap is a tool map in YAML, with no agents' profiles.
	ToolMap string                   `json:"tool_map,omitempty"`
	Actions map[string]HarnessAction `json:"actions"`
}

// HarnessAction is what a run must know of an action before any lease.
type HarnessAction struct {
	Backend string   `json:"backend"`
	Args    []string `json:"args,omitempty"`
	// ServerTool says that it stands for a tool of an MCP server behind the issuer.
	ServerTool bool `json:"server_tool,omitzero"`
	// GitOrigin and GitForge are its backend's traits.
	GitOrigin string `json:"git_origin,omitempty"`
	GitForge  string `json:"git_forge,omitempty"`
}
