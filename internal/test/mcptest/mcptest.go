// Package mcptest connects the official Go SDK's client to an issuer's /mcp.
package mcptest

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// The versions that Codex and Claude Code speak over HTTP.
const (
	Older = "2025-06-18"
	Newer = "2026-07-28"
)

// EachEra runs a subtest for each era of the protocol.
func EachEra(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range []string{Older, Newer} {
		t.Run(version, func(t *testing.T) { test(t, version) })
	}
}

// Client is a connection. Its methods fail the test on an error of the protocol.
type Client struct {
	*sdk.ClientSession
	t      testing.TB
	holder atomic.Pointer[apitest.Holder]
	// Via, if set, changes each request once it is signed, as a load balancer would.
	Via atomic.Pointer[func(*http.Request)]
}

// Connect connects to the issuer at url, with a turn token, until the test ends. opts may be nil.
func Connect(t testing.TB, url string, turn apitest.Holder, version string, opts *sdk.ClientOptions) *Client {
	t.Helper()
	c := &Client{t: t}
	c.Hold(turn)
	transport := &sdk.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: &http.Client{Transport: c}, MaxRetries: -1}
	var err error
	c.ClientSession, err = sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, opts).
		Connect(t.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
	expect.OK(t, err)
	t.Cleanup(func() { _ = c.Close() })
	if got := c.InitializeResult().ProtocolVersion; got != version {
		t.Fatalf("the connection speaks %s, want %s", got, version)
	}
	return c
}

// Hold replaces the token that later requests carry.
func (c *Client) Hold(turn apitest.Holder) { c.holder.Store(&turn) }

// Authorize gives a request the token, and a proof if the token has a key.
func Authorize(r *http.Request, as apitest.Holder) error {
	if as.Key == nil {
		r.Header.Set("Authorization", "Bearer "+as.Token)
		return nil
	}
	proof, err := as.Key.Proof(r.Method, r.URL.String(), as.Token, time.Now())
	r.Header.Set("Authorization", "DPoP "+as.Token)
	r.Header.Set("DPoP", proof)
	return err
}

// RoundTrip implements http.RoundTripper.
func (c *Client) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if err := Authorize(r, *c.holder.Load()); err != nil {
		return nil, err
	}
	if via := c.Via.Load(); via != nil {
		(*via)(r)
	}
	return http.DefaultTransport.RoundTrip(r)
}

// List returns the tools of every page, by name.
func (c *Client) List() map[string]*sdk.Tool {
	c.t.Helper()
	tools := map[string]*sdk.Tool{}
	for tool, err := range c.Tools(c.t.Context(), nil) {
		expect.OK(c.t, err)
		tools[tool.Name] = tool
	}
	return tools
}

// Call calls a tool with the text of a JSON object.
func (c *Client) Call(tool, arguments string) Result {
	c.t.Helper()
	return <-c.Start(tool, arguments)
}

// Start is Call in the background. The call asks for progress.
func (c *Client) Start(tool, arguments string) <-chan Result {
	done := make(chan Result, 1)
	params := &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments), Meta: sdk.Meta{"progressToken": tool}}
	go func() { done <- c.Send(params) }()
	return done
}

// Send makes a call as it is written.
func (c *Client) Send(params *sdk.CallToolParams) Result {
	result, err := c.CallTool(c.t.Context(), params)
	return Result{result, err, c.t}
}

// Result is what a call came to.
type Result struct {
	*sdk.CallToolResult
	Err error
	t   testing.TB
}

// Text returns all the result's text.
func (r Result) Text() string {
	r.t.Helper()
	expect.OK(r.t, r.Err)
	var texts []string
	for _, content := range r.Content {
		if text, ok := content.(*sdk.TextContent); ok {
			texts = append(texts, text.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// OK requires a success whose text has each of the phrases.
func (r Result) OK(phrases ...string) Result {
	r.t.Helper()
	return r.want(false, phrases)
}

// Failed requires an isError result whose text has each of the phrases.
func (r Result) Failed(phrases ...string) Result {
	r.t.Helper()
	return r.want(true, phrases)
}

func (r Result) want(isError bool, phrases []string) Result {
	r.t.Helper()
	text := r.Text()
	ok := r.IsError == isError
	for _, phrase := range phrases {
		ok = ok && strings.Contains(text, phrase)
	}
	if !ok {
		r.t.Errorf("got isError=%v %.900q, want isError=%v with %q", r.IsError, text, isError, phrases)
	}
	return r
}

// Lease returns a member of what the result says of its lease, such as state.
func (r Result) Lease(member string) string {
	lease, _ := r.Meta["jit-issuer/lease"].(map[string]any)
	text, _ := lease[member].(string)
	return text
}

// Eventually waits for what another goroutine or replica does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(15 * time.Second); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still not so: %s", what)
		}
	}
}
