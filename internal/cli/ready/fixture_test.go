package ready_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/gmailtest"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

type params = map[string]any

// initSite returns a site that allows nothing but what the real `issuer init` has added to it.
func initSite(t *testing.T, flags string) *servertest.Site {
	t.Helper()
	site := servertest.New(t, servertest.Options{Policy: "// Empty.\n", Files: map[string]string{"client.json": gmailtest.ClientFile}})
	cmd := exec.CommandContext(t.Context(), testenv.Build(t, "./cmd/issuer"), append([]string{"init"}, strings.Fields(flags)...)...) //nolint:gosec // The program under test.
	cmd.Dir, cmd.Env = site.Dir, []string{"HOME=" + site.Dir}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("init %s: %v\n%s", flags, err, out)
	}
	return site
}

func editConfig(t *testing.T, site *servertest.Site, edit func(string) string) {
	t.Helper()
	text, err := os.ReadFile(site.ConfigPath)
	expect.OK(t, err)
	site.Write(t, "issuer.yaml", edit(string(text)))
}

// agent works for a principal, in a session of its own.
type agent struct {
	t    *testing.T
	site *servertest.Site
	turn *client.Turn
}

func newAgent(t *testing.T, site *servertest.Site, principal string) agent {
	t.Helper()
	turn, err := site.Session(t, client.SessionOptions{PrincipalToken: site.Token(t, principal)}).OpenTurn(t.Context(), client.TurnOptions{})
	expect.OK(t, err)
	return agent{t, site, turn}
}

func (a agent) lease(action string, args client.Args) *client.Lease {
	a.t.Helper()
	lease, err := a.turn.Acquire(a.t.Context(), client.Call{Action: action, Args: args})
	expect.OK(a.t, err)
	return lease
}

func (a agent) isRefused(action string, args client.Args, want string) {
	a.t.Helper()
	if _, err := a.turn.Acquire(a.t.Context(), client.Call{Action: action, Args: args}); err == nil || !strings.Contains(client.Reason(err)+err.Error(), want) {
		a.t.Errorf("%s %v gave %v, want %s", action, args, err, want)
	}
}

// tools connects an MCP client for alice, in a new session.
func tools(t *testing.T, site *servertest.Site) *mcptest.Client {
	t.Helper()
	api := apitest.On(t, site)
	return mcptest.Connect(t, site.URL, api.OpenTurn(api.OpenSession(nil), apitest.Object{}), mcptest.Newer, nil)
}

// startSDKs returns a function that makes one of the calls of sdks.mjs, and checks that its result holds want.
func startSDKs(t *testing.T) func(lease *client.Lease, call string, p params, want string) {
	node := testenv.Conda(t, "nodejs=22") + "/node"                                                                                              // Google's SDK needs this version.
	cmd := exec.CommandContext(t.Context(), node, "testdata/sdks.mjs", testenv.NPM(t, gmailtest.SDK...), testenv.NPM(t, "@octokit/rest@22.0.1")) //nolint:gosec // The test's own tools.
	cmd.Env, cmd.Stderr = []string{}, os.Stderr
	in, err := cmd.StdinPipe()
	expect.OK(t, err)
	out, err := cmd.StdoutPipe()
	expect.OK(t, err)
	expect.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's end has killed it.
	results := json.NewDecoder(out)
	return func(lease *client.Lease, call string, p params, want string) {
		t.Helper()
		expect.OK(t, json.NewEncoder(in).Encode(params{"url": lease.Connection["url"], "token": lease.Token.Reveal(), "call": call, "params": p}))
		var result any
		expect.OK(t, results.Decode(&result))
		if got := fmt.Sprint(result); !strings.Contains(got, want) {
			t.Errorf("%s %v gave %.500s, want %s", call, p, got, want)
		}
	}
}
