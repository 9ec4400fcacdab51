package mcpclient

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/jitissuer/jit-issuer/internal/gateway/mcpwire"
)

// streamWait is how long the start of a session waits for the headers of the stream of notices. Some servers send none
// before their first event.
const streamWait = 2 * time.Second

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
	if wantsNotices && (err != nil || reply.StatusCode != http.StatusOK || !mcpwire.IsEventStream(reply.Header.Get("Content-Type"))) {
		// The SDK would give the session up, though calls work without this stream.
		if release(); err == nil {
			_ = reply.Body.Close()
		}
		return &http.Response{StatusCode: http.StatusMethodNotAllowed, Body: http.NoBody, Request: req}, nil
	}
	if err != nil {
		release()
		return nil, err
	}
	if req.Method == http.MethodPost {
		t.conn.status.Store(int64(reply.StatusCode))
	}
	reply.Header.Del("Location") // It may hold the secret, and an error would quote it.
	raw := reply.Body
	reply.Body = body{t.conn.watch(t.conn.editor().Body(raw, reply.Header.Get("Content-Type"))), func() error {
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
