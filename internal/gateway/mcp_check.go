package gateway

import (
	"context"
	"fmt"
	"net/http"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/secret"
)

// ListTools implements pins.Lister.
func (b *Backend) ListTools(ctx context.Context) (pins.Set, error) {
	route, err := b.sharedRoute(ctx, "")
	if err != nil {
		return nil, fmt.Errorf("cannot get the server's secret: %w", err)
	}
	return b.mcp.List(ctx, route)
}

// checkMCP is Check for a backend with an mcp section. It starts the server, or connects to it, and calls no tool.
func (b *Backend) checkMCP(ctx context.Context, actions []backends.Action) []backends.Finding {
	listed, err := b.ListTools(ctx)
	if err != nil && b.provider != nil && !b.config.hasSecret() {
		const hint = "to compare the server's tools with the pins, give the backend a secret_file beside account"
		return append(b.checkAccounts(), backends.Finding{Message: hint})
	}
	if err != nil {
		return []backends.Finding{{Fatal: true, Message: fmt.Sprintf("cannot list the server's tools: %v", err)}}
	}
	grants := map[string]*mcpclient.Grant{}
	for _, action := range actions {
		if g, ok := action.Grant.(*Grant); ok {
			grants[action.Name] = g.Tool
		}
	}
	findings := b.mcp.Check(listed, grants)
	if gaps := b.config.MCP.AcceptGaps; len(gaps) > 0 {
		message := fmt.Sprintf("the server may run without these parts of confinement: %q", gaps)
		findings = append(findings, backends.Finding{Message: message})
	}
	if b.config.hasSecret() && !b.config.MCP.IsCommand() && b.listsWithoutSecret(ctx) {
		const message = "the server lists its tools to anyone, so its secret was not put to the test"
		findings = append(findings, backends.Finding{Message: message})
	}
	return findings
}

func (b *Backend) listsWithoutSecret(ctx context.Context) bool {
	// These tools are not compared with the pins.
	anonymous, err := mcpclient.Open(nil, b.env)
	if err != nil {
		return false
	}
	defer anonymous.Close()
	send := func(req *http.Request) (*http.Response, error) {
		return b.sendMCP(req, "", b.config.endpoint(), secret.Value{}, nil)
	}
	_, err = anonymous.List(ctx, mcpclient.Route{Send: send, NewMask: func() func([]byte) { return maskOf(nil) }})
	return err == nil
}
