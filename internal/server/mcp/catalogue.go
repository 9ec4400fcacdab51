package mcp

import (
	"context"
	"maps"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
)

// catalogue names the actions of one configuration that may be tools.
type catalogue struct {
	of     *config.Config
	byName map[string]backends.Action
	// names are the keys of byName, sorted.
	names []string
}

func (s *Server) catalogue() *catalogue {
	cfg := s.Config()
	if c := s.names.Load(); c != nil && c.of == cfg {
		return c
	}
	claimed := map[string][]backends.Action{}
	for _, action := range cfg.Actions {
		if s.Runners[action.Backend] != nil {
			name := strings.ReplaceAll(action.Name, ".", "_")
			claimed[name] = append(claimed[name], action)
		}
	}
	c := &catalogue{of: cfg, byName: map[string]backends.Action{}}
	for name, actions := range claimed {
		if len(actions) == 1 {
			c.byName[name] = actions[0]
			continue
		}
		// None keeps the name, or a call that was meant for one would reach the other.
		for _, action := range actions {
			suffixed := name + "-" + digest(action.Name)[:8]
			for claimed[suffixed] != nil || c.byName[suffixed].Name != "" {
				suffixed += "_"
			}
			c.byName[suffixed] = action
			s.Log.Warn("actions whose names differ only in '.' and '_' get a suffix as tools; rename one",
				"action", action.Name, "tool", suffixed)
		}
	}
	c.names = slices.Sorted(maps.Keys(c.byName))
	s.names.Store(c)
	return c
}

// describe returns the tools among the actions, as their runners see them, by the action's name.
func (s *Server) describe(ctx context.Context, principal string, actions ...backends.Action) map[string]*sdk.Tool {
	byBackend := map[string][]backends.Action{}
	for _, action := range actions {
		byBackend[action.Backend] = append(byBackend[action.Backend], action)
	}
	tools := make(map[string]*sdk.Tool, len(actions))
	for backend, own := range byBackend {
		maps.Copy(tools, s.Runners[backend].Describe(ctx, principal, own))
	}
	return tools
}
