package gateway

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/github"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/gateway/git"
	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	defaultBodyBytes = 1 << 20
	largestBody      = 64 << 20
	defaultRequests  = 256
)

// Config is a backend of type gateway. It is a backends.Driver.
type Config struct {
	Upstream       string       `yaml:"upstream" doc:"The API's base URL. With github, it is that section's api_url."`
	CAFile         setting.File `yaml:"ca_file" doc:"Certificates to trust for the upstream and token_url in place of the system's."`
	AllowPlainHTTP bool         `yaml:"allow_plain_http" doc:"Allow an http upstream or token_url that is not on loopback."`

	SecretFile setting.File    `yaml:"secret_file" doc:"Take the upstream's secret from this file, which may change at any time."`
	Vault      *VaultKV        `yaml:"vault" doc:"Take the upstream's secret from Vault's KV engine."`
	OAuth      *OAuth          `yaml:"oauth" doc:"Get the upstream's secret with OAuth client credentials."`
	GitHub     *github.Config  `yaml:"github" doc:"Mint a GitHub token for each lease, with the settings of a github backend."`
	Account    *account.Config `yaml:"account" doc:"Act with each principal's own OAuth grant or API key."`

	SecretHeader string   `yaml:"secret_header" doc:"The header that carries the secret upstream; Authorization by default."`
	SecretScheme string   `yaml:"secret_scheme" doc:"The word before the secret, or (none); by default Bearer in Authorization, and none in another header."`
	SecretQuery  string   `yaml:"secret_query" doc:"The query parameter that carries the secret upstream, in place of a header."`
	CheckPath    string   `yaml:"check_path" doc:"The path of a GET that needs the secret and changes nothing, for issuer check."`
	ReplyHeaders []string `yaml:"reply_headers" doc:"Further headers of the upstream's replies that the agent may see."`

	Git        git.Config        `yaml:"git" doc:"Settings for grants of git."`
	Kubernetes kubernetes.Config `yaml:"kubernetes" doc:"Settings for grants of kubernetes."`
	MCP        *mcpclient.Config `yaml:"mcp" doc:"Makes the upstream an MCP server, whose tools the issuer offers as its own."`

	MaxBodyBytes       int64 `yaml:"max_body_bytes" doc:"The largest body of a request; 1 MiB by default, and 64 MiB at most."`
	ConcurrentRequests int   `yaml:"concurrent_requests" doc:"Requests in flight on one replica, of which one agent may have half; 256 by default."`
}

// Validate checks the section and fills in its defaults.
func (c *Config) Validate() error {
	if err := cmp.Or(c.checkMCP(), c.checkSource()); err != nil {
		return err
	}
	if c.Upstream == "" {
		return setting.Errorf("upstream", "is missing; write the API's base URL")
	}
	if err := setting.CheckURL("upstream", c.Upstream, c.AllowPlainHTTP); err != nil && !c.MCP.IsCommand() {
		return err
	}
	if strings.ContainsAny(c.Upstream, "?#") {
		return setting.Errorf("upstream", "must not hold a query or a fragment")
	}
	c.Upstream = strings.TrimRight(c.Upstream, "/")
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, defaultBodyBytes)
	c.ConcurrentRequests = cmp.Or(c.ConcurrentRequests, defaultRequests)
	switch {
	case c.MaxBodyBytes < 0 || c.MaxBodyBytes > largestBody:
		return setting.Errorf("max_body_bytes", "%d is out of range; write 1 to %d", c.MaxBodyBytes, largestBody)
	case c.ConcurrentRequests < 0:
		return setting.Errorf("concurrent_requests", "%d is too small; write 1 or more", c.ConcurrentRequests)
	case c.CheckPath != "" && !protocol.IsRequestPath(c.CheckPath):
		return setting.Errorf("check_path", "must be a percent-encoded path below upstream, such as /user")
	case c.CheckPath != "" && c.GitHub != nil:
		return setting.Errorf("check_path", "is not needed with github, whose app is checked; remove it")
	case c.CheckPath != "" && c.Account != nil:
		return setting.Errorf("check_path", "is of no use with account, since issuer check has nobody's; remove it")
	case c.MCP != nil:
		return c.checkSecretPlace() // It has no grants of git, and relays no headers.
	case c.Git.URL != "" && c.GitHub != nil:
		return setting.Errorf("git.url", "is not needed with github, whose tokens go nowhere else; remove it")
	}
	return cmp.Or(setting.CheckURL("git.url", c.gitURL(), c.AllowPlainHTTP), c.checkSecretPlace(), c.checkReplyHeaders())
}

