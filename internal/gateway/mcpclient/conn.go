package mcpclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
	"github.com/jitissuer/jit-issuer/internal/gateway/stdio"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	// startTimeout leaves a command time to install itself.
	startTimeout = 3 * time.Minute
	listTimeout  = 20 * time.Second
	// discoverWait is how long a command may say nothing to server/discover before it is taken for an older server.
	discoverWait = 5 * time.Second
	// exitGrace is how long a server has to end by itself, or to take the end of its session.
	exitGrace = time.Second

	// lastInitializeVersion is the last version of the protocol whose sessions start with initialize.
	lastInitializeVersion = "2025-11-25"
)

var (
	errIdle   = errors.New("the connection was idle")
	errClosed = errors.New("the server closed the connection")
)

// state says who has a connection.
type state int

const (
	opening state = iota
	busy
	idle
	// checking is a connection that Server.maintain has for a moment.
	checking
)

// conn is one session with the server: over HTTP, or with a process of its own. It has one request in flight at most, so
// whatever the server sends belongs to that one.
type conn struct {
	server *Server
	route  Route
	// ctx ends when the connection is of no more use, and its cause says why.
	ctx context.Context
	end context.CancelCauseFunc

	// state and usedAt are guarded by Server.mu.
	state  state
	usedAt time.Time

	// These belong to whoever has the connection.
	session  *mcp.ClientSession
	process  *stdio.Process
	listed   pins.Set
	listedAt time.Time
	// abort cuts the HTTP requests that are still open when the connection closes.
	abort context.CancelFunc

	// toolsChanged is set when the server says that its tools have changed.
	toolsChanged atomic.Bool
	// status is that of the latest POST's reply.
	status atomic.Int64
	// requests counts the server's own requests since the last of ours.
	requests atomic.Int64
	// received counts the bytes of all results.
	received atomic.Int64
	call     atomic.Pointer[inFlight]

	// mu guards mask, and the parts of the latest result that the SDK would not keep exactly.
	mu     sync.Mutex
	mask   func([]byte)
	result rawResult
}

type rawResult struct {
	Tools      []jsontext.Value `json:"tools"`
	Structured jsontext.Value   `json:"structuredContent"`
}

func (s *Server) newConn(route Route) *conn {
	c := &conn{server: s, route: route, mask: route.NewMask(), abort: func() {}}
	c.ctx, c.end = context.WithCancelCause(s.lifetime)
	return c
}

// connect starts a session, in the newest version that the server speaks.
func (c *conn) connect() error {
	timeout := listTimeout
	if c.route.Start != nil {
		timeout = startTimeout
	}
	ctx, cancel := context.WithTimeout(c.ctx, timeout)
	defer cancel()
	usedInitialize := c.server.usesInitialize.Load()
	silent, err := c.connectAs(ctx, usedInitialize, discoverWait)
	// The server may have been upgraded. Or a command may have died of server/discover, or been too slow for it.
	if err != nil && ctx.Err() == nil && (usedInitialize || c.process != nil) {
		c.disconnect(0)
		_, err = c.connectAs(ctx, !usedInitialize && !silent, timeout)
	}
	if err != nil {
		return err
	}
	c.server.usesInitialize.Store(c.session.InitializeResult().ProtocolVersion <= lastInitializeVersion)
	go func(session *mcp.ClientSession) { c.end(cmp.Or(session.Wait(), errClosed)) }(c.session)
	return nil
}

