// Package mcp offers actions as MCP tools, to clients of both eras of the protocol. One call is one lease, which a
// tool.Runner uses and which ends with the call, so no client sees a credential. Package issuer decides every call.
//
// A client of the older era starts a session with initialize. One of the newer era (see newerEra) has no session, and
// answers a question by retrying its call. The comments here call them an older and a newer client.
//
// Each POST is served by itself, on any replica. What the older era keeps in a session is sealed into the session's id,
// and a message for a call that runs on another replica is passed on through the store.
package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/gateway/tool"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
)

const (
	// newerEra is the first version of the protocol without sessions. Versions are dates, so they compare as text.
	newerEra = "2026-07-28"
	// anyTool is the one tool that the SDK knows. Every call is renamed to it, since the tools differ by caller.
	anyTool = "any"
)

// Options is what a server needs.
type Options struct {
	// Config returns the configuration in force, which a reload replaces.
	Config func() *config.Config
	Issuer *issuer.Issuer
	Store  store.Store
	Sealer issuer.Sealer
	// Runners are by the name of their backend.
	Runners map[string]tool.Runner
	Log     *slog.Logger
}

// Server is one replica's MCP server.
type Server struct {
	Options
	handler http.Handler
	names   atomic.Pointer[catalogue]
	mail    *mailboxes
	unread  unread
	// connectSlots are for the calls that wait for their principal to connect an account.
	connectSlots throttle.Slots

	// lifetime ends at Close, which then waits for the calls.
	lifetime context.Context
	stop     context.CancelFunc
	calls    sync.WaitGroup
}

// New returns a server, whose Serve is an httpapi.MCPHandler.
func New(opts Options) *Server {
	s := &Server{
		Options: opts, mail: newMailboxes(opts), unread: unread{bytes: map[string]int{}}, connectSlots: throttle.NewSlots(maxConnecting),
	}
	s.lifetime, s.stop = context.WithCancel(context.Background())
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = cmp.Or(info.Main.Version, version)
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "jit-issuer", Version: version}, &sdk.ServerOptions{
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	server.AddTool(&sdk.Tool{Name: anyTool, InputSchema: map[string]any{"type": "object"}}, s.callTool)
	server.AddReceivingMiddleware(s.route)
	// The SDK's check of Host would refuse every request from a proxy on the same machine. Origin is checked instead.
	s.handler = sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server },
		&sdk.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true})
	return s
}

// Close stops the calls that are left, and waits until their leases have been released.
func (s *Server) Close() error {
	s.stop()
	s.calls.Wait()
	return nil
}

// message is what must be known of a JSON-RPC message before the SDK has it.
type message struct {
	ID     jsontext.Value `json:"id"`
	Method string         `json:"method"`
	Params jsontext.Value `json:"params"`
	Result jsontext.Value `json:"result"`
}

// request is one POST.
type request struct {
	message
	// ctx ends when the client hangs up.
	ctx    context.Context
	caller issuer.Caller
	// signedIn is true if the client showed a token of the login provider, and the server holds the turn for it.
	signedIn bool
	// freeSlot gives up the request's place among those that the replica is working on.
	freeSlot func()
	stream   *stream
	newer    bool
	// session is zero in the newer era, and for an older client that sends no id.
	session session
	// tool is the name that a call was made by.
	tool string
}

type requestKey struct{}

func requestOf(ctx context.Context) *request { return ctx.Value(requestKey{}).(*request) }

// Serve answers one message.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, body []byte, caller issuer.Caller, freeSlot func()) error {
	return s.serve(w, r, body, &request{caller: caller, freeSlot: freeSlot})
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, body []byte, req *request) error {
	req.ctx, req.newer = r.Context(), r.Header.Get("Mcp-Protocol-Version") >= newerEra
	caller := req.caller
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	invalid := s.read(req, r, body)
	// A list or a call has its caller checked in the transaction that decides it, which spares a commit.
	decides := invalid == nil && (req.Method == "tools/list" || req.Method == "tools/call")
	if !decides {
		if err := cmp.Or(s.Issuer.Confirm(req.ctx, caller), invalid); err != nil {
			return err
		}
	}
	switch req.Method {
	case "", "notifications/cancelled":
		if err := s.deliver(req); err != nil {
			return err
		}
		w.WriteHeader(http.StatusAccepted)
		return nil
	case "initialize":
		w.Header().Set(sessionHeader, s.openSession(req))
	}
	family := binding.RootID(caller.Token.Session)
	req.stream = &stream{ResponseWriter: w, countUnread: func(n int) { s.unread.add(family, n) }}
	if decides {
		if why := s.unread.check(family); why != nil {
			return s.Issuer.Throttled(caller.Token.Agents[0], why)
		}
		req.stream.check = func() error { return s.Issuer.Confirm(req.ctx, caller) }
	}
	r = r.WithContext(context.WithValue(req.ctx, requestKey{}, req))
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.handler.ServeHTTP(req.stream, r)
	return req.stream.close()
}

func (s *Server) read(req *request, r *http.Request, body []byte) error {
	err := json.Unmarshal(body, &req.message, jsontext.AllowInvalidUTF8(true))
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return refusal.New(refusal.InvalidRequest, "The message names a member twice.")
	case err != nil || req.Method == "" && req.ID == nil:
		return refusal.New(refusal.InvalidRequest, "The body must be one JSON-RPC message, and not a batch.")
	case req.newer || req.Method == "initialize":
		return nil
	}
	req.session, err = s.findSession(req, r.Header.Get(sessionHeader))
	return err
}

// route serves the methods that the server offers, and none of the SDK's others.
func (s *Server) route(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, r sdk.Request) (_ sdk.Result, err error) {
		defer s.recoverInto(&err)
		switch method {
		case "tools/list":
			return s.listTools(requestOf(ctx), r.(*sdk.ListToolsRequest).Params)
		case "tools/call":
			params := r.(*sdk.CallToolRequest).Params
			requestOf(ctx).tool, params.Name = params.Name, anyTool
		case "initialize", "server/discover", "ping":
		default:
			if !strings.HasPrefix(method, "notifications/") {
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "This server offers only tools."}
			}
		}
		return next(ctx, method, r)
	}
}

// recoverInto turns a panic into an error, where net/http is not there to do so.
func (s *Server) recoverInto(err *error) {
	if p := recover(); p != nil {
		s.Log.Error("an MCP request failed", "panic", p, "stack", string(debug.Stack()))
		*err = errors.New("the issuer failed; tell the operator")
	}
}
