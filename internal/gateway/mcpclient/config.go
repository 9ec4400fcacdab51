// Package mcpclient is the gateway's protocol for the MCP servers that stand behind the issuer's own. It keeps the
// connections to one server, over HTTP or stdio and in any version of the protocol, and calls its tools.
//
// It guarantees that:
//   - a connection serves one principal, and one call at a time;
//   - a pinned tool is called only on a connection that has lately listed it as it was reviewed;
//   - every message from the server is bounded and redacted before anything reads it;
//   - a call that is cut or given up ends its connection, and on stdio the server's processes.
package mcpclient

import (
	"cmp"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	defaultResultBytes = 4 << 20
	largestResult      = 15 << 20 // The SDK reads 16 MiB.
)

var variableName = lazy.Regexp(`^[A-Za-z_][A-Za-z0-9_]*$`)

// Config is the mcp section of a gateway.
type Config struct {
	Pins setting.File `yaml:"pins" doc:"The file of the tools' reviewed definitions, which issuer review writes."`

	Path          string                  `yaml:"path" doc:"The endpoint's percent-encoded path below upstream, with any query."`
	Headers       map[string]string       `yaml:"headers" doc:"Headers to send with each request."`
	SecretHeaders map[string]setting.File `yaml:"secret_headers" doc:"Further headers, each with the file that holds its value."`

	Command        []string                `yaml:"command" doc:"The program and arguments of a server on stdio, in place of upstream."`
	Env            map[string]string       `yaml:"env" doc:"Variables for the command."`
	SecretEnv      map[string]setting.File `yaml:"secret_env" doc:"Variables for the command, each with the file that holds its value."`
	SecretVariable string                  `yaml:"secret_variable" doc:"The variable in which the command gets the secret of secret_file, vault, oauth or account."`
	Read           []string                `yaml:"read" doc:"Absolute paths that the command may read, beside its installation."`
	Write          []string                `yaml:"write" doc:"Absolute paths that the command may also change, beside its home."`
	AcceptGaps     []string                `yaml:"accept_gaps" doc:"The parts of confinement that the command may go without: files, links, truncate or sockets."`

	Connections    int           `yaml:"connections" doc:"Sessions or processes on one replica; 256 over HTTP and 16 over stdio by default."`
	PerPrincipal   int           `yaml:"connections_per_principal" doc:"Those of one principal, and so its calls at a time; 32 over HTTP and 4 over stdio by default."`
	IdleTimeout    time.Duration `yaml:"idle_timeout" doc:"How long a connection with no call is kept; 10m by default."`
	Recheck        time.Duration `yaml:"recheck" doc:"The longest that a change of a tool goes unseen if the server gives no notice; 30s by default."`
	MaxResultBytes int           `yaml:"max_result_bytes" doc:"The largest message from the server; 4 MiB by default, and 15 MiB at most."`
}

// IsCommand reports whether the server speaks on stdio. c may be nil.
func (c *Config) IsCommand() bool { return c != nil && c.Command != nil }

// WithDefaults returns a copy in which every limit is set. c may be nil.
func (c *Config) WithDefaults() Config {
	all := *cmp.Or(c, &Config{})
	if all.IsCommand() {
		all.Connections, all.PerPrincipal = cmp.Or(all.Connections, 16), cmp.Or(all.PerPrincipal, 4)
	}
	all.Connections, all.PerPrincipal = cmp.Or(all.Connections, 256), cmp.Or(all.PerPrincipal, 32)
	all.IdleTimeout, all.Recheck = cmp.Or(all.IdleTimeout, 10*time.Minute), cmp.Or(all.Recheck, 30*time.Second)
	all.MaxResultBytes = cmp.Or(all.MaxResultBytes, defaultResultBytes)
	return all
}

// Validate checks the section.
func (c *Config) Validate() error {
	for key, n := range map[string]int64{
		"connections": int64(c.Connections), "connections_per_principal": int64(c.PerPrincipal),
		"idle_timeout": int64(c.IdleTimeout), "recheck": int64(c.Recheck),
	} {
		if n < 0 {
			return setting.Errorf(key, "is negative; remove it for the default")
		}
	}
	switch {
	case c.Pins == "":
		return setting.Errorf("pins", "is missing; name a file for the tools' definitions, and fill it with: issuer review")
	case c.MaxResultBytes < 0 || c.MaxResultBytes > largestResult:
		return setting.Errorf("max_result_bytes", "%d is out of range; write 1 to %d", c.MaxResultBytes, largestResult)
	case c.IsCommand():
		return c.checkCommand()
	}
	return c.checkHTTP()
}

func (c *Config) checkHTTP() error {
	if len(c.Env)+len(c.SecretEnv)+len(c.SecretVariable)+len(c.Read)+len(c.Write)+len(c.AcceptGaps) > 0 {
		return setting.Errorf("command",
			"is missing, and env, secret_env, secret_variable, read, write and accept_gaps are only for a command")
	}
	if c.Path != "" && !protocol.IsRequestPath(c.Path) {
		return setting.Errorf("path", "must be a percent-encoded path below upstream, such as /mcp")
	}
	for _, name := range slices.AppendSeq(slices.Sorted(maps.Keys(c.Headers)), maps.Keys(c.SecretHeaders)) {
		canonical := http.CanonicalHeaderKey(name)
		isProtocolHeader := slices.Contains([]string{"Accept", "Content-Type", "Last-Event-Id"}, canonical) ||
			strings.HasPrefix(canonical, "Mcp-")
		if !protocol.IsHeaderName(name) || protocol.IsReserved(canonical) || isProtocolHeader ||
			!httpguts.ValidHeaderFieldValue(c.Headers[name]) {
			return setting.Errorf("headers", "%.80q cannot be set so; Authorization takes secret_file, and a value is one line", name)
		}
	}
	return nil
}

func (c *Config) checkCommand() error {
	switch {
	case c.Path != "" || len(c.Headers)+len(c.SecretHeaders) > 0:
		return setting.Errorf("command", "takes the place of path, headers and secret_headers; remove one or the other")
	case len(c.Command) == 0 || c.Command[0] == "":
		return setting.Errorf("command", "is empty; write the program and its arguments as a list")
	case !filepath.IsAbs(c.Command[0]) && strings.ContainsAny(c.Command[0], "/ "):
		return setting.Errorf("command",
			"must start with a program's name or its full path, and have each argument as an item of its own")
	case confine.StartsContainer(c.Command[0]):
		return setting.Errorf("command", "a container is beyond the issuer's confinement, and outlives a killed %s; "+
			"run the server's own package, or run the container yourself and name its HTTP address as upstream", filepath.Base(c.Command[0]))
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(c.Env)), maps.Keys(c.SecretEnv))
	if c.SecretVariable != "" {
		names = append(names, c.SecretVariable)
	}
	slices.Sort(names)
	for i, name := range names {
		if !variableName().MatchString(name) || i > 0 && names[i-1] == name {
			return setting.Errorf("env", "%.80q is not a variable's name, or is given twice", name)
		}
	}
	for key, paths := range map[string][]string{"read": c.Read, "write": c.Write} {
		if i := slices.IndexFunc(paths, func(path string) bool { return !filepath.IsAbs(path) }); i >= 0 {
			return setting.Errorf(key, "%.200q is relative, and ~ is not expanded; write the full path", paths[i])
		}
	}
	for _, name := range c.AcceptGaps {
		if !slices.Contains(confine.GapNames, name) {
			return setting.Errorf("accept_gaps", "there is no gap %.80q; %s", name, setting.Suggest(name, confine.GapNames))
		}
	}
	return nil
}
