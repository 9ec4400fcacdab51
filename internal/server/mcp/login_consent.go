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

// The person behind a signed-in client gives consent in the console, and only the client can send them there. Sending
// the link may end the call, so the question stays open, and a repeat of the same call takes it up.

const (
	// waitingLedger has the id of each such call that waits for a person, by what a repeat has in common with it.
	waitingLedger = "mcp waiting calls"
	ownPagePath   = "/console/me"
)

// errShowLink stops a newer client's call, so that an interim result can send its user to the console.
var errShowLink = errors.New("the user must be shown a link")

// beginSignedIn is begin for a signed-in client. Its error is errShowLink, or a refusal that has the link, if the call
// needs a yes and cannot wait for it.
func (c *call) beginSignedIn(ctx context.Context, ask issuer.Ask, tool issuer.ToolCall) (*issuer.Issued, error) {
	ledger, key := c.Store.Ledger(waitingLedger), digest(c.retryKey()...)
	ctx, stop := context.WithCancelCause(withStoreAccount(ctx, c.caller))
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
		case !pending.Consent, c.consentLink == linkAccepted:
		case !c.elicitation.URL, c.consentLink == linkDeclined:
			stop(c.consentRequired())
			return
		case c.newer:
			stop(errShowLink)
			return
		default:
			stopShowing = c.showLink(ctx, func() { stop(c.consentRequired()) })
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
		answer, err := c.elicit(ctx, c.consentQuestion())
		if ctx.Err() == nil && (err != nil || answer.Action != "accept") {
			declined()
		}
	}()
	return stop
}

func (c *call) ownPage() string { return c.Config().URL + ownPagePath }

// consentQuestion names only the action, since its arguments are the agent's words. The console shows them as such.
func (c *call) consentQuestion() *sdk.ElicitParams {
	return &sdk.ElicitParams{
		Mode: "url", URL: c.ownPage(), Message: c.action.Name + " needs your yes. Sign in on this page to read the call and answer.",
	}
}

func (c *call) consentRequired() error {
	return refusal.New(refusal.ApprovalPending,
		"Nothing has run: %s needs the user's yes. Ask them to answer at %s and, once they have, make exactly this call again.",
		c.action.Name, c.ownPage())
}
