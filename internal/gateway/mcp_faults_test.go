package gateway_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

// inFrontOf starts a proxy, in which answer may reply in the server's place, and reports whether it has.
func inFrontOf(t *testing.T, up *toolserver.Server, answer func(w http.ResponseWriter, body string) bool) *httptest.Server {
	target, err := url.Parse(up.URL)
	expect.OK(t, err)
	pass := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); !answer(w, string(body)) {
			pass.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() { stopAtOnce(proxy) })
	return proxy
}

func stopAtOnce(server *httptest.Server) {
	_ = server.Listener.Close()
	server.CloseClientConnections()
	server.Close()
}

func TestUnansweredCallIsNotReportedDead(t *testing.T) {
	t.Parallel()
	up := toolserver.StartHTTP(t, false)
	// Asking nothing, it says that it is still at work.
	up.AddTool(&mcp.Tool{Name: "slow", InputSchema: apitest.Object{"type": "object"}}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{RequestState: "working", InputRequests: mcp.InputRequestMap{}}, nil
	})
	proxy := inFrontOf(t, up, func(w http.ResponseWriter, body string) bool {
		switch {
		case strings.Contains(body, "a timeout"):
			w.WriteHeader(http.StatusGatewayTimeout)
		case strings.Contains(body, "a broken stream"):
			w.Header().Set("Content-Type", "text/event-stream")
		case strings.Contains(body, "an unknown encoding"):
			w.Header().Set("Content-Encoding", "br")
			_, _ = io.WriteString(w, "working")
		case strings.Contains(body, "a refusal"):
			w.WriteHeader(http.StatusForbidden)
		default:
			return false
		}
		return true
	})
	b := startBehind(t, withTools(overHTTP(proxy.URL, ""), "echo", "slow"))
	call := func(tool, text, phrase string, mayGoOn bool) {
		t.Helper()
		alice := b.connect(t, "alice", mcptest.Newer)
		alice.Call(tool, `{"text":"`+text+`"}`).Failed(phrase)
		if receipt := b.complete(alice); strings.Contains(receipt.Text("leases.0.caveat"), "may still carry it out") != mayGoOn {
			t.Errorf("after %s, the receipt is %s", text, receipt.Body)
		}
	}
	call("echo", "a timeout", "may have taken effect", true)
	call("echo", "a broken stream", "may have taken effect", true)
	call("echo", "an unknown encoding", "", true)
	call("slow", "a long wait", "given up", true)
	call("echo", "a refusal", "", false)
	b.connect(t, "alice", mcptest.Newer).Call("echo", `{}`).OK()
	stopAtOnce(proxy)
	call("echo", "the server's end", "nothing was done", false)
}

func TestCallOfAKilledIssuerIsNotReportedDead(t *testing.T) {
	t.Parallel()
	up := toolserver.StartHTTP(t, false)
	site := newSite(t, withTools(overHTTP(up.URL, ""), "hang", "echo"))
	pinAll(t, site)
	b, issuer := startProcess(t, site)
	alice, sibling := b.connect(t, "alice", mcptest.Newer), b.connect(t, "alice", mcptest.Newer)
	sibling.Call("echo", `{}`).OK()
	alice.Start("hang", `{}`)
	receive(t, up.Hanging)
	issuer.Stop(os.Kill)
	site.Start(t)
	if receipt := b.complete(alice); !strings.Contains(receipt.Text("leases.0.caveat"), "may still carry it out") {
		t.Errorf("the receipt is %s", receipt.Body)
	}
	b.complete(sibling).Has("leases.0.state", "ended", "leases.0.caveat", "")
}

// A server's token may expire while the user answers its question.
func TestCallThatHasBegunIsNotRepeated(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	proxy := inFrontOf(t, toolserver.StartHTTP(t, true), func(w http.ResponseWriter, body string) bool {
		if strings.Contains(body, "tools/call") {
			calls.Add(1)
		}
		// The server would not end a session whose question is open, so it is spared the DELETE too.
		refused := strings.Contains(body, `"accept"`) || body == ""
		if refused {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return refused
	})
	b := startBehind(t, withTools(overHTTP(proxy.URL, ""), "ask"))
	if b.connect(t, "alice", mcptest.Newer).Call("ask", `{"text":"sure?"}`).Failed("may have taken effect"); calls.Load() != 1 {
		t.Errorf("the server got %d calls", calls.Load())
	}
}

// The list must reach its limit of size before that of time, and megabytes are slow under the race detector. So the
// test runs alone, and writes the pages without the SDK.
func TestEndlessListIsRefused(t *testing.T) {
	var pages atomic.Int64
	padding := strings.Repeat(".", 500_000)
	proxy := inFrontOf(t, toolserver.StartHTTP(t, false), func(w http.ResponseWriter, body string) bool {
		var request struct{ ID json.RawMessage }
		if !strings.Contains(body, "tools/list") || json.Unmarshal([]byte(body), &request) != nil {
			return false
		}
		page := pages.Add(1)
		if page > 20 {
			http.Error(w, "the list was read on", http.StatusBadGateway)
			return true
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{"tools":[],"nextCursor":"%d","padding":"%s"}}`, request.ID, page, padding)
		return true
	})
	expectCheck(t, newSite(t, withTools(overHTTP(proxy.URL, ""), "echo")), "take more than")
}

// The policy reloads later than the pins do, or not at all once a backend has changed.
func TestFormerReadWaitsForTheReload(t *testing.T) {
	t.Parallel()
	up := toolserver.StartHTTP(t, false)
	b := startBehind(t, withTools(overHTTP(up.URL, "recheck: 1ns"), "echo", "whoami"))
	alice := b.connect(t, "alice", mcptest.Newer)
	alice.Call("echo", `{}`).OK()
	config, err := os.ReadFile(b.site.ConfigPath)
	expect.OK(t, err)
	b.site.Write(t, "issuer.yaml", strings.Replace(string(config), "1ns", "2ns", 1))
	expect.Error(t, b.site.Server.Reload(), "restart")
	up.RemoveTools("echo")
	pinAll(t, b.site)
	alice.List()
	for _, name := range []string{"echo", "whoami"} {
		up.AddTool(&mcp.Tool{Name: name, InputSchema: apitest.Object{"type": "object"}}, toolserver.Answer("written"))
	}
	pinAll(t, b.site)
	expect.Error(t, alice.Call("echo", `{}`).Err, "no tool")
	alice.Call("whoami", `{}`).OK("written")

	b.site.Write(t, "issuer.yaml", string(config))
	expect.OK(t, b.site.Server.Reload())
	alice.Call("echo", `{}`).OK("written")
}
