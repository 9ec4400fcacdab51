package mcp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/issuer"
)

// The person behind a signed-in client answers the issuer's questions in the console, and only the client can send them
// there. That may take the call's reply, so a question outlives its call, and a repeat of the call takes it up.

const (
	// waitingLedger has the id of each such call that waits for a person, by what a repeat has in common with it.
	waitingLedger = "mcp waiting calls"
	ownPagePath   = "/console/me"
)

// errShowLink stops a newer client's call, so that an interim result can send its user to the console.
var errShowLink = errors.New("the user must be shown a link")

// linkAnswer is what a client's user did with the link to the console. It approves nothing.
type linkAnswer int

const (
	linkNotShown linkAnswer = iota
	linkAccepted
	linkDeclined
)

// beginSignedIn is begin for a signed-in client. Its error is errShowLink, or a refusal that has the link, if the call
// needs a yes and cannot wait for it.
func (c *call) beginSignedIn(ctx context.Context, ask issuer.Ask, tool issuer.ToolCall) (*issuer.Issued, error) {
	ledger, key := c.Store.Ledger(waitingLedger), digest(c.scope()...)
	ctx, stop := context.WithCancelCause(charged(ctx, c.caller))
	defer stop(nil)
	waiting, err := ledger.List(ctx, key)
	if err != nil {
		return nil, err
	}
	remembered := len(waiting[key]) > 0
	ask.CallID = cmp.Or(string(waiting[key]), "mcp-"+strings.ToLower(rand.Text()))
	tellClient, stopShowing := tool.Waiting, func() {}
	tool.Waiting = func(pending *refusal.Error) {
		stopShowing()
		if !remembered {
			// A consent and then an approval may each be waited for, and each yes be kept, for the timeout.
			forgetAt := c.Store.Now().Add(4 * c.Config().Approvals.Timeout)
			if err := ledger.Put(ctx, key, []byte(ask.CallID), forgetAt); err != nil {
				stop(err)
				return
			}
			remembered = true
		}
		switch {
		case !pending.Consent, c.link == linkAccepted:
		case !c.asks.URL, c.link == linkDeclined:
			stop(c.needsYes())
			return
		case c.newer:
			stop(errShowLink)
			return
		default:
			stopShowing = c.showLink(ctx, func() { stop(c.needsYes()) })
		}
		tellClient(pending)
	}
	issued, err := c.begin(ctx, ask, tool)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if remembered && isFinal(err) {
		// If this fails, the next repeat is refused as already used, and clears the entry.
		_ = ledger.Put(context.WithoutCancel(ctx), key, nil, c.Store.Now())
	}
	return issued, err
}

// isFinal reports whether a call has had its answer, so that the same call made again is a new one.
func isFinal(err error) bool {
	why := refusal.Of(err)
	return err == nil || why != nil && why.RetryAfter == 0 && why.Reason != refusal.Unavailable && why.Reason != refusal.LimitReached
}

// showLink sends an older client's user to the console while the call waits, and calls declined unless they go.
func (c *call) showLink(ctx context.Context, declined func()) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		answer, err := c.elicit(ctx, c.linkQuestion())
		if ctx.Err() == nil && (err != nil || answer.Action != "accept") {
			declined()
		}
	}()
	return stop
}

func (c *call) ownPage() string { return c.Config().URL + ownPagePath }

// linkQuestion names only the action, since its arguments are the agent's words. The console shows them as such.
func (c *call) linkQuestion() *sdk.ElicitParams {
	return &sdk.ElicitParams{Mode: "url", URL: c.ownPage(), Message: c.action.Name + " needs your yes. Sign in on this page to read the call and answer."}
}

func (c *call) needsYes() error {
	return refusal.New(refusal.ApprovalPending,
		"Nothing has run: %s needs the user's yes. Ask them to answer at %s and, once they have, make exactly this call again.", c.action.Name, c.ownPage())
}

// linkResult is the interim result that sends a newer client's user to the console. Nothing is kept for the retry,
// which finds the question as any repeat does.
func (c *call) linkResult() *sdk.CallToolResult {
	return &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{answerKey: c.linkQuestion()}, RequestState: c.seal(true, c.linkScope()...)}
}

func (c *call) linkScope() []string { return append(c.scope(), "link") }

// linkAnswerOf returns linkNotShown unless params are the retry after a linkResult.
func (c *call) linkAnswerOf(params *sdk.CallToolParamsRaw) linkAnswer {
	if !c.signedIn || !c.unseal(params.RequestState, new(bool), c.linkScope()...) {
		return linkNotShown
	}
	if answer, _ := params.InputResponses[answerKey].(*sdk.ElicitResult); answer != nil && answer.Action == "accept" {
		return linkAccepted
	}
	return linkDeclined
}
