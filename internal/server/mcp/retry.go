package mcp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strconv"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// A newer client answers a tool's question by making its call again. Meanwhile the call is parked, and keeps its lease.

// relaySilence is how long a retry waits to hear from the replica that runs its call.
const relaySilence = 3 * time.Second

var errNoSuchCall = refusal.New(refusal.AlreadyUsed,
	"No call waits for this answer: it was answered before, or it has ended. What it had done by then may have taken effect.")

// retryKey is what a retry must have in common with its call.
func (c *call) retryKey() []string {
	token := c.caller.Token
	return []string{"retry", token.Session, strconv.Itoa(token.Turn), c.action.Name, c.args.String(), string(c.input)}
}

// park returns the interim result that asks a newer client, and keeps the call and its lease for the one retry that may
// follow. The state that the client gets is the sealed address of a mailbox, which takes one letter.
func (c *call) park(q question) *sdk.CallToolResult {
	address := rand.Text()
	letters, stop := c.mail.listen(c.caller, address)
	c.calls.Go(func() {
		first, came := c.awaitRetry(letters)
		stop()
		for range len(letters) {
			if late := <-letters; late.retry != nil {
				late.retry.taken <- nil
			}
		}
		if !came {
			return
		}
		q.answer <- json.RawMessage(first.Answer)
		if first.retry != nil {
			first.retry.taken <- c
			return
		}
		c.awaitRemotely(first.ReplyTo)
	})
	return &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{answerKey: q.params}, RequestState: c.seal(address, c.retryKey()...)}
}

// awaitRetry waits for a parked call's retry. If the call ends first, its result is kept for a while longer.
func (c *call) awaitRetry(letters <-chan letter) (letter, bool) {
	var tooLate <-chan time.Time
	for done := c.done; ; {
		select {
		case l := <-letters:
			return l, true
		case <-done:
			done, tooLate = nil, time.After(mailLife)
		case <-tooLate:
			return letter{}, false
		case <-c.lifetime.Done():
			return letter{}, false
		}
	}
}

// resume serves a retry. c is only the retry's copy of the call, by which the real one is found.
func (c *call) resume(w *waiter, params *sdk.CallToolParamsRaw) *sdk.CallToolResult {
	req := w.req
	err := c.Issuer.Confirm(req.ctx, req.caller)
	req.refuseAsHTTP(err)
	var address string
	if err == nil && !c.unseal(params.RequestState, &address, c.retryKey()...) {
		err = refusal.New(refusal.InvalidRequest,
			"This requestState belongs to another call, turn or session; make the call without it.")
	}
	if err != nil {
		return c.failure(err)
	}
	answer, _ := json.Marshal(params.InputResponses[answerKey]) // It was decoded from JSON.
	w.taken = make(chan *call, 1)
	if !c.mail.handOver(address, letter{Answer: answer, retry: w}) {
		return c.resumeRemotely(w, address, answer)
	}
	if parked := <-w.taken; parked != nil {
		return parked.await(w)
	}
	return c.failure(errNoSuchCall)
}

// A retry may come to another replica than the one that runs its call. The two then write to each other: the one that
// runs the call says every second that it does, and at last sends the result; the other writes if its client hangs up.

// resumeRemotely sends a retry's answer to the replica that has the call, and waits for the result.
func (c *call) resumeRemotely(w *waiter, address string, answer []byte) *sdk.CallToolResult {
	req, replyTo := w.req, rand.Text()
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
			w.sendProgress()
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

// awaitRemotely is await for a retry that waits at another replica. The tool's own progress is not passed on.
func (c *call) awaitRemotely(replyTo string) {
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
