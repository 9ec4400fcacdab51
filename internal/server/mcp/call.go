package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/gateway/tool"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/issuer"
)

const (
	// endWait is how long a result waits for its lease to end.
	endWait = 5 * time.Second
	// drainGrace is how long a call may run on once the issuer is shutting down.
	drainGrace = 2 * time.Second

	// reasonCancelled is the reason of a call that its client cancelled or left unanswered.
	reasonCancelled refusal.Reason = "cancelled"
)

// Why a call is stopped, other than by the end of its lease.
var (
	errCancelled   = refusal.New(reasonCancelled, "The client cancelled the call.")
	errShutdown    = refusal.New(refusal.Unavailable, "The issuer is shutting down, so the call was stopped.")
	errUnconfirmed = refusal.New(refusal.Unavailable, "The issuer could not confirm the call's lease, so the call was stopped.")
)

// call is one call of a tool. It runs apart from its request, which in the newer era ends when the user is asked.
type call struct {
	*Server
	caller issuer.Caller
	tool   string
	action backends.Action
	args   binding.Args
	input  jsontext.Value
	// elicitation are the ways in which its client can ask the user.
	elicitation elicitationModes
	// signedIn and newer are as in its request.
	signedIn, newer bool
	// consentLink is what a newer client's retry says of the link to the console.
	consentLink linkAnswer
	connecting  connecting
	// mayContinue is set if the runner says that the call may go on at the backend.
	mayContinue bool

	ctx    context.Context
	cancel context.CancelCauseFunc
	// decided is closed once the issuer has had the caller's token and proof, and has not refused the call.
	decided   chan struct{}
	notices   chan notice
	questions chan question
	// done is closed once result is set and the end of the lease has been asked for. refused is set if it got no lease.
	done    chan struct{}
	result  *sdk.CallToolResult
	refused error
}

// callTool serves every tools/call.
func (s *Server) callTool(ctx context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
	req, token := requestOf(ctx), requestOf(ctx).caller.Token
	c := &call{Server: s, caller: req.caller, tool: req.tool, elicitation: req.session.Elicitation, signedIn: req.signedIn, newer: req.newer}
	if req.newer {
		c.elicitation = elicitationModesOf(r.ClientCapabilities())
	}
	var described *sdk.Tool
	var listed bool
	c.action, listed = s.catalogue().byName[req.tool]
	if listed {
		described = s.describe(req.ctx, token.Principal, c.action)[c.action.Name]
	}
	if described == nil {
		why := refusal.New(refusal.InvalidDetails, "There is no tool %.128q; list the tools again.", req.tool)
		req.refuseAsHTTP(s.Issuer.RefuseToolCall(req.ctx, req.caller, req.tool, why))
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: why.Message}
	}
	var err error
	if c.args, c.input, err = freePartsOf(&c.action.Action, described).split(r.Params.Arguments); err != nil {
		err = s.Issuer.RefuseToolCall(req.ctx, req.caller, req.tool, refusal.New(refusal.InvalidDetails,
			"Cannot call %s: %v.", req.tool, err))
		req.refuseAsHTTP(err)
		return c.failure(err), nil
	}
	w := &waiter{req: req, ctx: ctx, session: r.Session, progressToken: r.Params.GetProgressToken(), reached: -1}
	c.connecting.answer = c.linkAnswerOf(linkToConnect, r.Params)
	if c.signedIn {
		c.consentLink = c.linkAnswerOf(linkToConsent, r.Params)
	}
	if r.Params.RequestState != "" && c.consentLink == linkNotShown && c.connecting.answer == linkNotShown {
		return c.resume(w, r.Params), nil
	}
	c.ctx, c.cancel = context.WithCancelCause(s.lifetime)
	c.decided, c.done = make(chan struct{}), make(chan struct{})
	c.notices, c.questions = make(chan notice, 64), make(chan question)
	s.calls.Go(func() {
		defer close(c.done)
		defer c.cancel(nil)
		c.result = c.perform(toolCallID(r.Params.Meta))
	})
	return c.await(w), nil
}

// refuseAsHTTP takes what the issuer answered to a request. If that is about the token and not the call, it becomes the
// reply, so that the client, and not its model, hears of it.
func (req *request) refuseAsHTTP(err error) {
	req.stream.checked()
	why := refusal.Of(err)
	if why == nil {
		return
	}
	switch why.Reason {
	case refusal.InvalidToken, refusal.InvalidProof, refusal.TurnEnded, refusal.SessionEnded, refusal.RateLimited:
		req.stream.refuse(why)
	default:
		if why.Excessive {
			req.freeSlot()
			_ = sleep.For(req.ctx, refusal.ExcessiveDelay) // A caller who has left needs no slowing down.
		}
	}
}

// toolCallID returns the id that the client's model gave the call, under the names that Claude Code and Codex use.
func toolCallID(meta sdk.Meta) string {
	id, _ := meta["claudecode/toolUseId"].(string)
	other, _ := meta["callId"].(string)
	return printable.Cut(cmp.Or(id, other), audit.MaxToolCallIDBytes)
}

