// Package git is the gateway's protocol for git over HTTP. A lease fetches from its repository, and pushes only what
// its grant allows. A forced push looks like any other on the wire, so the gateway reads the pack, and proves from
// objects that it has hashed itself that a ref moves forward and that no protected path changes. What it cannot prove
// it refuses. It runs no git program, and keeps no copy of a repository.
package git

import (
	"cmp"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/throttle"
)

const (
	defaultUser          = "x-access-token"
	defaultPackBytes     = 1 << 30
	defaultInflatedBytes = 4 << 30
	// A push holds disk and memory while it is checked, so only so many are at a time.
	pushesPerAgent = 2
	pushesInAll    = 8
)

// Config is the git section of a gateway.
type Config struct {
	URL              string `yaml:"url" doc:"The address below which the forge has its repositories; upstream by default."`
	User             string `yaml:"user" doc:"The user whose password the secret is; x-access-token by default."`
	MaxPackBytes     int64  `yaml:"max_pack_bytes" doc:"The largest pack of a push; 1 GiB by default."`
	MaxInflatedBytes int64  `yaml:"max_inflated_bytes" doc:"The most that a push's objects may take uncompressed; 4 GiB by default."`
}

// Validate checks the section and fills in its defaults.
func (c *Config) Validate() error {
	c.URL, c.User = strings.TrimRight(c.URL, "/"), cmp.Or(c.User, defaultUser)
	c.MaxPackBytes, c.MaxInflatedBytes = cmp.Or(c.MaxPackBytes, defaultPackBytes), cmp.Or(c.MaxInflatedBytes, defaultInflatedBytes)
	switch {
	case strings.ContainsAny(c.URL, "?#"):
		return setting.Errorf("url", "must not hold a query or a fragment")
	case strings.Contains(c.User, ":"):
		return setting.Errorf("user", "must not hold a colon; the password is the gateway's secret")
	case c.MaxPackBytes < 0:
		return setting.Errorf("max_pack_bytes", "%d is too small; write 1 or more", c.MaxPackBytes)
	case c.MaxInflatedBytes < 0:
		return setting.Errorf("max_inflated_bytes", "%d is too small; write 1 or more", c.MaxInflatedBytes)
	}
	return nil
}

// Server is what the git leases of one gateway share.
type Server struct {
	config Config
	pushes *throttle.Budget
}

// NewServer returns the server for a forge whose repositories are below url.
func NewServer(config Config, url string) *Server {
	config.URL = url
	return &Server{config: config, pushes: throttle.NewBudget(pushesPerAgent, pushesInAll)}
}

// For returns what serves the requests of one lease.
func (s *Server) For(scope *Scope) protocol.Scope { return &lease{s, scope} }

// lease is a protocol.Scope.
type lease struct {
	*Server
	*Scope
}
