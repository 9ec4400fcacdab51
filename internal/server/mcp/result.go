package mcp

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// The members of a result's _meta. They are for programs; a model reads the content.
const (
	reasonKey = "jit-issuer/reason"
	leaseKey  = "jit-issuer/lease"
)

// failure returns the result of a call that failed. Only a refusal's text reaches the client.
func (c *call) failure(err error) *sdk.CallToolResult {
	why := refusal.Of(err)
	// An error that wraps a refusal has more to say to the operator.
	if (why == nil || why.Message != err.Error()) && !store.IsFault(err) {
		c.Log.Error("a tool call failed", "tool", c.tool, "session", c.caller.Token.Session, "error", err)
	}
	if why == nil {
		why = refusal.New(refusal.Unavailable, "The issuer could not carry out the call; its log says why.")
	}
	// An MCP client has no call_id, which the issuer's sentence mentions for callers of /oauth/token.
	text := strings.ReplaceAll(why.Message, "ask again with a new call_id", "make the call again if it is still wanted")
	result := &sdk.CallToolResult{
		IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: fmt.Sprintf("%s (%s)", text, why.Reason)}},
		Meta: sdk.Meta{reasonKey: string(why.Reason)},
	}
	if why.ConnectURL != "" {
		result.Meta[api.MCPConnectKey] = why.ConnectURL
	}
	return result
}

// withoutOwnMeta copies a runner's result, without what a server behind the issuer could pass off as the issuer's word.
func withoutOwnMeta(from *sdk.CallToolResult) *sdk.CallToolResult {
	result := &sdk.CallToolResult{
		Meta: sdk.Meta{}, Content: slices.Clip(from.Content), StructuredContent: from.StructuredContent, IsError: from.IsError,
	}
	maps.Copy(result.Meta, from.Meta)
	delete(result.Meta, sdk.MetaKeyServerInfo)
	delete(result.Meta, reasonKey)
	delete(result.Meta, api.MCPConnectKey)
	return result
}

// withReceipt adds what has become of a call's lease to its result. last is nil if that could not be read.
func withReceipt(result *sdk.CallToolResult, issued, last *store.Lease, now time.Time) *sdk.CallToolResult {
	receipt := map[string]any{"lease_id": issued.ID, "state": store.Revoking}
	result.Meta[leaseKey] = receipt
	if last == nil || last.State != store.Ended {
		result.Content = append(result.Content, &sdk.TextContent{Text: fmt.Sprintf(
			"The call is over, but its lease %s has not ended yet. The issuer goes on revoking it; do not repeat the call for that.", issued.ID)})
		return result
	}
	receipt["state"], receipt["how"] = last.State, last.HowAt(now)
	if caveat := last.CaveatAt(now); caveat != "" {
		receipt["caveat"] = caveat
	}
	return result
}
