package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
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
