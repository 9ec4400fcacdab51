package harness_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/tokens"
)

// noWriteAfterARead rests on the label that every imported action has.
const noWriteAfterARead = servertest.PermitAll + `forbid (principal, action == Action::"t.big", resource) when { context.seen.contains("private") };`

func codexTurn(id string) sdk.Meta {
	return sdk.Meta{"x-codex-turn-metadata": map[string]any{"turn_id": id}, "callId": "call-of-" + id}
}

func saveKey(t testing.TB, path string) (_, thumbprint string) {
	key, err := tokens.NewKey()
	expect.OK(t, err)
	expect.OK(t, key.Save(path))
	return path, key.Thumbprint()
}

func TestAClientsTurnIDOnlyEndsThings(t *testing.T) {
	t.Parallel()
	u, server := toolsUser(t)
	u.writeOwn("policy.cedar", noWriteAfterARead)
	e := u.edit(mcptest.Newer, "issuer mcp --scope t.echo --max-calls 2 --scope t.big --scope t.hang")
	wantIn(t, e.names(), "t_echo")
	in := func(meta sdk.Meta, tool string, phrases ...string) {
		t.Helper()
		wantIn(t, receive(t, e.start(t.Context(), tool, `{}`, meta)), phrases...)
	}
	in(codexTurn("first"), "t_big", "ok: ")
	in(codexTurn("first"), "t_echo", "ok: ")
	in(sdk.Meta{"x-codex-turn-metadata": 1}, "t_echo", "ok: ")
	if turn := u.sessions()[0].Turn; turn != 2 || len(e.changes) > 0 {
		t.Errorf("one prompt came to turn %d, and to %d changes of the list", turn, len(e.changes))
	}
	in(codexTurn("second"), "t_echo", "(budget_spent)")
	receive(t, e.changes)
	if got := e.names(); got != "t_big t_hang" {
		t.Error(got)
	}
	in(sdk.Meta{"vscode.requestId": "third"}, "t_big", "(policy_denied)")
	u.sh(0, "issuer admin audit --json", `"ref": "first"`, `"ref": "second"`, `"ref": "third"`, `"tool_call_id": "call-of-first"`)

	t.Log("A call outlasts the id of another, which may be a sub-agent's.")
	e.start(t.Context(), "t_hang", `{}`, codexTurn("fourth"))
	receive(t, server.Hanging)
	in(codexTurn("fifth"), "t_big", "error: ")
	u.sh(0, "issuer admin leases --state active", "t.hang")
	e.signal(syscall.SIGTERM)
}

func TestMCPOpensNoSessionBesideThatOfItsRunOrHarness(t *testing.T) {
	t.Parallel()
	u, _ := toolsUser(t)
	t.Log("Most clients give a server few variables besides these two.")
	for _, flag := range []string{"", "--unconfined"} {
		e := u.edit(mcptest.Newer, "issuer run "+flag+` --scope t.echo -- sh -c 'exec env -i HOME="$HOME" PATH="$PATH" issuer mcp'`)
		e.call("t_echo", `{}`, "ok: ")
		e.call("t_big", `{}`, "(outside_scope)")
		expect.OK(t, e.Close())
	}
	t.Log("A confined agent that hides the run from it cannot open a session either.")
	u.sh(harness.StatusFailed, `issuer run --scope t.echo -- sh -c 'env -i HOME="$HOME" "$(command -v issuer)" mcp'`, "issuer.yaml: permission denied")
	u.sh(harness.StatusFailed, "ISSUER_KEY_FILE=key issuer mcp", "ISSUER_TURN_TOKEN_FILE")
	u.sh(harness.StatusFailed, "ISSUER_TURN_TOKEN_FILE= issuer mcp", "ISSUER_TURN_TOKEN_FILE")
	if sessions := u.sessions(); len(sessions) != 3 {
		t.Errorf("the sessions are %+v", sessions)
	}
	u.sh(0, "mkdir -p issuer-1/bin issuer-1/broker; PATH=$PWD/issuer-1/bin:$PATH issuer mcp; issuer admin sessions", "agent:mcp")
}

func TestMCPCompletesASessionThatASignalOvertakes(t *testing.T) {
	t.Parallel()
	site := pagesSite(t)
	listener, err := net.Listen("tcp", site.Addr)
	expect.OK(t, err)
	site.Addr = testenv.FreeAddr(t)
	site.Start(t)
	opened, completed := make(chan struct{}, 1), make(chan struct{}, 1)
	slow := &httptest.Server{Listener: listener, Config: &http.Server{ReadHeaderTimeout: time.Minute, Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", site.Addr },
		ModifyResponse: func(r *http.Response) error {
			if path := r.Request.URL.Path; path == "/v1/sessions" {
				opened <- struct{}{}
				time.Sleep(time.Second) // The signal is another process's to handle.
			} else if strings.HasSuffix(path, "/complete") && r.StatusCode == http.StatusOK {
				completed <- struct{}{}
			}
			return nil
		},
	}}}
	slow.Start()
	defer slow.Close()
	j := newUser(t, site).start("issuer mcp --url " + site.URL + " --principal-token-file $SITE/principal --agent-token-file $SITE/agent")
	receive(t, opened)
	expect.OK(t, j.cmd.Process.Signal(syscall.SIGTERM))
	for j.out.Scan() { // Its input stays open until the last process has gone.
	}
	if j.end(); len(completed) == 0 {
		t.Error("the session is left open")
	}
}

