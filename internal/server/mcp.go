package server

import (
	"context"

	"github.com/jitissuer/jit-issuer/internal/database"
	"github.com/jitissuer/jit-issuer/internal/gateway/tool"
	"github.com/jitissuer/jit-issuer/internal/server/httpapi"
	"github.com/jitissuer/jit-issuer/internal/server/mcp"
	"github.com/jitissuer/jit-issuer/internal/server/mcp/sqltool"
)

// mountMCP offers the actions of each backend that the issuer can use itself as tools.
func (s *Server) mountMCP(context.Context) error {
	runners := map[string]tool.Runner{}
	for name, b := range s.backends {
		switch b := b.(type) {
		case tool.Runner:
			runners[name] = b
		case database.Backend:
			runners[name] = sqltool.Runner{Backend: b, Issuer: s.issuer}
		}
	}
	server := mcp.New(mcp.Options{
		Config: s.config.Load, Issuer: s.issuer, Store: s.store, Sealer: s.keys, Runners: runners, Log: s.log,
	})
	s.router.Post(httpapi.MCPPath, s.api.MCP(server.Serve, server.ServeSignedIn))
	s.closers = append(s.closers, server.Close)
	return nil
}
