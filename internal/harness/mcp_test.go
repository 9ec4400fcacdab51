package harness_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh"}}}`

func TestMCPPassesEverythingThrough(t *testing.T) {
	t.Parallel()
	u, server := toolsUser(t)
	for name, script := range map[string]string{"alone": "issuer mcp", "under run": "issuer run --allow-host example.com -- issuer mcp"} {
		for _, version := range []string{mcptest.Older, mcptest.Newer} {
			t.Run(name+" "+version, func(t *testing.T) {
				e := startEditor(t, version, u.command("exec "+script))
				if offered := e.InitializeResult().Capabilities; offered.Prompts != nil || offered.Resources != nil || !offered.Tools.ListChanged {
					t.Errorf("it offers %+v", offered)
				}
				if _, err := e.ListPrompts(t.Context(), nil); err == nil {
					t.Error("it lists prompts")
				}
				wantIn(t, e.names(), "t_ask t_big")
				large := strings.Repeat("<", 200<<10)
				e.call("t_echo", `{"text":"`+large+`"}`, "ok: ")
				e.call("t_echo", `{"text":"`+large+large+`"}`, "error: ", "(too_large)")
				e.call("t_echo", `{"text":"`+strings.Repeat("x", 12<<20)+`"}`, "error: ", "(too_large)")
				e.call("t_echo", `{"text":"a","text":"b"}`, "error: ", "twice")
				e.call("t_missing", `{}`, "protocol error: ", "no tool")
				e.call("t_echo\r\n", `{}`, "protocol error: ", "no tool")
				e.call("t_ask", `{"text":"colour"}`, "ok: ", "accept green")

				result, err := e.CallTool(t.Context(), &sdk.CallToolParams{Name: "t_leak", Meta: sdk.Meta{"progressToken": 7}})
				expect.OK(t, err)
				if image, ok := result.Content[1].(*sdk.ImageContent); !ok || !strings.HasPrefix(string(image.Data), "\x89PNG*") || result.StructuredContent == nil {
					t.Errorf("got %+v", result)
				}
				wantIn(t, receive(t, e.notices), "progress *")

				ctx, cancel := context.WithCancel(t.Context())
				e.start(ctx, "t_hang", `{}`, nil)
				receive(t, server.Hanging)
				cancel()
				receive(t, server.Cancelled)
				e.call("t_echo", `{"text":"still there"}`, "ok: ", "still there")
				expect.OK(t, e.Close())
			})
		}
	}
	for _, session := range u.sessions() {
		if session.EndReason != "completed" {
			t.Errorf("a session is left as %+v", session)
		}
	}
}

func TestMCPGoesOnAfterLinesThatAreNoMessages(t *testing.T) {
	t.Parallel()
	u, _ := toolsUser(t)
	j := u.start("issuer mcp")
	for _, step := range [][2]string{
		{"\ufeff" + initialize + " \r\n", `"protocolVersion":"2025-06-18"`},
		{"hello", "-32700"},
		{"[" + initialize + "]", "not a batch"},
		{`{"id":1}`, "-32600"},
		{strings.Repeat("x", 17<<20), "16 MiB at most"},
		{`{"jsonrpc":"2.0","id":2,"method":"logging/setLevel","params":{"level":"info"}}`, "-32601"},
		{`{"jsonrpc":"2.0","id":3,"method":"tools/list","params":{"cursor":"x"}}`, "-32602"},
		{`{"jsonrpc":"2.0","id":4,"method":"tools/call"}`, `"error"`},
		{`{"jsonrpc":"2.0","id":5,"method":"tools/call","params":{"name":"t_leak"}}`, `"id":9007199254740993`},
	} {
		got := j.ask(step[0])
		if wantIn(t, got, step[1]); strings.Contains(got, "resultType") || strings.Contains(got, toolserver.Secret) {
			t.Errorf("got %s", got)
		}
	}
	if status := j.end(); status != 0 {
		t.Errorf("it ended with %d", status)
	}
}

