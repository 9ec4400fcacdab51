package gateway

import (
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/gateway/stdio"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// stdioUpstream stands for a command in the place of an upstream's URL, in the config and in its leases' handles.
const stdioUpstream = "stdio:"

// hasSecret reports whether the config names a source of a secret that all leases share.
func (c *Config) hasSecret() bool { return c.SecretFile != "" || c.Vault != nil || c.OAuth != nil }

// checkMCP checks the keys around the mcp section.
func (c *Config) checkMCP() error {
	switch {
	case c.MCP == nil:
		return nil
	case c.GitHub != nil || c.CheckPath != "":
		return setting.Errorf("mcp", "does not go with github or check_path; remove one or the other")
	case !c.MCP.IsCommand():
		return nil
	case c.Upstream != "" && c.Upstream != stdioUpstream:
		return setting.Errorf("upstream", "is for a server over HTTP; remove it or mcp.command")
	case (c.hasSecret() || c.Account != nil) != (c.MCP.SecretVariable != ""):
		return setting.Errorf("mcp.secret_variable",
			"is needed exactly when secret_file, vault, oauth or account gives the command a secret")
	}
	c.Upstream = stdioUpstream
	return nil
}

// endpoint returns the address and the fixed headers of the mcp section's server.
func (c *Config) endpoint() protocol.Request {
	out := protocol.Request{Header: http.Header{}}
	out.Path, out.Query, _ = strings.Cut(c.MCP.Path, "?")
	for name, value := range c.MCP.Headers {
		out.Header.Set(name, value)
	}
	return out
}

func (c *Config) maxResultBytes() int64 { return int64(c.MCP.WithDefaults().MaxResultBytes) }

// PinsFile implements pins.Driver.
func (c *Config) PinsFile() setting.File {
	if c.MCP == nil {
		return ""
	}
	return c.MCP.Pins
}

// Code returns the files and folders of the code that the backend runs, and the folders that it searches for that.
func (c *Config) Code() (installed, searched []string) {
	if !c.MCP.IsCommand() {
		return nil, nil
	}
	found, _ := stdio.Locate(c.MCP.Command, c.MCP.Env) // A program that is missing may yet be put where it was sought.
	return found.Paths, found.Searched
}

// ToolName implements pins.Grant.
func (g *Grant) ToolName() string {
	if g.Tool == nil {
		return ""
	}
	return g.Tool.Name
}
