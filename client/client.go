// Package client is how a harness written in Go talks to the issuer.
//
// The front end opens a [Session] for a task, and a [Turn] for each message of its user. Each tool call then runs
// inside [Turn.Do], which gets a credential for that call alone, and releases it however the call ends.
//
// A small harness does all three with one Client. To limit what each part can do, give the front end, the agent loop
// and the tool runner a Client each. Name the receiving Client's [Client.Thumbprint] as the holder of a token, and hand
// it only that token.
//
// Leases, sessions and turns print without their secrets.
package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	requestTimeout = 90 * time.Second
	maxReplyBytes  = 64 << 20
	attempts       = 3
	// endTimeout bounds an end or a release, which goes on after its context is cancelled.
	endTimeout = 15 * time.Second
)

// Config says how to reach the issuer.
type Config struct {
	// URL is the issuer's url setting.
	URL string
	// Key proves that this Client holds its tokens. By default it is a new one, kept in memory.
	Key *tokens.Key
	// Bearer uses no key, for an agent whose provider has allow_bearer.
	Bearer bool
	// HTTPClient is for a private CA or a proxy. Redirects are never followed.
	HTTPClient *http.Client
	// AllowPlainHTTP allows an http URL off loopback.
	AllowPlainHTTP bool
	// OnApproval, if set, is told when a call starts to wait for a person: once for the principal's consent, with the
	// id of the [Question], and once for an approval. A call may need both.
	OnApproval func(call Call, approvalID string)
}

// Client is one holder of tokens. It is safe for concurrent use, as are the
// sessions, turns and leases that it returns.
type Client struct {
	url        string
	key        *tokens.Key
	http       *http.Client
	onApproval func(Call, string)
}

// New returns a Client. It uses no network.
func New(cfg Config) (_ *Client, err error) {
	if err := setting.CheckURL("the issuer's URL", cfg.URL, true); err != nil {
		return nil, err
	}
	if !cfg.AllowPlainHTTP && setting.IsPlainOffLoopback(cfg.URL) {
		return nil, fmt.Errorf("%s is plain HTTP off loopback; use https, or set Config.AllowPlainHTTP", cfg.URL)
	}
	c := &Client{url: strings.TrimSuffix(cfg.URL, "/"), key: cfg.Key, http: &http.Client{}, onApproval: cfg.OnApproval}
	if cfg.HTTPClient != nil {
		*c.http = *cfg.HTTPClient
	}
	c.http.CheckRedirect = setting.NoRedirects
	switch {
	case cfg.Bearer && cfg.Key != nil:
		return nil, errors.New("set Key or Bearer, not both")
	case !cfg.Bearer && cfg.Key == nil:
		c.key, err = tokens.NewKey()
	}
	return c, err
}

// Thumbprint names this Client's key to whoever asks for a token on its behalf.
// It is empty for a bearer.
func (c *Client) Thumbprint() string {
	if c.key == nil {
		return ""
	}
	return c.key.Thumbprint()
}

// Error is a refusal by the issuer. Its text is a sentence that a model can act on.
type Error struct {
	// Reason is stable: policy_denied, outside_intent, turn_ended and so on.
	Reason string
	// Message is the error's text.
	Message string
	// Rules names the policy's rules behind the refusal.
	Rules []string
	// RetryAfter is set if the same request may succeed later.
	RetryAfter time.Duration
	// ConnectURL comes with account_not_connected. Show it to the principal, who connects their account there.
	ConnectURL string

	approvalID string
}

func (e *Error) Error() string { return e.Message }

// Reason returns the reason of the refusal that err is, or "" for any other error.
func Reason(err error) string {
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Reason
	}
	return ""
}

// ErrUnreachable matches an error for which no answer came from the issuer.
var ErrUnreachable = errors.New("the issuer is unreachable")

// request is one call of the API, with a JSON body, a form or neither.
type request struct {
	method, path string
	token        secret.Value
	body         any
	form, query  url.Values
	// repeatable says that the request is safe to send again if its reply is lost.
	repeatable bool
}

// call sends a request, and retries it a few times if the issuer is busy, or if it is repeatable and got no answer.
func (c *Client) call(ctx context.Context, req request, reply any) error {
	for attempt := 1; ; attempt++ {
		err := c.send(ctx, req, reply)
		var pause time.Duration
		switch reason := Reason(err); {
		case err == nil || attempt == attempts:
			return err
		case reason == "overloaded", reason == "rate_limited", reason == "unavailable" && req.repeatable,
			reason == "in_progress" && req.path == sessionsPath: // An admin's revocation is under way.
			pause = time.Second
		case errors.Is(err, ErrUnreachable) && req.repeatable:
			pause = time.Duration(attempt) * 50 * time.Millisecond
		default:
			return err
		}
		if sleep.For(ctx, pause) != nil {
			return errors.Join(err, ctx.Err())
		}
	}
}

func (c *Client) send(ctx context.Context, req request, reply any) error {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r, err := c.build(bounded, req)
	if err != nil {
		return err
	}
	resp, err := c.http.Do(r)
	var text []byte
	if err == nil {
		defer resp.Body.Close()
		text, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	if resp.StatusCode/100 == 2 && json.Unmarshal(text, reply) == nil {
		if receipt, ok := reply.(*Receipt); ok {
			receipt.Settled = resp.StatusCode == http.StatusOK
		}
		return nil
	}
	var refused api.Error
	if json.Unmarshal(text, &refused) != nil || refused.Reason == "" {
		return fmt.Errorf("%w: %s answered %s, and not as an issuer would", ErrUnreachable, c.url, resp.Status)
	}
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // None is zero.
	return &Error{
		Reason: refused.Reason, Message: refused.Description, Rules: refused.Rules, ConnectURL: refused.ConnectURL,
		RetryAfter: time.Duration(seconds) * time.Second, approvalID: refused.ApprovalID,
	}
}

func (c *Client) build(ctx context.Context, req request) (*http.Request, error) {
	body, kind := []byte(req.form.Encode()), "application/x-www-form-urlencoded"
	if req.body != nil {
		var err error
		if body, err = json.Marshal(req.body); err != nil {
			return nil, err
		}
		kind = "application/json"
	}
	r, err := http.NewRequestWithContext(ctx, req.method, c.url+req.path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.URL.RawQuery = req.query.Encode()
	if len(body) > 0 {
		r.Header.Set("Content-Type", kind)
	}
	scheme := "Bearer "
	if c.key != nil && req.path != revokePath {
		proof, err := c.key.Proof(req.method, c.url+req.path, req.token.Reveal(), time.Now())
		if err != nil {
			return nil, err
		}
		scheme = "DPoP "
		r.Header.Set("DPoP", proof)
	}
	if !req.token.IsZero() {
		r.Header.Set("Authorization", scheme+req.token.Reveal())
	}
	return r, nil
}

// end sends a request that ends a session, a turn, a lease or a yes. It goes ahead even if ctx is cancelled, since
// that is exactly when deferred cleanup runs.
func (c *Client) end(ctx context.Context, req request, reply any) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	req.method, req.repeatable = cmp.Or(req.method, http.MethodPost), true
	return c.call(ctx, req, reply)
}
