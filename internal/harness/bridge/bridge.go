// Package bridge serves MCP over stdio, to clients of any version of the protocol, and passes each list and call to an
// issuer's POST /mcp. It decides nothing, and holds no token: a [Source] adds that.
//
// Towards the issuer it speaks only the stateless version, in which every request stands alone. So the turn, the session
// and the process that serves the issuer can all change between two requests, and the client's connection lasts.
package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
)

const (
	// statelessVersion is the first version of the protocol without sessions. Versions are dates, so they compare as text.
	statelessVersion = "2026-07-28"
	// MethodCall is the Method of a tool call.
	MethodCall = "tools/call"
	methodList = "tools/list"
	// shutdownWait is how long open requests get to finish once the bridge is ending. It outlasts abandonWait.
	shutdownWait = 3 * time.Second

	instructions = "Each call of these tools gets a credential of its own, which you never see, " +
		"so do not look for passwords or log in. A call may wait for a person's yes, which you cannot give. " +
		"If one is refused, tell the person, and do not work around it."
)

var errOnlyTools = &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "This server offers only tools."}

// Request is a list or a call, as the issuer takes it.
type Request struct {
	Method string
	Params json.RawMessage
}

// Notice is a call's progress.
type Notice struct {
	Progress, Total float64
	Message         string
	// Waiting has no id unless the call waits for a person.
	Waiting struct {
		ApprovalID string `json:"approval_id"`
		// Consent is true for a question to the principal, and false for a policy's approval.
		Consent bool `json:"consent"`
	}
}

// SendFunc is [Endpoint.Send] in whichever turn is live. It calls notify one notice at a time, and not after it returns.
type SendFunc func(ctx context.Context, req Request, notify func(Notice)) (json.RawMessage, error)

// Source is a way to the issuer.
type Source interface {
	// SendMCP is a [SendFunc].
	SendMCP(ctx context.Context, req Request, notify func(Notice)) (json.RawMessage, error)
	// WatchTurns calls changed whenever the list of tools may have changed, until ctx ends.
	WatchTurns(ctx context.Context, changed func())
}

// Options describes a bridge.
type Options struct {
	Source  Source
	In      io.Reader
	Out     io.Writer
	Version string
	// Log writes a line for the person.
	Log func(format string, args ...any)
	// AdminFlags follow each `issuer admin` command that the person is told to run.
	AdminFlags string
}

type bridge struct {
	Options
	server *sdk.Server
	// rechecks holds a value if the client's list should be compared with the issuer's.
	rechecks chan struct{}

	mu sync.Mutex
	// known is what the client last heard of the list.
	known listState
}

// Serve answers one client until its input ends or ctx does. Calls that are then in progress are stopped, and say so.
func Serve(ctx context.Context, opts Options) (err error) {
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	serving, stop := context.WithCancel(ctx)
	defer stop()
	b := &bridge{Options: opts, rechecks: make(chan struct{}, 1)}
	b.server = sdk.NewServer(&sdk.Implementation{Name: "jit-issuer", Version: opts.Version}, &sdk.ServerOptions{
		Instructions: instructions, Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{ListChanged: true}},
	})
	b.server.AddReceivingMiddleware(b.route(serving))
	pipes := newStdio(opts.In, opts.Out, connected.Done())
	if _, err := b.server.Connect(connected, pipes, nil); err != nil {
		return err
	}
	go opts.Source.WatchTurns(serving, b.recheckList)
	go b.followList(serving)
	select {
	case <-ctx.Done():
	case err = <-pipes.ended:
	}
	stop()
	// The session is not waited for: a write to a client that has stopped reading never returns.
	pipes.awaitAnswers(shutdownWait)
	return err
}

// route serves the methods that the bridge offers, and none of the SDK's others.
func (b *bridge) route(serving context.Context) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, r sdk.Request) (sdk.Result, error) {
			if method == methodList { // It changes nothing, so it may finish while the bridge ends.
				return b.listTools(ctx, r.(*sdk.ListToolsRequest))
			}
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(serving, cancel)()
			switch method {
			case MethodCall:
				return b.callTool(ctx, r.(*sdk.CallToolRequest))
			case "initialize", "server/discover", "subscriptions/listen", "ping":
			default:
				if !strings.HasPrefix(method, "notifications/") {
					return nil, errOnlyTools
				}
			}
			return next(ctx, method, r)
		}
	}
}

type members = map[string]json.RawMessage

// result is the issuer's, by member. It is not decoded further, so that large numbers and unknown members arrive whole.
type result struct {
	sdk.ResultBase
	members members
}

func (r *result) MarshalJSON() ([]byte, error) { return json.Marshal(r.members) }

func (r *result) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, &r.members) }

// get decodes a member, and leaves value alone if there is none.
func (r *result) get(member string, value any) { _ = json.Unmarshal(r.members[member], value) }

func (r *result) set(member string, value any) {
	r.members[member], _ = json.Marshal(value) // The callers' values always encode.
}

// forVersion returns the result as a client of that version takes it.
func (r *result) forVersion(version string) *result {
	if version < statelessVersion {
		delete(r.members, "resultType")
	}
	return r
}

// send makes a request of the stateless version.
func (send SendFunc) send(ctx context.Context, method string, params any, notify func(Notice)) (*result, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // The escapes would count against the issuer's limit.
	if err := encoder.Encode(params); err != nil {
		return nil, err
	}
	text, err := send(ctx, Request{method, encoded.Bytes()}, notify)
	if err != nil {
		return nil, err
	}
	r := &result{}
	if json.Unmarshal(text, r) != nil || r.members == nil {
		return nil, errors.New("the issuer's result is not a JSON object")
	}
	return r, nil
}

// statelessMeta returns the _meta that every request of the stateless version needs.
func statelessMeta(elicitation *sdk.ElicitationCapabilities) sdk.Meta {
	capabilities := map[string]any{}
	if elicitation != nil {
		capabilities["elicitation"] = elicitation
	}
	return sdk.Meta{sdk.MetaKeyProtocolVersion: statelessVersion, sdk.MetaKeyClientCapabilities: capabilities}
}

// explain returns an error's text, which ends with the issuer's reason if it has one.
func explain(err error) string {
	if reason := client.Reason(err); reason != "" {
		return fmt.Sprintf("%v (%s)", err, reason)
	}
	return err.Error()
}