// perform has the call decided, runs it, and ends its lease.
func (c *call) perform(toolCallID string) *sdk.CallToolResult {
	runner := c.Runners[c.action.Backend]
	asContained, _ := runner.(tool.Contained)
	contained := asContained != nil && asContained.Contained()
	decided := sync.OnceFunc(func() { close(c.decided) })
	begin := c.begin
	if c.signedIn {
		begin = c.beginSignedIn
	}
	ask := issuer.Ask{Call: binding.Call{Type: c.action.Name, Args: c.args}, ToolCallID: toolCallID}
	issued, err := begin(c.ctx, ask, issuer.ToolCall{
		Name: c.tool, Action: c.action, Input: string(c.input), Contained: contained,
		Unconnected: func(why *refusal.Error) bool { return c.askToConnect(why, decided) },
		Waiting: func(pending *refusal.Error) {
			decided()
			whose := "a person's approval"
			if pending.Consent {
				whose = "the user's consent"
			}
			if pending.Consent && c.signedIn {
				whose += " at " + c.ownPage()
			}
			waiting := &api.MCPWaiting{ApprovalID: pending.Approval, Consent: pending.Consent}
			trySend(c.notices, notice{message: fmt.Sprintf("Waiting for %s (%s).", whose, pending.Approval), waiting: waiting})
		},
	})
	c.stopConnecting()
	if errors.Is(err, errShowLink) {
		return c.linkResult(linkToConsent, c.consentQuestion())
	}
	if err != nil {
		c.refused = err
		return cmp.Or(c.connectResult(err), c.failure(cmp.Or(c.whyCancelled(), err)))
	}
	decided()
	trySend(c.notices, notice{})
	result, err := c.run(runner, issued)
	select {
	case <-c.Issuer.Draining():
		if err != nil {
			c.cancel(errShutdown) // A gateway cuts its requests by itself, which can be before drainGrace has passed.
		}
	default:
	}
	cancelled := c.whyCancelled()
	lease, stopped, endErr := c.Issuer.EndToolCall(c.ctx, issued, contained && !c.mayContinue, endWait)
	if endErr != nil {
		c.Log.Error("cannot end a tool call's lease", "lease", issued.Lease.ID, "error", endErr)
	}
	if stopped != nil {
		cancelled = stopped
	}
	if result != nil {
		result = withoutOwnMeta(result)
	}
	switch failed := err != nil || result.IsError; {
	case failed && cancelled != nil:
		why := refusal.Of(cancelled)
		result = c.failure(refusal.New(why.Reason, "%s What it had done by then may have taken effect.", why.Message))
	case err != nil:
		c.askToReconnect(err)
		result = c.failure(err)
	}
	return withReceipt(result, issued.Lease, lease, c.Store.Now())
}

func (c *call) begin(ctx context.Context, ask issuer.Ask, tool issuer.ToolCall) (_ *issuer.Issued, err error) {
	defer c.recoverInto(&err)
	return c.Issuer.BeginToolCall(ctx, c.caller, ask, tool)
}

func (c *call) run(runner tool.Runner, issued *issuer.Issued) (result *sdk.CallToolResult, err error) {
	defer c.recoverInto(&err)
	watching, stopWatching := context.WithCancel(c.ctx)
	defer stopWatching()
	go func() {
		c.Issuer.AwaitStop(watching, issued)
		if watching.Err() == nil {
			c.cancel(errUnconfirmed) // If the lease has been stopped, its end says why.
		}
	}()
	go func() {
		select {
		case <-c.Issuer.Draining():
			if sleep.For(watching, drainGrace) == nil {
				c.cancel(errShutdown)
			}
		case <-watching.Done():
		}
	}()
	if err := c.ctx.Err(); err != nil {
		return nil, err
	}
	sameCall := issued.Lease.Session + " " + binding.Call{Type: c.action.Name, Args: issued.Lease.Args}.String()
	result, err = runner.Run(c.ctx, tool.Call{
		Action: c.action, Tool: c.tool, Lease: issued.Lease, Token: issued.AccessToken,
		Fields: issued.Fields, Connection: issued.Connection,
		Input: c.input, Elicit: c.elicit, MayContinue: func() { c.mayContinue = true },
		Progress: func(done, total float64, message string) {
			trySend(c.notices, notice{done: done, total: total, message: message, counted: true})
		},
		Seal:   func(value any, scope string) string { return c.seal(value, "tool", sameCall, scope) },
		Unseal: func(text string, value any, scope string) bool { return c.unseal(text, value, "tool", sameCall, scope) },
	})
	if result == nil && err == nil {
		err = errors.New("the backend gave no result")
	}
	return result, err
}

// whyCancelled returns the refusal that stopped the call, or nil.
func (c *call) whyCancelled() error {
	switch cause := context.Cause(c.ctx); {
	case cause == nil:
		return nil
	case refusal.Of(cause) != nil:
		return cause
	}
	return errShutdown
}
