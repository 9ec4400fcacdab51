package harness_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const (
	execTickets = "issuer exec --action tickets "
	linkNotice  = "issuer: the agent needs an account of yours; connect it at "
)

// unconnectedUser has a running issuer whose backend needs their key. Their link is wider than a terminal.
func unconnectedUser(t *testing.T) (_ *user, link string, connect func()) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "has the key: ", r.Header.Get("Authorization") == "Bearer the-key-of-alice") //nolint:gosec // No browser reads it.
	}))
	t.Cleanup(upstream.Close)
	const backend = "the-tracker-of-the-company-with-a-long-name"
	u := newUser(t, servertest.Start(t, servertest.Options{
		YAML: fmt.Sprintf(`backends: [{name: %[1]s, type: gateway, upstream: %[2]q, account: {api_key: true}}]
actions:
  - {name: tickets, backend: %[1]s, grant: {method: GET, path: /tickets}}
  - {name: clone, backend: %[1]s, args: [{name: repo, type: repo}], grant: {git: {repo: "{repo}"}}}
`, backend, upstream.URL),
		Files: map[string]string{"git.yaml": `tools: {git: {action: clone, args: {repo: "{repo}"}}}`},
	}))
	u.env = append(u.env, "FORGE="+upstream.URL)
	accounts := u.site.Server.Accounts()
	return u, accounts.ConnectURL("corp:alice", backend), func() { accounttest.ConnectKey(t, accounts, "corp:alice", backend, "the-key-of-alice") }
}

func TestThePersonGetsTheLinkToConnect(t *testing.T) {
	t.Parallel()
	u, link, connect := unconnectedUser(t)
	direct, _ := u.withTurn(nil)
	direct.sh(harness.StatusDenied, execTickets+"true", " "+link+" ", "(account_not_connected)")

	// The agent hides what its tools say, and tries again.
	for _, script := range []string{
		"$RUN --scope tickets sh -c 'for i in 1 2 3; do " + execTickets + "true; done >tools.log 2>&1'",
		"$RUN --tools $SITE/git.yaml sh -c 'for i in 1 2 3; do git ls-remote '$FORGE'/acme/api; done >tools.log 2>&1'",
	} {
		out := u.sh(0, script+" || true")
		if strings.Count(out, link) != 1 || !strings.Contains(out, linkNotice+link+"\n") || strings.Count(u.read("tools.log"), " "+link+" ") != 3 {
			t.Errorf("%s\ntold the person:\n%s\nand the agent:\n%s", script, out, u.read("tools.log"))
		}
	}

	connect()
	if out := u.sh(0, "$RUN --scope tickets "+execTickets+"echo granted", "granted"); strings.Contains(out, linkNotice) {
		t.Errorf("with an account, the run said %s", out)
	}
}

func TestARelayedRunShowsTheLinkOverTheAgentsScreen(t *testing.T) {
	t.Parallel()
	u, link, _ := unconnectedUser(t)
	u.writeScript("agent", execTickets+`true 2>/dev/null; clear; echo drawn; read -r line; echo "read $line"`)
	pane := u.atShell()
	pane.Type("$RUN --ask tickets sh agent\r")
	pane.Await("then press Enter")
	// tmux joins only the rows that it has wrapped itself.
	if screen := pane.Tmux("capture-pane", "-p", "-J"); len(link) <= 80 || !strings.Contains(screen, "\n"+link) || strings.Contains(screen, "drawn") {
		t.Errorf("the screen is:\n%s", screen)
	}
	pane.Type("\r")
	pane.Await("^drawn$")
	pane.Type("this\r")
	pane.Await("^read this$")
	awaitShell(pane, 0)
}

func TestMCPOverStdioShowsTheLink(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2025-11-25", mcptest.Newer} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			u, link, connect := unconnectedUser(t)
			const server = "$RUN --scope tickets issuer mcp"
			plain := u.edit(version, server)
			plain.call("tickets", "{}", "error: ", " "+link+" ")
			plain.awaitLog(linkNotice + link + "\n")

			shown := make(chan string, 8)
			session, err := sdk.NewClient(&sdk.Implementation{Name: "editor"}, &sdk.ClientOptions{
				Capabilities: &sdk.ClientCapabilities{Elicitation: &sdk.ElicitationCapabilities{URL: &sdk.URLElicitationCapabilities{}}},
				ElicitationHandler: func(_ context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
					shown <- r.Params.URL
					return &sdk.ElicitResult{Action: "accept"}, nil
				},
			}).Connect(t.Context(), &sdk.CommandTransport{Command: u.command("exec " + server)}, &sdk.ClientSessionOptions{ProtocolVersion: version})
			expect.OK(t, err)
			defer session.Close()
			result := (&editor{ClientSession: session, t: t}).start(t.Context(), "tickets", "{}", nil)
			if got := receive(t, shown); got != link {
				t.Errorf("the user was sent to %s", got)
			}
			connect()
			wantIn(t, receive(t, result), "ok: has the key: true")
			plain.call("tickets", "{}", "ok: has the key: true")
		})
	}
}
