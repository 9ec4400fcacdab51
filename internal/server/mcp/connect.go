package mcp

import (
	"context"
	"crypto/rand"
	"fmt"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// A call that lacks its principal's account sends the user to the page where they connect it, if the client offers URL
// elicitation, and goes on once they have. In every other case its result is the refusal, which has the link. The
// client's answer proves nothing: only the account in the store lets the call go on.

// maxConnecting is how many of a principal's calls may wait for a connection on one replica. They have no lease, so
// nothing else bounds them.
const maxConnecting = 16

// connecting is how far a call has got with sending its user to connect an account.
type connecting struct {
	// answer is what a newer client's retry says of the link.
	answer linkAnswer
	// free is set while the call has one of its principal's slots.
	free func()
}

// askToConnect implements issuer.ToolCall.Unconnected. It calls decided if the reply must begin.
func (c *call) askToConnect(why *refusal.Error, decided func()) (wait bool) {
	if !c.elicitation.URL || why.Excessive || c.newer && c.connecting.answer != linkAccepted || !c.startConnecting() {
		return false
	}
	decided()
	if !c.newer && !c.sendToConnect(why) {
		return false
	}
	trySend(c.notices, notice{message: "Waiting for the user to connect their account at " + why.ConnectURL})
	return true
}

// askToReconnect shows the link of a call whose account was refused while it ran. That call has had its lease, and part
// of it may have taken effect, so it is for the client to make it again.
func (c *call) askToReconnect(err error) {
	if why := refusal.Of(err); why != nil && why.ConnectURL != "" && c.elicitation.URL && c.startConnecting() {
		defer c.stopConnecting()
		c.sendToConnect(why)
	}
}

func (c *call) startConnecting() bool {
	c.connecting.free = c.connectSlots.Try(c.caller.Token.Principal)
	return c.connecting.free != nil
}

func (c *call) stopConnecting() {
	if c.connecting.free != nil {
		c.connecting.free()
		c.connecting.free = nil
	}
}

// sendToConnect shows the user the link, and reports whether they have agreed to open it.
func (c *call) sendToConnect(why *refusal.Error) bool {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	go func() {
		select {
		case <-c.Issuer.Draining():
			cancel()
		case <-ctx.Done():
		}
	}()
	answer, err := c.elicit(ctx, c.connectQuestion(why))
	return err == nil && answer.Action == "accept"
}

// connectQuestion always has an ElicitationID, since `issuer mcp` may pass it on to an older client, which needs one.
func (c *call) connectQuestion(why *refusal.Error) *sdk.ElicitParams {
	return &sdk.ElicitParams{
		Mode: "url", URL: why.ConnectURL, ElicitationID: rand.Text(),
		Message: fmt.Sprintf("%s needs your account for %s. Sign in on this page to connect it.", c.action.Name, c.action.Backend),
	}
}

// connectResult returns the interim result that shows a newer client's user the link of a refusal, or nil if none is
// due.
func (c *call) connectResult(err error) *sdk.CallToolResult {
	why := refusal.Of(err)
	if why == nil || why.ConnectURL == "" || !c.newer || !c.elicitation.URL || c.connecting.answer != linkNotShown {
		return nil
	}
	result := c.linkResult(linkToConnect, c.connectQuestion(why))
	result.Meta = sdk.Meta{api.MCPConnectKey: why.ConnectURL}
	return result
}
