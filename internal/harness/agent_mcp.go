package harness

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
)

// addMCPServer gives the agent `issuer mcp` as a server, if the session has a tool. It needs the broker.
//
// An entry of the user's for `issuer mcp` is redirected to the broker under its own name, even if there is no tool. So
// no tool comes twice, the user's rules for those tools hold, and the entry opens no session beside the run's.
func (l *launch) addMCPServer(ctx context.Context) error {
	mcp := l.profile.MCP
	if mcp == nil || len(mcp.Args) == 0 {
		return nil
	}
	names := l.mcpServers.Ours()
	if len(names) == 0 {
		tools, err := bridge.ToolNames(ctx, l.broker.SendMCP)
		if err != nil && ctx.Err() == nil {
			notice("the agent gets no MCP tools: %v", err)
		}
		if len(tools) == 0 {
			return ctx.Err()
		}
		names = []string{l.mcpServers.FreeName()}
	}
	for _, name := range names {
		args := mcp.ArgsFor(name, filepath.Join(l.dir, shimDir, "issuer"), l.env[BrokerVar])
		l.cmd.Args = slices.Insert(l.cmd.Args, l.profile.At+1, args...)
	}
	return nil
}
