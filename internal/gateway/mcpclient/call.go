package mcpclient

import (
	"context"
	"crypto/rand"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const (
	// cancelGrace is how long a server has to act on a cancellation before its connection ends.
	cancelGrace = 100 * time.Millisecond
	// maxRounds bounds the interim results of one call, and retryPause follows one that asks nothing.
	maxRounds  = 16
	retryPause = 250 * time.Millisecond

	mayLiveOn = "The MCP server was killed in the middle of this call, but a process that it started may live on."
)

var (
	errCut = errors.New("a call was cut")
	// errNotSent marks the failure of a connection on which the tool surely did not run.
	errNotSent = errors.New("the call was not sent")
)

// Call is one call of a tool.
type Call struct {
	Route Route
	// Reroute returns the route for a second try, since a 401 to the first may have had the principal's token renewed.
	Reroute   func() (Route, error)
	Tool      string
	Arguments jsontext.Value
	// Progress and Elicit are those of tool.Call. Neither is used once the call has returned.
	Progress func(done, total float64, message string)
	Elicit   func(context.Context, *mcp.ElicitParams) (*mcp.ElicitResult, error)
	// Grow makes room for a large message. It is called once at most for each connection that is tried.
	Grow func() error
	// Left returns how much longer the call may go on before another replica takes it for over.
	Left func() time.Duration
	// Unseen is called if the call was cut or got no answer, and the server was not seen to stop, with a sentence for the receipt.
	Unseen func(caveat string)
}

// Call runs a tool that the core has recorded. If ctx ends first, it returns ctx's error once the server has been told,
// and on stdio once its processes are dead. Any other error is a refusal.
func (s *Server) Call(ctx context.Context, call Call) (*mcp.CallToolResult, error) {
	result, err := s.try(ctx, call)
	if errors.Is(err, errNotSent) && refusal.Of(err) == nil && ctx.Err() == nil {
		if call.Route, err = call.Reroute(); err == nil {
			result, err = s.try(ctx, call)
		}
	}
	switch why := refusal.Of(err); {
	case err == nil:
		return result, nil
	case why != nil:
		return nil, why
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, mcpwire.ErrTooLarge):
		return nil, refusal.New(refusal.TooLarge, "The tool's result is larger than %d bytes; ask for less. The call may have taken effect.", s.config.MaxResultBytes)
	}
	// An embedded issuer shows only errors.
	s.log.Error("the MCP server failed", "tool", call.Tool, "error", err)
	if errors.Is(err, errNotSent) {
		return nil, refusal.New(refusal.BackendUnavailable, "The tool's server cannot be reached, so nothing was done. The user can learn why with: issuer check").Retry(time.Second)
	}
	return nil, refusal.New(protocol.UpstreamFailed, "The tool's server did not answer; the call may have taken effect.")
}

// try makes the call on one connection.
func (s *Server) try(ctx context.Context, call Call) (*mcp.CallToolResult, error) {
	c, err := s.acquire(ctx, call.Route)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNotSent, err)
	}
	defer s.release(c)
	running := newInFlight(ctx, call, rand.Text())
	c.call.Store(running)
	defer c.call.Store(nil)
	defer running.finish()
	defer func() {
		if running.atServer {
			c.abandon(running)
		}
	}()

	params := &mcp.CallToolParams{Name: call.Tool, Arguments: stdjson.RawMessage(call.Arguments), Meta: mcp.Meta{"progressToken": running.token}}
	for round := range maxRounds {
		err := c.verify(ctx, call.Tool)
		var result *mcp.CallToolResult
		if err == nil {
			result, err = c.send(ctx, running, params)
		}
		switch {
		case errors.Is(err, errNotSent) && round > 0 && refusal.Of(err) == nil:
			return nil, errors.New(err.Error()) // The call has begun, so it must not be made again.
		case err != nil:
			return nil, err
		case !result.NeedsInput() && result.InputRequests == nil:
			return result, nil
		}
		// A server that asks nothing is still at work. One that asks waits for the answer.
		running.atServer = len(result.InputRequests) == 0
		if params.InputResponses, err = running.answer(ctx, result.InputRequests); err != nil {
			return nil, err
		}
		params.RequestState = result.RequestState
	}
	return nil, refusal.New(protocol.UpstreamFailed, "The tool asked for input more than %d times, so the call was given up.", maxRounds)
}

// verify refuses a pinned tool unless this connection has lately listed it as it was reviewed.
func (c *conn) verify(ctx context.Context, tool string) error {
	review := c.server.review
	// Without pins, one list is still of use: it tells the SDK which arguments to repeat in headers.
	if review != nil && c.isStale(c.server.config.Recheck) || c.listed == nil && !c.server.isOld.Load() {
		if err := c.refresh(ctx); err != nil {
			return fmt.Errorf("%w: %w", errNotSent, c.fail(err))
		}
	}
	if review == nil {
		return nil
	}
	current, _ := review.state()
	switch fault := current.compare(tool, c.listed); {
	case fault == nil:
		return nil
	case !c.route.isPersonal():
		review.saw(c.listed, c.listedAt)
	case errors.Is(fault, errGone):
		return refusal.New(ToolHidden, "The tool's server does not offer it to the user's account, which may lack the right, so it was not called.")
	default:
		c.server.log.Error("a tool was not called for an account", "tool", tool, "principal", c.route.Principal, "error", fault)
	}
	return hiddenRefusal()
}