func TestMCPCompletesItsSessionHoweverTheClientGoes(t *testing.T) {
	t.Parallel()
	u, server := toolsUser(t)
	for i, by := range []syscall.Signal{0, syscall.SIGTERM, syscall.SIGINT, syscall.SIGKILL} {
		j := u.start("issuer mcp")
		j.ask(initialize)
		j.ask(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"t_hang","_meta":{"progressToken":1}}}`)
		receive(t, server.Hanging)
		want := 0
		if by != 0 {
			want = 128 + int(by)
			expect.OK(t, syscall.Kill(-j.cmd.Process.Pid, by))
			for j.out.Scan() { // Its input stays open until the last process has gone.
			}
		}
		if status := j.end(); status != want {
			t.Errorf("after signal %d it ended with %d", by, status)
		}
		receive(t, server.Cancelled)
		if session := u.sessions()[i]; session.EndReason != "completed" || session.Agent != "agent:mcp" {
			t.Errorf("after signal %d: %+v", by, session)
		}
	}
}

func TestEditorsAndRunsShareAnIssuer(t *testing.T) {
	t.Parallel()
	u, server := toolsUser(t)
	first := u.edit(mcptest.Newer, "issuer mcp")
	first.call("t_echo", `{}`, "ok: ")
	second, run := u.edit(mcptest.Older, "issuer mcp"), u.edit(mcptest.Newer, "issuer run -- issuer mcp")
	second.call("t_echo", `{}`, "ok: ")
	first.signal(syscall.SIGSTOP) // As Ctrl-Z stops a client with its servers.
	run.call("t_echo", `{}`, "ok: ")
	running := second.start(t.Context(), "t_hang", `{}`, nil)
	receive(t, server.Hanging)
	first.signal(syscall.SIGKILL)
	wantIn(t, receive(t, running), "error: ", "may have taken effect", "(unavailable)")
	_ = first.Close() // It returns when the process that served has gone.
	second.call("t_echo", `{}`, "ok: ")
	expect.OK(t, second.Close())
	run.call("t_echo", `{}`, "ok: ")
}

func TestMCPTrustsNoConfigThatMerelyLiesThere(t *testing.T) {
	t.Parallel()
	u, _ := toolsUser(t)
	u.sh(0, "mv "+ownConfig+"* .")
	u.sh(harness.StatusFailed, "issuer mcp", "an agent may have written", "--config "+u.work+"/issuer.yaml")
	u.sh(harness.StatusFailed, "issuer mcp --config issuer.yaml", "full path")
	u.sh(harness.StatusFailed, "issuer mcp --agent-token-file token", "--agent-token-file a full path")
	u.sh(harness.StatusFailed, "ISSUER_CONFIG=issuer.yaml issuer mcp", "full path")
	u.sh(0, "issuer mcp --config $PWD/issuer.yaml; mv * "+ownConfig+"; echo faulty >issuer.yaml; issuer mcp")
	u.sh(0, "cd /; env -i HOME=$HOME $(command -v issuer) mcp --config '"+ownConfig+"issuer.yaml'")
	u.sh(harness.StatusFailed, "issuer mcp --scope t.missing", "t.missing")
	u.sh(harness.StatusFailed, "issuer mcp --confined", "issuer mcp --help")
}

func TestMCPSaysWhatIsWrongAndRecovers(t *testing.T) {
	t.Parallel()
	u, _ := toolsUser(t)
	u.writeOwn("policy.cedar", "permit (")
	e := u.edit(mcptest.Older, "issuer mcp --scope t.echo")
	e.awaitLog("policy.cedar")
	wantIn(t, e.names(), "policy.cedar")
	e.call("t_echo", `{}`, "error: ", "policy.cedar")
	u.writeOwn("policy.cedar", servertest.PermitAll)
	receive(t, e.changes)
	if got := e.names(); got != "t_echo" {
		t.Error(got)
	}

	t.Log("An admin's end is final.")
	e.call("t_echo", `{}`, "ok: ")
	u.sh(0, "issuer admin revoke --reason test --session "+u.sessions()[0].SessionID)
	e.call("t_echo", `{}`, "error: ", "restarting this MCP server", "(session_ended)")
	if sessions := u.sessions(); len(sessions) != 1 {
		t.Errorf("the sessions are %+v", sessions)
	}
}

// pagesSite has two tools, and the actions of a backend that has none.
func pagesSite(t testing.TB) *servertest.Site {
	pages := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "a page") }))
	t.Cleanup(pages.Close)
	return servertest.New(t, servertest.Options{Files: map[string]string{"key": "the-key-of-the-pages"}, YAML: strings.Replace(servertest.Mail, "actions:\n", fmt.Sprintf(
		`  - {name: pages, type: gateway, upstream: %q, secret_file: key}
actions:
  - {name: page.one, backend: pages, grant: {method: GET, path: /1}}
  - {name: page.two, backend: pages, grant: {method: GET, path: /2}}
`, pages.URL), 1)})
}

func TestMCPWithARunningIssuerThatIsDown(t *testing.T) {
	t.Parallel()
	u := newUser(t, pagesSite(t))
	command := "issuer mcp --url " + u.site.URL + " --principal-token-file $SITE/principal --agent-token-file $SITE/agent"
	u.sh(harness.StatusUnavailable, command, "that the issuer is running")
	e := u.edit(mcptest.Newer, command)
	wantIn(t, e.names(), "that the issuer is running")
	u.site.Start(t)
	receive(t, e.changes)
	e.call("page_one", `{}`, "ok: a page")
	u.site.Stop()
	e.call("page_one", `{}`, "error: ", "that the issuer is running")
	u.site.Start(t)
	e.call("page_one", `{}`, "ok: a page")
	expect.OK(t, e.Close())
}

func TestMCPFollowsAHarnesssTurns(t *testing.T) {
	t.Parallel()
	site := pagesSite(t)
	site.Start(t)
	u := newUser(t, site)
	session := site.Session(t, client.SessionOptions{})
	key, holder := saveKey(t, u.work+"/key")
	openTurn := func(action string) *client.Turn {
		turn, err := session.OpenTurn(t.Context(), client.TurnOptions{Intent: client.Limits{{Type: action}}, Holder: holder})
		expect.OK(t, err)
		expect.OK(t, os.WriteFile(u.work+"/turn", []byte(turn.Token.Reveal()+"\n"), 0o600))
		return turn
	}
	openTurn("page.one")
	e := u.edit(mcptest.Newer, "env ISSUER_URL="+site.URL+" ISSUER_TURN_TOKEN_FILE=turn ISSUER_KEY_FILE="+key+" issuer mcp --scope page.two")
	e.awaitLog("--scope has no effect")
	if got := e.names(); got != "page_one" {
		t.Error(got)
	}
	wantIn(t, receive(t, e.start(t.Context(), "page_one", `{}`, codexTurn("another"))), "ok: a page")
	e.call("page_two", `{}`, "error: ", "(outside_intent)")
	turn := openTurn("page.two")
	receive(t, e.changes)
	if got := e.names(); got != "page_two" {
		t.Error(got)
	}
	e.call("page_two", `{}`, "ok: a page")
	_, err := turn.End(t.Context())
	expect.OK(t, err)
	e.call("page_two", `{}`, "error: ", "(turn_ended)")
	expect.OK(t, e.Close())
	if status, err := session.Status(t.Context()); err != nil || status.EndReason != "" {
		t.Errorf("the harness's session is %+v, %v", status, err)
	}
}

func TestARunNamesItsToolsToTheModel(t *testing.T) {
	t.Parallel()
	u, _ := toolsUser(t)
	u.writeOwn("policy.cedar", servertest.PermitAll+`forbid (principal, action == Action::"t.big", resource);`)
	if out := u.sh(0, "issuer run -- issuer actions", "use: the tool t_echo of"); strings.Contains(out, "issuer exec") || strings.Contains(out, "t.big") {
		t.Error(out)
	}
	u = newUser(t, pagesSite(t))
	out := u.sh(0, "$RUN --scope page.one --scope contacts.read -- issuer actions", "the tool page_one of", "exec --action page.one", "exec --action contacts.read")
	if strings.Contains(out, "contacts_read") {
		t.Error(out)
	}

	t.Log("An agent gets the server only if there is a tool, or if the user has an entry for it.")
	u.standIn("codex", `echo "$@"`)
	u.sh(0, "$RUN --scope page.one -- codex", "mcp_servers.issuer.command=")
	if out := u.sh(0, "$RUN --scope contacts.read -- codex"); strings.Contains(out, "mcp_servers") {
		t.Error(out)
	}
	u.sh(0, `mkdir .codex; echo 'mcp_servers.mine = {command = "issuer", args = ["mcp"]}' >.codex/config.toml; $RUN --scope contacts.read -- codex`, "mcp_servers.mine.env.")
	if out := u.sh(0, "echo 'agents: {codex: {mcp: {}}}' >$SITE/tools.yaml; $RUN --scope page.one -- codex"); strings.Contains(out, "mcp_servers") {
		t.Error(out)
	}
}
