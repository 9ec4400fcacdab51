package rest

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

var (
	errNoEventStream = errors.New("no event stream")
	toolName         = lazy.Regexp(`^[A-Za-z0-9_./-]{1,128}$`)
	// handshakeMethods let a client connect and leave. None runs a tool or reads a resource.
	handshakeMethods = []string{"initialize", "notifications/initialized", "notifications/cancelled", "server/discover", "ping", "tools/list"}
	mcpHeaders       = []string{"header.Mcp-Protocol-Version", "header.Mcp-Session-Id"}
)

// MCP is a tools/call over streamable HTTP.
type MCP struct {
	Tool      string         `yaml:"tool" doc:"The tool's name."`
	Arguments map[string]any `yaml:"arguments" doc:"The tool's arguments, with {placeholders} for the action's."`
}

func (g *Request) compileMCP() error {
	switch {
	case g.Method != "" || g.Body != nil || slices.Contains(g.Free, "path"):
		return setting.Errorf("mcp", "takes the place of method and body, at one path; remove those")
	case !toolName().MatchString(g.MCP.Tool):
		return setting.Errorf("mcp.tool", "must be one tool's name, in letters, digits, '_', '-', '.' and '/'")
	}
	arguments, err := g.compileValue("mcp.arguments", g.MCP.Arguments)
	g.body = map[string]any{"jsonrpc": "2.0", "method": "tools/call", "params": map[string]any{"name": g.MCP.Tool, "arguments": arguments}}
	g.fixed.Method, g.fixed.Tool = http.MethodPost, g.MCP.Tool
	g.input = inputOf(namesBelow(argumentsAt, g.Free))
	g.fixed.Free = append([]string{"body.id", "body.params._meta"}, mcpHeaders...)
	return err
}

// matchMCP is match for a grant of an MCP tool. Only the tool call counts as a use. The Mcp-Method and Mcp-Name
// headers are set from the matched body, so that a server which routes by them acts on what was checked.
func (r *rule) matchMCP(in request) (out request, countsAsUse bool, err error) {
	var message struct {
		Method string `json:"method"`
	}
	_ = json.Unmarshal(in.body, &message, jsontext.AllowDuplicateNames(true)) // Whatever is unreadable fails the match.
	asked := *r
	asked.Body = nil
	asked.Free = slices.DeleteFunc(slices.Clone(r.Free), func(part string) bool { return strings.HasPrefix(part, "body.") })
	switch {
	case in.method == http.MethodGet:
		return out, false, errNoEventStream
	case in.method == http.MethodDelete && in.header.Get("Mcp-Session-Id") != "":
		asked.Method = http.MethodDelete
		out, err = asked.match(in)
		return out, false, err
	case slices.Contains(handshakeMethods, message.Method):
		asked.Body, asked.Free = []byte(`{"jsonrpc":"2.0","method":"`+message.Method+`"}`), append(asked.Free, "body.id", "body.params")
	default:
		asked, countsAsUse = *r, true
	}
	if out, err = asked.match(in); err != nil {
		return out, false, err
	}
	out.header.Set("Mcp-Method", message.Method)
	out.header.Del("Mcp-Name")
	if countsAsUse {
		out.header.Set("Mcp-Name", r.Tool)
	}
	return out, countsAsUse, nil
}
