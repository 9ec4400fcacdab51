package mcp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// A retry may come to another replica than the one that runs its call. The two then write to each other: the one that
// runs the call says every second that it does, and at last sends the result; the other writes if its client hangs up.

// resumeFromAfar sends a retry's answer to the replica that has the call, and waits for the result.
func (c *call) resumeFromAfar(v *visit, address string, answer []byte) *sdk.CallToolResult {
	req, replyTo := v.req, rand.Text()
	replies, stop := c.mail.listen(c.caller, replyTo)
	defer stop()
	if err := c.mail.post(req.ctx, c.caller, address, letter{Answer: answer, ReplyTo: replyTo}); err != nil {
		return c.failure(err)
	}
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	draining, giveUp := c.Issuer.Draining(), func(why error) *sdk.CallToolResult {
		// If this fails, the call's lease bounds it.
		_ = c.mail.post(context.WithoutCancel(req.ctx), c.caller, digest(replyTo), letter{})
		return c.failure(why)
	}
	var shutdown <-chan time.Time
	for silence := time.After(relaySilence); ; {
		select {
		case l := <-replies:
			req.freeSlot()
			silence = time.After(relaySilence)
			var result sdk.CallToolResult
			if l.Result != nil && json.Unmarshal(l.Result, &result) == nil {
				return &result
			}
		case <-ticker.C:
			v.beat()
		case <-draining:
			draining, shutdown = nil, time.After(drainGrace)
		case <-shutdown:
			return giveUp(errShutdown)
		case <-silence:
			return giveUp(errNoSuchCall)
		case <-req.ctx.Done():
			return giveUp(errCancelled)
		}
	}
}

// attendFromAfar is attend for a retry that waits at another replica. The tool's own progress is not passed on.
func (c *call) attendFromAfar(replyTo string) {
	cancellations, stop := c.mail.listen(c.caller, digest(replyTo))
	defer stop()
	reply := func(result *sdk.CallToolResult) {
		var l letter
		var err error
		if result != nil {
			l.Result, err = json.Marshal(result)
		}
		if err == nil {
			err = c.mail.post(context.WithoutCancel(c.ctx), c.caller, replyTo, l)
		}
		if err != nil {
			c.Log.Error("cannot pass a tool call on to another replica", "tool", c.tool, "error", err)
		}
	}
	for {
		select {
		case <-time.After(relaySilence / 3):
			reply(nil)
		case <-cancellations:
			c.cancel(errCancelled)
		case q := <-c.questions:
			reply(c.park(q))
			return
		case <-c.done:
			reply(c.result)
			return
		}
	}
}
