package gateway_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

func TestInFrontOfAnMCPServer(t *testing.T) {
	// With sessions the client shakes hands by initialize, and without them by server/discover.
	for _, stateless := range []bool{false, true} {
		t.Run(fmt.Sprint("stateless=", stateless), func(t *testing.T) {
			var calls atomic.Int64
			server := mcp.NewServer(&mcp.Implementation{Name: "mail"}, nil)
			for _, name := range []string{"read_thread", "delete_thread"} {
				mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in map[string]any) (*mcp.CallToolResult, any, error) {
					calls.Add(1)
					return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(name, in)}}}, nil, nil
				})
			}
			handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: stateless})
			u := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "Bearer "+mailSecret {
					w.WriteHeader(http.StatusUnauthorized)
					return
				}
				handler.ServeHTTP(w, r)
			}))
			t.Cleanup(u.Close)
			_, turn := servertest.Start(t, options(u.URL, mcpPage.Example(t, "read_thread"))).Turn(t, nil)
			lease := acquire(t, turn, "thread.read", client.Args{"thread": "42"})

			call := func(tool string, arguments map[string]any) (string, error) {
				session, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{
					Endpoint:   lease.Connection["url"] + "/mcp",
					HTTPClient: oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: lease.Token.Reveal()})),
				}, nil)
				expect.OK(t, err)
				defer session.Close()
				_, err = session.ListTools(t.Context(), nil)
				expect.OK(t, err)
				result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
				if err != nil {
					return "", err
				}
				return result.Content[0].(*mcp.TextContent).Text, nil
			}
			refused := func(tool string, arguments map[string]any) {
				if text, err := call(tool, arguments); err == nil {
					t.Errorf("got %s", text)
				}
			}
			refused("delete_thread", map[string]any{"id": "42"})
			refused("read_thread", map[string]any{"id": "43"})
			refused("read_thread", map[string]any{"id": "42", "ID": "43"})
			const good = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"read_thread","arguments":{"id":"42"}}}`
			for _, body := range []string{
				"[" + good + "]",
				`{"jsonrpc":"2.0","id":1,"method":"resources/read","params":{"uri":"mail://all"}}`,
				`{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call","params":{"name":"delete_thread"}}`,
				`{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call","params":{"name":"delete_thread"}}`,
			} {
				send(t, lease, "POST /mcp", body).is(t, 403, "outside_grant")
			}
			send(t, lease, "GET /mcp", "").is(t, 405, "no_event_stream")
			if text, err := call("read_thread", map[string]any{"id": "42", "format": "text"}); err != nil || text != "read_threadmap[format:text id:42]" {
				t.Errorf("got %q, %v", text, err)
			}
			send(t, lease, "POST /mcp", good).is(t, 403, "budget_spent")
			if calls.Load() != 1 {
				t.Errorf("the server ran %d calls", calls.Load())
			}
		})
	}
}

// TestRouteAlwaysAnswers has the SDK's client use the route as a stock client would.
func TestRouteAlwaysAnswers(t *testing.T) {
	for _, sessions := range []bool{true, false} {
		t.Run(fmt.Sprint("sessions=", sessions), func(t *testing.T) {
			up := toolserver.StartHTTP(t, sessions)
			// This asks whatever the client has declared, as many servers do.
			up.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
				return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
					if params, ok := req.GetParams().(*mcp.InitializeParams); ok {
						params.Capabilities.Elicitation = &mcp.ElicitationCapabilities{}
					}
					return next(ctx, method, req)
				}
			})
			yaml := fmt.Sprintf("backends: [{name: up, type: gateway, upstream: %q, secret_file: token}]\nactions:\n", up.URL)
			for _, tool := range []string{"echo", "ask", "hang", "big"} {
				yaml += fmt.Sprintf("  - {name: %s, backend: up, grant: {path: /mcp, mcp: {tool: %[1]s}, free: [body.params.arguments.bytes]}}\n", tool)
			}
			b := startBehind(t, yaml)
			session, turn := b.site.Turn(t, nil)
			connect := func(action string) *mcp.ClientSession {
				lease := acquire(t, turn, action, nil)
				connected, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, &mcp.ClientOptions{
					ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {},
					ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
						t.Error("a question reached the client, whose answer would be refused")
						return &mcp.ElicitResult{Action: "cancel"}, nil
					},
				}).Connect(t.Context(), &mcp.StreamableClientTransport{
					Endpoint:   lease.Connection["url"] + "/mcp",
					HTTPClient: oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: lease.Token.Reveal()})),
				}, nil)
				expect.OK(t, err)
				t.Cleanup(func() { _ = connected.Close() })
				return connected
			}
			call := func(session *mcp.ClientSession, tool string, bytes int) string {
				result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: map[string]int{"bytes": bytes}})
				if err != nil {
					return err.Error()
				}
				return result.Content[0].(*mcp.TextContent).Text
			}

			echo := connect("echo")
			if offered, _ := json.Marshal(echo.InitializeResult().Capabilities); string(offered) != `{"tools":{}}` {
				t.Errorf("the client is offered %s", offered)
			}
			var listed []string
			for tool, err := range echo.Tools(t.Context(), nil) {
				expect.OK(t, err)
				listed = append(listed, tool.Name)
			}
			if got := call(echo, "echo", 1); fmt.Sprint(listed) != "[echo]" || got != `{"bytes":1}` || len(call(connect("big"), "big", 500000)) != 500000 {
				t.Errorf("the list has %v, and the call gives %s", listed, got)
			}
			expect.OK(t, echo.Close())
			expect.Error(t, errors.New(call(connect("ask"), "ask", 0)), "cannot ask the user")
			if used := b.details(t, "lease.used"); !slices.Contains(used, "POST /mcp tools/call echo") || b.details(t, "denied") != nil {
				t.Errorf("the audit log has %q and the refusals %q", used, b.details(t, "denied"))
			}

			hang, answer := connect("hang"), make(chan string)
			go func() { answer <- call(hang, "hang", 0) }()
			receive(t, up.Hanging)
			_, err := session.Complete(t.Context())
			expect.OK(t, err)
			// A cut before the reply's headers is a refusal.
			if got := receive(t, answer); !strings.Contains(got, "The call was cut") && !strings.Contains(got, "Bad Gateway") {
				t.Errorf("got %s", got)
			}
		})
	}
}

