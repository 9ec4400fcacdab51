package mcpclient

import (
	"context"
	"crypto/rand"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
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
	// TimeLeft returns how long the call's serving lock lasts. After that, other replicas assume that the call is over.
	TimeLeft func() time.Duration
	// Caveat is given a sentence for the receipt if the call was cut or got no answer, and the server was not seen to stop.
	Caveat func(caveat string)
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
		return nil, refusal.New(refusal.TooLarge,
			"The tool's result is larger than %d bytes; ask for less. The call may have taken effect.", s.config.MaxResultBytes)
	}
	// This is logged as an error because an embedded issuer shows no lower level.
	s.log.Error("the MCP server failed", "tool", call.Tool, "error", err)
	if errors.Is(err, errNotSent) {
		return nil, refusal.New(refusal.BackendUnavailable,
			"The tool's server cannot be reached, so nothing was done. The user can learn why with: issuer check").Retry(time.Second)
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
		if running.serverIsWorking {
			c.abandon(running)
		}
	}()

	params := &mcp.CallToolParams{
		Name: call.Tool, Arguments: stdjson.RawMessage(call.Arguments), Meta: mcp.Meta{"progressToken": running.token},
	}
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
		running.serverIsWorking = len(result.InputRequests) == 0
		if params.InputResponses, err = running.answer(ctx, result.InputRequests); err != nil {
			return nil, err
		}
		params.RequestState = result.RequestState
	}
	return nil, refusal.New(protocol.UpstreamFailed,
		"The tool asked for input more than %d times, so the call was given up.", maxRounds)
}

// verify refuses a pinned tool unless this connection has lately listed it as it was reviewed.
func (c *conn) verify(ctx context.Context, tool string) error {
	pinFile := c.server.pinFile
	// Without pins, one list is still of use: it tells the SDK which arguments to repeat in headers.
	if pinFile != nil && c.isStale(c.server.config.Recheck) || c.listed == nil && !c.server.usesInitialize.Load() {
		if err := c.refresh(ctx); err != nil {
			return fmt.Errorf("%w: %w", errNotSent, c.fail(err))
		}
	}
	if pinFile == nil {
		return nil
	}
	current, _ := pinFile.state()
	switch fault := current.compare(tool, c.listed); {
	case fault == nil:
		return nil
	case !c.route.isPersonal():
		pinFile.recordListing(c.listed, c.listedAt)
	case errors.Is(fault, errGone):
		return refusal.New(ToolHidden,
			"The tool's server does not offer it to the user's account, which may lack the right, so it was not called.")
	default:
		c.server.log.Error("a tool was not called for an account", "tool", tool, "principal", c.route.Principal, "error", fault)
	}
	return hiddenRefusal()
}

// send makes one request of a call.
func (c *conn) send(ctx context.Context, running *inFlight, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	if ctx.Err() != nil || running.TimeLeft() <= 0 {
		return nil, context.Canceled
	}
	request, done := c.requestContext(ctx)
	defer done()
	c.status.Store(0)
	c.takeResult()
	if process := c.process; process != nil {
		// A write to a process that has stopped reading ends only with the process.
		defer context.AfterFunc(ctx, func() {
			time.AfterFunc(min(cancelGrace, running.TimeLeft()), func() { process.Stop(0) })
		})()
	}
	var sent delivery
	result, err := c.session.CallTool(sent.track(request), params)
	answer, isAnswer := errors.AsType[*jsonrpc.Error](err)
	switch {
	case ctx.Err() != nil:
		running.serverIsWorking = false
		c.cut(running, err == nil && !result.NeedsInput())
		return nil, ctx.Err()
	case err == nil:
		running.serverIsWorking = false
		// Take the raw JSON, since the SDK rounds large numbers. _meta is dropped below: it names the server.
		if raw := c.takeResult().Structured; raw != nil {
			result.StructuredContent = stdjson.RawMessage(raw)
		}
		if result.NeedsInput() || result.InputRequests != nil {
			return result, nil
		}
		return &mcp.CallToolResult{Content: result.Content, StructuredContent: result.StructuredContent, IsError: result.IsError}, nil
	case c.process == nil && sent.mayRepeat(c.session.ID() != ""):
		return nil, fmt.Errorf("%w: %w", errNotSent, c.fail(err))
	case isAnswer && c.ctx.Err() == nil && !isUndelivered(answer):
		running.serverIsWorking = false
		return running.failed(ctx, answer), nil
	case !sent.wasRefused():
		running.serverIsWorking = true
	}
	err = c.fail(err)
	if why := refusal.Of(context.Cause(c.ctx)); why != nil {
		return nil, why
	}
	return nil, err
}

// isUndelivered reports whether an error is not the server's, but the SDK's for a request that it could not deliver.
func isUndelivered(err *jsonrpc.Error) bool { return err.Message == "rejected by transport" }

// cut ends the connection of a call whose lease or client has gone. No server confirms a cancellation, so a process is
// killed: it has the secret, and could go on with it.
func (c *conn) cut(running *inFlight, answered bool) {
	if c.process != nil {
		time.Sleep(min(cancelGrace, running.TimeLeft()))
		if !c.process.Stop(0) && !answered {
			running.Caveat(mayLiveOn)
		}
	} else if !answered {
		running.Caveat("The MCP server was told to cancel this call, which was in flight, and may still carry it out.")
	}
	c.end(errCut)
}

// abandon ends the connection of a call that was given up without its answer, as when a proxy timed out.
func (c *conn) abandon(running *inFlight) {
	if c.process == nil {
		running.Caveat("The MCP server's answer to this call was not seen, so it may still carry it out.")
	} else if !c.process.Stop(0) {
		running.Caveat(mayLiveOn)
	}
	c.end(errCut)
}
