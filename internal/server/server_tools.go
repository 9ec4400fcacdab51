package server

import (
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/gateway"
)

// ServerTools returns the actions that stand for tools of the MCP servers behind the issuer. cfg may be nil.
func ServerTools(cfg *config.Config) (actions []string) {
	if cfg == nil {
		return nil
	}
	for _, action := range cfg.Actions {
		if grant, ok := action.Grant.(*gateway.Grant); ok && grant.Tool != nil {
			actions = append(actions, action.Name)
		}
	}
	return actions
}