func (c *Config) checkSource() error {
	if c.Account != nil {
		if err := c.Account.CheckURLs(c.AllowPlainHTTP); err != nil {
			return err
		}
	}
	sources := 0
	// An MCP server may have a shared secret beside its accounts, with which its tools are listed for review.
	for _, given := range []bool{c.SecretFile != "", c.Vault != nil, c.OAuth != nil, c.GitHub != nil, c.Account != nil && c.MCP == nil} {
		if given {
			sources++
		}
	}
	switch {
	case sources > 1 || sources == 0 && c.MCP == nil:
		return setting.Errorf("secret_file",
			"give exactly one of secret_file, vault, oauth, github and account, for the upstream's secret")
	case c.OAuth != nil:
		return setting.CheckURL("oauth.token_url", c.OAuth.TokenURL, c.AllowPlainHTTP)
	case c.GitHub == nil:
		return nil
	case c.Upstream != "" && strings.TrimRight(c.Upstream, "/") != c.GitHub.APIURL:
		return setting.Errorf("upstream", "is not github.api_url, and GitHub's tokens go nowhere else; remove it")
	}
	c.Upstream, c.AllowPlainHTTP = c.GitHub.APIURL, c.GitHub.AllowPlainHTTP
	c.CAFile = cmp.Or(c.CAFile, c.GitHub.CAFile)
	return nil
}

func (c *Config) checkSecretPlace() error {
	switch {
	case c.SecretQuery == "":
	case c.SecretHeader != "" || c.SecretScheme != "" || c.GitHub != nil:
		return setting.Errorf("secret_query",
			"takes the place of secret_header and secret_scheme, and does not suit github; remove one or the other")
	case url.QueryEscape(c.SecretQuery) != c.SecretQuery:
		return setting.Errorf("secret_query", "%.80q cannot carry a secret; write a name such as api_key", c.SecretQuery)
	default:
		return nil
	}
	c.SecretHeader = cmp.Or(http.CanonicalHeaderKey(c.SecretHeader), "Authorization")
	if !protocol.IsHeaderName(c.SecretHeader) || c.SecretHeader != "Authorization" && protocol.IsReserved(c.SecretHeader) {
		return setting.Errorf("secret_header", "%.80q cannot carry a secret; write a name such as X-Api-Key", c.SecretHeader)
	}
	if c.scheme() != "" && !protocol.IsHeaderName(c.scheme()) {
		return setting.Errorf("secret_scheme", "must be one word, such as Bearer or Basic, or (none) to send the bare secret")
	}
	return nil
}

// scheme returns the word before the secret in its header, which may be none.
func (c *Config) scheme() string {
	switch {
	case c.SecretScheme == "(none)": // Its brackets keep it apart from every real scheme.
		return ""
	case c.SecretScheme == "" && c.SecretHeader == "Authorization":
		return "Bearer"
	}
	return c.SecretScheme
}

func (c *Config) checkReplyHeaders() error {
	for i, name := range c.ReplyHeaders {
		c.ReplyHeaders[i] = http.CanonicalHeaderKey(name)
		if !protocol.IsHeaderName(name) || protocol.IsReserved(c.ReplyHeaders[i]) {
			return setting.Errorf("reply_headers", "%.80q is not a header that the gateway can pass on; remove it", name)
		}
	}
	return nil
}

// gitURL returns the address below which the upstream has its repositories.
func (c *Config) gitURL() string {
	if c.GitHub != nil {
		return c.GitHub.Traits().GitOrigin
	}
	return cmp.Or(c.Git.URL, c.Upstream)
}

// NewGrant implements backends.Driver.
func (c *Config) NewGrant() backends.Grant { return &Grant{config: c} }

// API tells `issuer import` the upstream's base URL, and whether each grant needs a github section.
func (c *Config) API() (upstream string, mintsAtGitHub bool) { return c.Upstream, c.GitHub != nil }