func TestMCPRenewsAfterASleep(t *testing.T) {
	t.Parallel()
	u, _ := toolsUser(t)
	u.writeOwn("policy.cedar", noWriteAfterARead)
	e := u.edit(mcptest.Newer, "env ISSUER_SESSIONS_IDLE_TIMEOUT=6s issuer mcp --scope t.echo --max-calls 2 --scope t.big")
	e.call("t_big", `{}`, "ok: ")
	e.call("t_echo", `{}`, "ok: ")
	text, err := os.ReadFile(u.home + "/.config/jit-issuer/data/run.pid")
	expect.OK(t, err)
	keeper, err := strconv.Atoi(string(text))
	expect.OK(t, err)
	expect.OK(t, syscall.Kill(keeper, syscall.SIGSTOP))
	time.Sleep(7 * time.Second) // The clock is another process's.
	expect.OK(t, syscall.Kill(keeper, syscall.SIGCONT))
	e.call("t_big", `{}`, "(policy_denied)")
	e.call("t_echo", `{}`, "ok: ")
	e.call("t_echo", `{}`, "(budget_spent)")
	expect.OK(t, e.Close())
	if sessions := u.sessions(); sessions[0].EndReason != "idle_timeout" || sessions[len(sessions)-1].EndReason != "completed" {
		t.Errorf("the sessions are %+v", sessions)
	}
}

func TestMCPAsksNobodyWithoutATerminal(t *testing.T) {
	t.Parallel()
	u, server := toolsUser(t)
	u.sh(harness.StatusFailed, "issuer mcp --ask t.echo", "@approval", "issuer run")
	u.edit(mcptest.Newer, "issuer run --ask t.echo -- issuer mcp").call("t_echo", `{}`, "error: ", "(nobody_to_ask)")

	u.writeOwn("tools.yaml", "tools: {any: {action: t.echo, ask: true}}\n")
	u.sh(harness.StatusFailed, "issuer mcp --scope t.echo --scope t.big", "asks about t.echo", "@approval")
	e := u.edit(mcptest.Newer, "issuer mcp")
	e.awaitLog("t.echo is not offered")
	if got := e.names(); strings.Contains(got, "t_echo") || !strings.Contains(got, "t_big") {
		t.Error(got)
	}
	e.call("t_echo", `{}`, "error: ", "(outside_scope)")
	if server.Calls.Load() != 0 {
		t.Error("a call ran with no yes")
	}
}

// toldToRun returns the commands that a notice gives in backquotes.
func toldToRun(notice string) (commands []string) {
	for _, match := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(notice, -1) {
		commands = append(commands, match[1])
	}
	return commands
}

func TestALoneDeveloperIsToldHowToApprove(t *testing.T) {
	t.Parallel()
	u, server := toolsUser(t)
	u.writeOwn("policy.cedar", "@approval\n"+servertest.PermitAll)
	u.sh(0, "mv "+ownConfig+" ~/'my config'")
	command := fmt.Sprintf("issuer mcp --config '%s/my config/issuer.yaml'", u.home)
	e := u.edit(mcptest.Older, command)
	for _, answer := range [][2]string{{" deny ", "(approval_denied)"}, {" approve ", "ok: "}} {
		done := e.start(t.Context(), "t_echo", `{"text":"for`+answer[0]+`"}`, nil)
		commands := toldToRun(receive(t, e.notices))
		u.sh(0, commands[0], "for"+answer[0])
		u.sh(0, strings.Replace(commands[1], " approve ", answer[0], 1))
		wantIn(t, receive(t, done), answer[1])
		e.awaitLog(commands[1])
		for len(e.notices) > 0 {
			<-e.notices
		}
	}
	u.sh(0, `curl -fsSL -b /dev/null "$(issuer admin console -c ~/'my config'/issuer.yaml | grep -o 'http://[^ ]*')"`, "<html")
	expect.OK(t, e.Close())
	u.sh(0, `echo 'approvals: {timeout: 1s}' >>~/'my config'/issuer.yaml`)
	u.edit(mcptest.Newer, command).call("t_echo", `{}`, "(approval_expired)", "issuer admin approvals --config", "Never run those yourself")
	if calls := server.Calls.Load(); calls != 1 {
		t.Errorf("%d calls ran", calls)
	}
}
