package console_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const laptopYAML = `backends:
  - {name: tracker, type: gateway, upstream: '%s', account: {api_key: true}}
actions:
  - {name: tickets.list, backend: tracker, grant: {method: GET, path: /tickets}}
`

// On a laptop there is only init and run: no login provider, and no issuer between runs.
func TestConnectingOnALaptop(t *testing.T) {
	t.Parallel()
	tracker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "known: %t", r.Header.Get("Authorization") == "Bearer "+trackerKey) //nolint:gosec // A boolean.
	}))
	t.Cleanup(tracker.Close)
	program, dir, addr := testenv.Build(t, "./cmd/issuer"), t.TempDir(), testenv.FreeAddr(t)
	issuer := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...) //nolint:gosec // The product.
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH")}
		return cmd
	}
	wantOutput := func(cmd *exec.Cmd, succeeds bool, want string) {
		t.Helper()
		if out, err := cmd.CombinedOutput(); (err == nil) != succeeds || !strings.Contains(string(out), want) {
			t.Fatalf("%s: %v, %s; want %q", cmd, err, out, want)
		}
	}
	// firstLine starts a command, and waits for its first line.
	firstLine := func(cmd *exec.Cmd) string {
		out := must(cmd.StdoutPipe())(t)
		check(t, cmd.Start())
		return strings.TrimSpace(must(bufio.NewReader(out).ReadString('\n'))(t))
	}
	wantOutput(issuer("init", "--listen", addr), true, "")
	wantOutput(issuer("accounts", "connect", "mail"), false, "give a gateway an account section")
	config := filepath.Join(dir, "issuer.yaml")
	head, _, _ := strings.Cut(string(must(os.ReadFile(config))(t)), "\nbackends:")                 //nolint:gosec // The test's own file.
	check(t, os.WriteFile(config, fmt.Appendf([]byte(head+"\n"), laptopYAML, tracker.URL), 0o600)) //nolint:gosec // The test's own file.
	check(t, os.WriteFile(filepath.Join(dir, "policy.cedar"), []byte("permit (principal, action, resource);\n"), 0o600))
	wantOutput(issuer("accounts", "connect", "traker"), false, "name one of: tracker")
	browser := func() *visitor { return (&site{Site: &servertest.Site{URL: "http://" + addr}}).visitor(t) }
	call := func(flags ...string) *exec.Cmd {
		script := `curl -sS -H "Authorization: Bearer $ISSUER_ACCESS_TOKEN" http://` + addr + "/gateway/tracker/tickets"
		return issuer(append(append([]string{"run", "--unconfined", "--scope", "tickets.list"}, flags...), "--", "issuer", "exec", "--unconfined", "--action", "tickets.list", "--", "sh", "-c", script)...)
	}

	// Before any run, the command makes the store and serves it.
	connect, v := issuer("accounts", "connect", "tracker"), browser()
	link := firstLine(connect)
	v.get("/console/accounts/tracker?for=user:alice").wants(http.StatusOK, "no login provider", "issuer accounts connect tracker")
	v.usePrincipalLink(link).wants(http.StatusOK, "Your account for tracker", "user:")
	v.post("/console/accounts/tracker", "do", "connect", "key", trackerKey).wants(http.StatusOK, "Connected.")
	check(t, connect.Wait())
	wantOutput(call(), true, "known: true")
	wantOutput(call("--principal", "alice"), false, "/console/accounts/tracker?for=user%3Aalice")

	// It also takes over from a run that ends while the page is open.
	run := issuer("run", "--unconfined", "--scope", "tickets.list", "--", "sh", "-c", "echo started; cat")
	input := must(run.StdinPipe())(t)
	firstLine(run)
	connect, v = issuer("accounts", "connect", "tracker", "--principal", "alice"), browser()
	v.usePrincipalLink(firstLine(connect)).wants(http.StatusOK, "user:alice")
	check(t, input.Close())
	check(t, run.Wait())
	testenv.Eventually(t, "the command to serve", func() error {
		resp, err := v.Get("http://" + addr + "/readyz")
		if err == nil {
			err = resp.Body.Close()
		}
		return err
	})
	v.post("/console/accounts/tracker", "do", "connect", "key", "another-"+trackerKey).wants(http.StatusOK, "Connected.")
	check(t, connect.Wait())
	wantOutput(call("--principal", "alice"), true, "known: false")

	connect, v = issuer("accounts", "connect", "tracker"), browser()
	v.usePrincipalLink(firstLine(connect))
	v.post("/console/accounts/tracker", "do", "disconnect").wants(http.StatusOK, "works until it is deleted")
	check(t, connect.Wait())
	wantOutput(call(), false, "is not connected")
}