// connectAs makes one attempt, with initialize if old is set. silent says that a server on stdio did not answer
// server/discover within discoverTimeout.
func (c *conn) connectAs(ctx context.Context, old bool, discoverTimeout time.Duration) (silent bool, err error) {
	client := mcp.NewClient(&mcp.Implementation{Name: "jit-issuer", Version: "1"}, &mcp.ClientOptions{
		// These are the same for every client, since a server's tools may depend on them. Sampling and roots are left out.
		Capabilities: &mcp.ClientCapabilities{
			Elicitation: &mcp.ElicitationCapabilities{Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{}},
		},
		ElicitationHandler: func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return c.call.Load().ask(ctx, req.Params)
		},
		// Having a handler makes the SDK subscribe. The notice itself is seen by inspect.
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {},
		MultiRoundTrip:         &mcp.MultiRoundTripOptions{Disabled: true},
	})
	client.AddSendingMiddleware(c.joinPages)
	var transport mcp.Transport
	if c.route.Start == nil {
		open, abort := context.WithCancel(context.Background())
		defer context.AfterFunc(ctx, abort)()
		c.abort = abort
		// The route knows the real address.
		transport = &mcp.StreamableClientTransport{
			Endpoint:   "http://upstream.invalid",
			HTTPClient: &http.Client{Transport: httpTransport{c, open}, CheckRedirect: setting.NoRedirects},
		}
	} else {
		if c.process, err = c.route.Start(); err != nil {
			return false, err
		}
		process := c.process
		defer context.AfterFunc(ctx, func() { process.Stop(0) })()
		transport = &mcp.IOTransport{Reader: io.NopCloser(c.endIfTooLarge(c.editor().Lines(process.Out))), Writer: process.In}
		client.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				if method != "server/discover" {
					return next(ctx, method, req)
				}
				ctx, cancel := context.WithTimeout(ctx, discoverTimeout)
				defer cancel()
				result, err := next(ctx, method, req)
				silent = ctx.Err() != nil
				return result, err
			}
		})
	}
	var options mcp.ClientSessionOptions
	if old {
		options.ProtocolVersion = lastInitializeVersion
	}
	c.session, err = client.Connect(ctx, transport, &options)
	return silent, err
}

// requestContext returns the context for a request of ours. It has none of parent's values, which may be the SDK's own
// for another session. It ends with parent, or a moment after done: the end of a reply may still be on its way, and
// cutting that would close the TCP connection.
func (c *conn) requestContext(parent context.Context) (_ context.Context, done func()) {
	c.requests.Store(0)
	ctx, cancel := context.WithCancel(c.ctx)
	stop := context.AfterFunc(parent, cancel)
	return ctx, func() {
		stop()
		time.AfterFunc(exitGrace, cancel)
	}
}

// fail ends the connection, and returns the reason for the operator, with no secret in it. If the principal must
// connect their account again, it returns the refusal that says so.
func (c *conn) fail(err error) error {
	if refused, ok := errors.AsType[accountRefused](context.Cause(c.ctx)); ok {
		return refused.error
	}
	if cause := context.Cause(c.ctx); cause != nil && (errors.Is(err, context.Canceled) || errors.Is(cause, mcpwire.ErrTooLarge)) {
		err = cause
	}
	c.end(err)
	text := err.Error()
	switch status := c.status.Load(); {
	case errors.Is(err, mcpwire.ErrTooLarge):
		return err
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		text = fmt.Sprintf("the server answered %d; check its secret, as one that needs a sign-in in a browser cannot be used", status)
	case status >= http.StatusMultipleChoices:
		text = fmt.Sprintf("the server answered %d; check that the address is that of its streamable HTTP endpoint", status)
	case errors.Is(err, context.DeadlineExceeded):
		text = "the server did not answer in time"
	}
	text = fmt.Sprintf("%.500s", c.masked([]byte(strings.ReplaceAll(text, `Post "http://upstream.invalid": `, ""))))
	if c.process != nil {
		c.process.Stop(cancelGrace)
		if log := strings.TrimSpace(c.masked(c.process.Log())); log != "" {
			text += "; the server's log ends: " + log[max(0, len(log)-1000):]
		}
	}
	return errors.New(printable.Line(text))
}

func (c *conn) masked(text []byte) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mask(text)
	return string(text)
}

// close lets go of all that an ended connection has.
func (c *conn) close() {
	if errors.Is(context.Cause(c.ctx), errCut) {
		time.Sleep(cancelGrace) // The SDK sends its notice of the cancellation in the background.
	}
	c.disconnect(exitGrace)
}

func (c *conn) disconnect(grace time.Duration) {
	if c.process != nil {
		c.process.Stop(grace)
	}
	if c.session != nil {
		defer time.AfterFunc(grace, c.abort).Stop()
		_ = c.session.Close() // The server forgets a session that it is not told the end of.
	}
	c.abort()
}
