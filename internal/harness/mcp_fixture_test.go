package harness_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

const ownConfig = "~/.config/jit-issuer/"

// toolsUser has a config of their own, with an MCP server behind it as the backend t, and a policy that allows all.
func toolsUser(t testing.TB) (*user, *toolserver.Server) {
	u, server := newUser(t, nil), toolserver.StartHTTP(t, false)
	u.sh(0, "TOKEN='"+toolserver.Secret+"' issuer import mcp "+server.URL+"/mcp --name t --header 'Authorization: Bearer ${TOKEN}' --listen "+testenv.FreeAddr(t))
	u.writeOwn("policy.cedar", servertest.PermitAll)
	return u, server
}

func (u *user) writeOwn(name, text string) {
	expect.OK(u.t, os.WriteFile(filepath.Join(u.home, ".config/jit-issuer", name), []byte(text), 0o600))
}

// sessions returns those of the user's own issuer, oldest first.
func (u *user) sessions() []api.Session {
	var listed struct{ Sessions []api.Session }
	expect.OK(u.t, json.Unmarshal([]byte(u.sh(0, "issuer admin sessions --json 2>/dev/null")), &listed))
	slices.SortFunc(listed.Sessions, func(a, b api.Session) int { return strings.Compare(a.SessionID, b.SessionID) })
	return listed.Sessions
}

// editor is an MCP client that has started a server.
type editor struct {
	*sdk.ClientSession
	t   testing.TB
	cmd *exec.Cmd
	// notices gets the message of each progress notice that has one, and changes a value for each notice of a changed list.
	notices chan string
	changes chan struct{}

	mu  sync.Mutex
	log bytes.Buffer
}

func (e *editor) Write(text []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.log.Write(text)
}

// edit starts a command in the shell's place, as an MCP server. Its client answers a tool's question with "green".
func (u *user) edit(version, script string) *editor {
	u.t.Helper()
	return startEditor(u.t, version, u.command("exec "+script))
}

func startEditor(t testing.TB, version string, cmd *exec.Cmd) *editor {
	t.Helper()
	e := &editor{t: t, cmd: cmd, notices: make(chan string, 64), changes: make(chan struct{}, 64)}
	cmd.Stderr = e
	var err error
	e.ClientSession, err = sdk.NewClient(&sdk.Implementation{Name: "editor"}, &sdk.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) {
			if r.Params.Message != "" { // A slow call's heartbeat has none until there is a notice to repeat.
				e.notices <- r.Params.Message
			}
		},
		ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) { e.changes <- struct{}{} },
		ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			return &sdk.ElicitResult{Action: "accept", Content: map[string]any{"answer": "green"}}, nil
		},
	}).Connect(t.Context(), &sdk.CommandTransport{Command: cmd, TerminateDuration: time.Minute}, &sdk.ClientSessionOptions{ProtocolVersion: version})
	t.Cleanup(func() {
		if e.ClientSession != nil {
			_ = e.Close()
		}
		if t.Failed() {
			t.Logf("%s logged:\n%s", cmd, e.logged())
		}
	})
	expect.OK(t, err)
	if got := e.InitializeResult().ProtocolVersion; got != version {
		t.Fatalf("the connection speaks %s, want %s", got, version)
	}
	return e
}

func (e *editor) logged() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.log.String()
}

func (e *editor) awaitLog(phrase string) {
	e.t.Helper()
	mcptest.Eventually(e.t, phrase+" is logged", func() bool { return strings.Contains(e.logged(), phrase) })
}

// names returns the tools' names with spaces between them, or else the list's error.
func (e *editor) names() string {
	list, err := e.ListTools(e.t.Context(), nil)
	if err != nil {
		return err.Error()
	}
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	return strings.Join(names, " ")
}

// start calls a tool, and returns what gets all the result's text, after "error: " if it is one.
func (e *editor) start(ctx context.Context, tool, arguments string, meta sdk.Meta) <-chan string {
	params := &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments), Meta: sdk.Meta{"progressToken": tool}}
	maps.Copy(params.Meta, meta)
	done := make(chan string, 1)
	go func() {
		result, err := e.CallTool(ctx, params)
		if err != nil {
			done <- fmt.Sprint("protocol error: ", err)
			return
		}
		text := map[bool]string{false: "ok: ", true: "error: "}[result.IsError]
		for _, content := range result.Content {
			if part, ok := content.(*sdk.TextContent); ok {
				text += part.Text + "\n"
			}
		}
		done <- text
	}()
	return done
}

// call requires a call's outcome to have each of the phrases.
func (e *editor) call(tool, arguments string, phrases ...string) {
	e.t.Helper()
	wantIn(e.t, receive(e.t, e.start(e.t.Context(), tool, arguments, nil)), phrases...)
}

func (e *editor) signal(by syscall.Signal) { expect.OK(e.t, syscall.Kill(-e.cmd.Process.Pid, by)) }

func wantIn(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("want %q in %.2000q", phrase, text)
		}
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
	}
	return value
}
