package broker

import (
	"context"
	"slices"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/bridge"
)

// Offer is an action that the agent may still ask for.
type Offer struct {
	client.Action
	// Limits holds the scope's entries for the action.
	Limits client.Limits `json:"limits,omitempty"`
	// Tools lists the programs that get its credential by themselves.
	Tools []ToolUse `json:"tools,omitempty"`
	// MCPTool is its name among the tools of `issuer mcp`, if it is one. OnlyMCP says that no command can use it.
	MCPTool string `json:"mcp_tool,omitempty"`
	OnlyMCP bool   `json:"only_mcp,omitempty"`
}

// ToolUse says when a mapped tool uses an action.
type ToolUse struct {
	Tool string `json:"tool"`
	// Default says that it does so unless a command chooses another.
	Default bool `json:"default"`
}

func (b *Broker) offers(ctx context.Context) (offers []Offer, err error) {
	var actions []client.Action
	err = b.inTurn(func(t *turn) (err error) {
		actions, err = t.Actions(ctx)
		return err
	})
	var mcpTools []string
	if err == nil && b.MCP.URL != "" {
		mcpTools, _ = bridge.ToolNames(ctx, b.SendMCP) // An issuer of an earlier release has none.
	}
	for _, action := range actions {
		offer := Offer{Action: action, OnlyMCP: slices.Contains(b.ServerTools, action.Name)}
		if i := slices.IndexFunc(mcpTools, func(tool string) bool { return isToolOf(action.Name, tool) }); i >= 0 {
			offer.MCPTool = mcpTools[i]
		} else if offer.OnlyMCP {
			continue // The policy allows no call of it, or it is hidden until it is reviewed.
		}
		for _, limit := range b.Scope {
			if limit.Type == action.Name {
				offer.Limits = append(offer.Limits, limit)
			}
		}
		for _, tool := range b.Tools.Using(action.Name) {
			usual, _ := b.Tools[tool].Choose("", nil, b.inScope) // Only a name can be wrong.
			offer.Tools = append(offer.Tools, ToolUse{tool, usual.Action == action.Name})
		}
		offers = append(offers, offer)
	}
	return offers, err
}