// send makes one request of a call.
func (c *conn) send(ctx context.Context, running *inFlight, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	if ctx.Err() != nil || running.Left() <= 0 {
		return nil, context.Canceled
	}
	request, done := c.requestContext(ctx)
	defer done()
	c.status.Store(0)
	c.takeResult()
	if process := c.process; process != nil {
		// A write to a process that has stopped reading ends only with the process.
		defer context.AfterFunc(ctx, func() { time.AfterFunc(min(cancelGrace, running.Left()), func() { process.Stop(0) }) })()
	}
	var sent delivery
	result, err := c.session.CallTool(sent.follow(request), params)
	answer, isAnswer := errors.AsType[*jsonrpc.Error](err)
	switch {
	case ctx.Err() != nil:
		running.atServer = false
		c.cut(running, err == nil && !result.NeedsInput())
		return nil, ctx.Err()
	case err == nil:
		running.atServer = false
		// The SDK would round large numbers. _meta names the server, and things that are not passed on.
		if raw := c.takeResult().Structured; raw != nil {
			result.StructuredContent = stdjson.RawMessage(raw)
		}
		if result.NeedsInput() || result.InputRequests != nil {
			return result, nil
		}
		return &mcp.CallToolResult{Content: result.Content, StructuredContent: result.StructuredContent, IsError: result.IsError}, nil
	case c.process == nil && sent.mayRepeat(c.session.ID() != ""):
		return nil, fmt.Errorf("%w: %w", errNotSent, c.fail(err))
	case isAnswer && c.ctx.Err() == nil && !isSDKs(answer):
		running.atServer = false
		return running.failed(ctx, answer), nil
	case !sent.wasRefused():
		running.atServer = true
	}
	err = c.fail(err)
	if why := refusal.Of(context.Cause(c.ctx)); why != nil {
		return nil, why
	}
	return nil, err
}

// isSDKs reports whether an error is the SDK's own word for a request that was not delivered.
func isSDKs(err *jsonrpc.Error) bool { return err.Message == "rejected by transport" }

// cut ends the connection of a call whose lease or client has gone. No server confirms a cancellation, so a process is
// killed: it has the secret, and could go on with it.
func (c *conn) cut(running *inFlight, answered bool) {
	if c.process != nil {
		time.Sleep(min(cancelGrace, running.Left()))
		if !c.process.Stop(0) && !answered {
			running.Unseen(mayLiveOn)
		}
	} else if !answered {
		running.Unseen("The MCP server was told to cancel this call, which was in flight, and may still carry it out.")
	}
	c.end(errCut)
}

// abandon ends the connection of a call that was given up without its answer, as when a proxy timed out.
func (c *conn) abandon(running *inFlight) {
	if c.process == nil {
		running.Unseen("The MCP server's answer to this call was not seen, so it may still carry it out.")
	} else if !c.process.Stop(0) {
		running.Unseen(mayLiveOn)
	}
	c.end(errCut)
}

// answer puts an interim result's questions to the client.
func (f *inFlight) answer(ctx context.Context, requests mcp.InputRequestMap) (mcp.InputResponseMap, error) {
	if len(requests) == 0 {
		return nil, sleep.For(ctx, retryPause)
	}
	responses := mcp.InputResponseMap{}
	for _, key := range slices.Sorted(maps.Keys(requests)) {
		question, ok := requests[key].(*mcp.ElicitParams)
		if !ok {
			return nil, refusal.New(protocol.UpstreamFailed, "The tool needs sampling or roots, which the issuer does not offer.")
		}
		response, err := f.ask(ctx, question)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			return nil, refusal.New(protocol.UpstreamFailed, "The tool needs an answer from the user, and none could be had through this client.")
		}
		responses[key] = response
	}
	return responses, nil
}

// failed turns the server's error into a result, which the model reads. If the error asks the user to visit a page
// first, it passes that on.
func (f *inFlight) failed(ctx context.Context, err *jsonrpc.Error) *mcp.CallToolResult {
	text := fmt.Sprintf("The tool's server answered with error %d: %.2000s", err.Code, err.Message)
	var data struct {
		Elicitations []*mcp.ElicitParams `json:"elicitations"`
	}
	if err.Code == mcp.CodeURLElicitationRequired && json.Unmarshal(err.Data, &data) == nil {
		for _, visit := range data.Elicitations {
			if response, err := f.ask(ctx, visit); err == nil && response.Action == "accept" {
				text = "The user has been sent to a page of the tool's server. Call the tool again once they are done there."
			}
		}
	}
	return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}
