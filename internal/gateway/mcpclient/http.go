package mcpclient

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// streamWait is how long the start of a session waits for the headers of the stream of notices. Some servers send none
// before their first event.
const streamWait = 2 * time.Second

// delivery is what became of one request of ours over HTTP. Other requests of its session may fare otherwise meanwhile,
// such as the answer to a question.
type delivery struct {
	connected atomic.Bool
	status    atomic.Int64
}

type deliveryKey struct{}

// track returns a context for the request that d is about.
func (d *delivery) track(ctx context.Context) context.Context {
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { d.connected.Store(true) }}
	return httptrace.WithClientTrace(context.WithValue(ctx, deliveryKey{}, d), trace)
}

// mayRepeat reports whether the request never left, or was turned away for what a new connection may mend: the server
// wants a newer secret, or has forgotten the session, which many say with 400.
func (d *delivery) mayRepeat(hasSession bool) bool {
	status := d.status.Load()
	sessionIsGone := hasSession && (status == http.StatusNotFound || status == http.StatusBadRequest)
	return !d.connected.Load() || status == http.StatusUnauthorized || sessionIsGone
}

// wasRefused reports whether the server has said that it will not act on the request.
func (d *delivery) wasRefused() bool {
	status := d.status.Load()
	return status >= http.StatusMultipleChoices && status < http.StatusInternalServerError && status != http.StatusRequestTimeout
}

// accountRefused ends a connection whose server has answered 401 to an account that must be connected again.
type accountRefused struct{ error }

func (a accountRefused) Unwrap() error { return a.error }

// httpTransport sends the SDK's requests by the connection's route, until open ends, and inspects the replies.
type httpTransport struct {
	conn *conn
	open context.Context
}

func (t httpTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	stop := context.AfterFunc(t.open, cancel)
	release := func() {
		stop()
		cancel()
	}
	wantsNotices := req.Method == http.MethodGet && req.Header.Get("Last-Event-Id") == ""
	if wantsNotices {
		defer time.AfterFunc(streamWait, cancel).Stop()
	}
	reply, err := t.conn.route.Send(req.WithContext(ctx))
	isStream := err == nil && reply.StatusCode == http.StatusOK && mcpwire.IsEventStream(reply.Header.Get("Content-Type"))
	if wantsNotices && !isStream {
		// The SDK would give the session up, though calls work without this stream.
		release()
		if err == nil {
			_ = reply.Body.Close()
		}
		return &http.Response{StatusCode: http.StatusMethodNotAllowed, Body: http.NoBody, Request: req}, nil
	}
	d, tracked := ctx.Value(deliveryKey{}).(*delivery)
	if why := refusal.Of(err); why != nil && why.Reason == refusal.AccountNotConnected {
		if tracked {
			d.status.CompareAndSwap(0, http.StatusUnauthorized)
		}
		t.conn.end(accountRefused{why}) // The SDK would keep only its text.
	}
	if err != nil {
		release()
		return nil, err
	}
	if req.Method == http.MethodPost {
		t.conn.status.Store(int64(reply.StatusCode))
	}
	// The first is the request itself. A resumption or a cancellation may follow in its context.
	if tracked {
		d.status.CompareAndSwap(0, int64(reply.StatusCode))
	}
	reply.Header.Del("Location") // It may hold the secret, and an error would quote it.
	raw := reply.Body
	reply.Body = body{t.conn.endIfTooLarge(t.conn.editor().Body(raw, reply.Header.Get("Content-Type"))), func() error {
		defer release()
		return raw.Close()
	}}
	return reply, nil
}

type body struct {
	io.Reader
	close func() error
}

func (b body) Close() error { return b.close() }
