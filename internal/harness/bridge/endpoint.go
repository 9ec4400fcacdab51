package bridge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	// maxSilence is how long the issuer may say nothing. It sends a notice every 5 s once it has decided a call.
	maxSilence = time.Minute
	// drainWait lets the end of a reply be read after its result, so that the connection can be used again.
	drainWait       = time.Second
	maxRefusalBytes = 64 << 10
	// maxMessageBytes is the issuer's limit. It hangs up on much more, which would look like an outage.
	maxMessageBytes = 256 << 10
	// waitingKey is the member of a notice's _meta that says what its call waits for. Unlike the message,
	// no tool can write it.
	waitingKey = "jit-issuer/waiting"
)

// Endpoint is an issuer's POST /mcp.
type Endpoint struct {
	// URL is the issuer's.
	URL string
	// Key is the one that the turn's token is bound to, or nil for a bearer token.
	Key       *tokens.Key
	Transport http.RoundTripper
}

// Send makes one request with a turn's token, and returns its result. Ending ctx cancels it. An error is a
// [*client.Error], a [*jsonrpc.Error], the cause of ctx's end, or matches [client.ErrUnreachable].
func (e Endpoint) Send(ctx context.Context, token secret.Value, req Request, notify func(Notice)) (json.RawMessage, error) {
	switch {
	case req.Method != methodList && req.Method != MethodCall:
		return nil, errOnlyTools
	case len(req.Params) > maxMessageBytes:
		return nil, &client.Error{Reason: "too_large", Message: fmt.Sprintf(
			"A call may have %d KiB at most; send less at once.", maxMessageBytes>>10)}
	}
	posting, hangUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { hangUp(context.Cause(ctx)) })()
	silence := time.AfterFunc(maxSilence, func() {
		hangUp(fmt.Errorf("%w: %s said nothing for %v", client.ErrUnreachable, e.URL, maxSilence))
	})
	defer silence.Stop()
	post := &signedPost{Endpoint: e, token: token}
	result, err := post.exchange(posting, req, func(n Notice) {
		silence.Reset(maxSilence)
		notify(n)
	})
	if err != nil {
		hangUp(err)
		return nil, context.Cause(posting)
	}
	time.AfterFunc(drainWait, func() { hangUp(nil) })
	return result, nil
}

// signedPost is the HTTP side of one request.
type signedPost struct {
	Endpoint
	token secret.Value
	// failure is why no reply of the protocol came. The SDK would keep only the status.
	failure error
}

// exchange uses the SDK's transport without its client, which would add a handshake and decode the result.
func (p *signedPost) exchange(ctx context.Context, req Request, notify func(Notice)) (json.RawMessage, error) {
	conn, err := (&sdk.StreamableClientTransport{
		Endpoint: strings.TrimSuffix(p.URL, "/") + "/mcp", HTTPClient: &http.Client{Transport: p}, MaxRetries: -1,
	}).Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	id, _ := jsonrpc.MakeID("1") // A string is an id.
	if err := conn.Write(ctx, &jsonrpc.Request{ID: id, Method: req.Method, Params: req.Params}); err != nil {
		//nolint:errorlint // Wrapped, the SDK's error would pass for the issuer's answer.
		return nil, cmp.Or(p.failure, fmt.Errorf("%w: %v", client.ErrUnreachable, err))
	}
	for {
		message, err := conn.Read(ctx)
		switch message := message.(type) {
		case *jsonrpc.Request:
			var progress struct {
				Notice
				Meta map[string]json.RawMessage `json:"_meta"`
			}
			if message.Method == "notifications/progress" && json.Unmarshal(message.Params, &progress) == nil {
				_ = json.Unmarshal(progress.Meta[waitingKey], &progress.Waiting) // Most notices have none.
				notify(progress.Notice)
			}
			continue
		case *jsonrpc.Response:
			if _, answered := errors.AsType[*jsonrpc.Error](message.Error); answered || message.Error == nil {
				return message.Result, message.Error
			}
			err = message.Error
		}
		return nil, fmt.Errorf("%w: its reply broke off (%w), and what was asked may have taken effect", client.ErrUnreachable, err)
	}
}

// RoundTrip signs a request. It fails for any reply but a success, so no redirect is followed.
func (p *signedPost) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+p.token.Reveal())
	if p.Key != nil {
		proof, err := p.Key.Proof(r.Method, r.URL.String(), p.token.Reveal(), time.Now())
		if err != nil {
			return nil, errors.Join(err, r.Body.Close())
		}
		r.Header.Set("Authorization", "DPoP "+p.token.Reveal())
		r.Header.Set("DPoP", proof)
	}
	resp, err := p.Transport.RoundTrip(r)
	switch {
	case err != nil:
		p.failure = fmt.Errorf("%w at %s: %w", client.ErrUnreachable, p.URL, err)
	case resp.StatusCode == http.StatusOK:
		return resp, nil
	default:
		defer resp.Body.Close()
		p.failure = p.refusalIn(resp)
	}
	return nil, p.failure
}

func (p *signedPost) refusalIn(resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxRefusalBytes)) // What is cut short does not parse.
	var refused api.Error
	var reply struct{ Error *jsonrpc.Error }
	switch {
	case json.Unmarshal(body, &refused) == nil && refused.Reason != "" && resp.StatusCode != http.StatusNotFound:
		return &client.Error{Reason: refused.Reason, Message: refused.Description}
	case json.Unmarshal(body, &reply) == nil && reply.Error != nil:
		return reply.Error
	}
	return fmt.Errorf("%w: %s answered %s, and not as an issuer with MCP would", client.ErrUnreachable, p.URL, resp.Status)
}