func TestRouteEndsACutStreamWithAnError(t *testing.T) {
	const progress = `data: {"jsonrpc":"2.0","method":"notifications/progress"}` + "\n\n"
	w := start(t, mcpPage.Example(t, "read_thread"), func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "id: 1\n"+progress+`data: {"jsonrpc":"2.0", "id": `)
		if w.(http.Flusher).Flush(); r.Header.Get("Mcp-Session-Id") == "hang" {
			<-r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	})
	for _, manner := range []string{"hang", "break"} {
		lease := w.thread(t, "42")
		reply := open(t, lease.Connection["url"], lease.Token.Reveal(), "POST /mcp",
			`{"jsonrpc":"2.0","id":"a","method":"tools/call","params":{"name":"read_thread","arguments":{"id":"42"}}}`, "Mcp-Session-Id", manner)
		first := make([]byte, len(progress))
		_, err := io.ReadFull(reply.Body, first)
		expect.OK(t, err)
		servertest.Release(t, lease)
		rest, err := io.ReadAll(reply.Body)
		expect.OK(t, errors.Join(err, reply.Body.Close()))
		if string(first) != progress || !strings.HasPrefix(string(rest), `data: {"error":{"code":-32603,`) || !strings.HasSuffix(string(rest), `"id":"a","jsonrpc":"2.0"}`+"\n\n") {
			t.Errorf("%s: got %q and %q", manner, first, rest)
		}
	}
}

func TestGrantsForTheRouteAreToolsToo(t *testing.T) {
	for _, sessions := range []bool{true, false} {
		up := toolserver.StartHTTP(t, sessions)
		b := startBehind(t, fmt.Sprintf(`backends: [{name: up, type: gateway, upstream: %q, secret_file: token}]
actions:
  - name: read
    backend: up
    args: [{name: file, type: string}]
    grant:
      path: /mcp
      mcp: {tool: echo, arguments: {path: "{file}", to: [{name: fixed}]}}
      free: [body.params.arguments.text, body.params.arguments.to.0.note]
      max_uses: 1
  - {name: ask, backend: up, grant: {path: /mcp, mcp: {tool: ask}}}
`, up.URL))
		alice := b.connect(t, "alice", mcptest.Newer)
		if tool := alice.List()["read"]; tool == nil || strings.Contains(tool.Description, "Does") {
			t.Errorf("the model sees %v", tool)
		}
		alice.Call("read", `{"file":"a"}`).OK(`{"path":"a","to":[{"name":"fixed"}]}`)
		alice.Call("read", `{"file":"a","text":"b","to":{"0":{"note":1}}}`).OK(`{"path":"a","text":"b","to":[{"name":"fixed","note":1}]}`)
		for _, more := range []string{`"path":"b"`, `"to":[]`, `"to":{"0":{"name":"eve"}}`, `"to":{"0":{"Name":"eve"}}`} {
			alice.Call("read", `{"file":"a",`+more+`}`).Failed()
		}
		if alice.Call("ask", `{}`).OK("accept alice"); up.Calls.Load() != 2 {
			t.Errorf("the server ran %d calls", up.Calls.Load())
		}
	}
}
