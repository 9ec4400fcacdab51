// Package config reads and checks the issuer's configuration file and its policy. It is strict: an unknown key stops
// the load, and every error comes with its file, its line and a fix. Loading reads no secret and uses no network.
package config

import (
	"net/netip"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/tokens"
)

// Config is a checked configuration, with its defaults filled in.
type Config struct {
	URL            string           `yaml:"url" doc:"The address that clients use, without a path. Tokens and DPoP proofs name it."`
	Listen         string           `yaml:"listen" doc:"The host and port to listen on; 127.0.0.1:8400 by default."`
	TLS            tlsSection       `yaml:"tls" doc:"The server's certificate."`
	AllowPlainHTTP bool             `yaml:"allow_plain_http" doc:"Serve plain HTTP off loopback, as behind a proxy that ends TLS."`
	TrustedProxies []netip.Prefix   `yaml:"trusted_proxies" doc:"The networks of proxies whose X-Forwarded-For is believed."`
	DataDir        setting.File     `yaml:"data_dir" doc:"The folder of the keys and the SQLite store; ./data by default."`
	Store          string           `yaml:"store" doc:"A postgres:// URL, to use PostgreSQL instead of SQLite."`
	PolicyFile     setting.File     `yaml:"policy" doc:"The Cedar policy; ./policy.cedar by default."`
	LogLevel       string           `yaml:"log_level" doc:"debug, info (the default), warn or error."`
	Sessions       sessionsSection  `yaml:"sessions" doc:"How long sessions last."`
	Limits         Limits           `yaml:"limits" doc:"What one agent, and all of them, may use."`
	Audit          auditSection     `yaml:"audit" doc:"How the audit log is signed, streamed and pruned."`
	Telemetry      telemetrySection `yaml:"telemetry" doc:"Metrics and traces."`
	Admins         []string         `yaml:"admins" doc:"The people, and groups written group:provider:name, from admin providers that may read and revoke; all by default. It must be set beside approvers."`
	Approvals      approvalsSection `yaml:"approvals" doc:"Who may approve what, and how they hear of it."`
	Login          *loginSection    `yaml:"login" doc:"Where people sign in as themselves."`
	Console        consoleSection   `yaml:"console" doc:"The admin console."`
	AAuth          aauthSection     `yaml:"aauth" doc:"The AAuth servers whose agents may open sessions."`

	Providers []tokens.ProviderConfig `yaml:"providers" doc:"Who vouches for principals, agents and admins."`

	// Backends and Actions are in the order of the file, and each grant is compiled.
	Backends []Backend         `yaml:"-"`
	Actions  []backends.Action `yaml:"-"`
	// Catalogue points into Actions.
	Catalogue binding.Catalogue `yaml:"-"`
	Policy    *policy.Policy    `yaml:"-"`
	// Path is the config file's absolute path.
	Path string `yaml:"-"`
}

// Backend is one configured backend.
type Backend struct {
	Name   string
	Type   string
	Driver backends.Driver
}

// tlsSection names the server's certificate. Both files are read again when they change.
type tlsSection struct {
	CertFile setting.File `yaml:"cert_file" doc:"The certificate chain, in PEM."`
	KeyFile  setting.File `yaml:"key_file" doc:"Its private key, in PEM."`
}

// sessionsSection bounds the life of a session.
type sessionsSection struct {
	IdleTimeout time.Duration `yaml:"idle_timeout" doc:"End a session that has had no request and no active lease for this long; 30m by default."`
	MaxLifetime time.Duration `yaml:"max_lifetime" doc:"End every session after this long; 12h by default."`
	MaxDepth    int           `yaml:"max_depth" doc:"How deep sub-agents may nest, from 0 to 4; 3 by default."`
}

// Limits bounds the load on the issuer. Every field is 1 or more.
type Limits struct {
	SessionsPerAgent     int `yaml:"sessions_per_agent" doc:"Live sessions of one agent; 10000 by default."`
	LeasesPerAgent       int `yaml:"leases_per_agent" doc:"Pending and active leases of one agent; 100000 by default."`
	RequestsPerSecond    int `yaml:"requests_per_second" doc:"Requests of one agent to one replica, with bursts of the same size; 10000 by default."`
	StoredBytesPerSecond int `yaml:"stored_bytes_per_second" doc:"What one agent's granted requests to one replica may put into the store, with bursts of 8 s; 8388608 by default."`
	ConcurrentRequests   int `yaml:"concurrent_requests" doc:"Requests in progress on one replica, ends and revocations aside; 1024 by default."`
	BackendCalls         int `yaml:"backend_calls" doc:"Mints in progress at one backend from one replica, and as many revocations; 32 by default."`
}
