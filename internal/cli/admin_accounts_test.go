package cli

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestAdminDisconnects(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, `{"access_token":"long-enough","scope":"read\u001b[2J"}`)
	}))
	defer provider.Close()
	site := servertest.Start(t, servertest.Options{YAML: fmt.Sprintf(`backends:
  - {name: calendar, type: gateway, upstream: '%s', account: {authorize_url: '%[1]s', token_url: '%[1]s', revoke_url: '%[1]s', client_id: x}}
  - {name: tracker, type: gateway, upstream: '%[1]s', account: {api_key: true}}
actions: [{name: events, backend: calendar, grant: {method: GET, path: /events}}]
`, provider.URL)})
	for _, principal := range []string{"corp:alice", "corp:bob"} {
		expect.OK(t, site.Server.Accounts().Connect(t.Context(), principal, "calendar", "code", "verifier"))
	}
	accounttest.ConnectKey(t, site.Server.Accounts(), "corp:alice", "tracker", "key-of-alice")
	_, turn := site.Turn(t, nil)
	_, err := turn.Acquire(t.Context(), client.Call{Action: "events"})
	expect.OK(t, err)
	site.Session(t, client.SessionOptions{PrincipalToken: site.Token(t, "corp:bob")})
	site.Session(t, client.SessionOptions{PrincipalToken: site.Token(t, "corp:carol")})

	admin := func(status int, pattern string, args ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), "issuer", append([]string{"admin", "--config", site.ConfigPath}, args...)...) //nolint:gosec // The test's own.
		cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
		out, _ := cmd.CombinedOutput() // The status is checked.
		if cmd.ProcessState.ExitCode() != status || !regexp.MustCompile(pattern).Match(out) {
			t.Errorf("%v: %v, want %d and %s in:\n%s", args, cmd.ProcessState, status, pattern, out)
		}
	}
	leave := func(status int, pattern string, args ...string) {
		t.Helper()
		admin(status, pattern, append([]string{"disconnect", "--reason", "left", "--wait", "1m"}, args...)...)
	}
	admin(0, `corp:alice +calendar +connected .* read\\.+\[2J\nThere are more: add --cursor`, "accounts", "--limit", "1")
	admin(1, "--reason is missing", "disconnect", "--principal", "corp:alice")
	leave(1, "--principal is missing")
	leave(1, "lacks its provider", "--principal", "alice")
	leave(1, `has no account and no session(?s:.*)issuer admin accounts`, "--principal", "corp:alcie")
	leave(1, "backend must be", "--principal", "corp:alice", "--backend", "")
	leave(0, "^Nothing to disconnect: corp:carol", "--principal", "corp:carol")

	down.Store(true)
	leave(3, `calendar +disconnecting +1 of 1 +the provider answered 502\n(?s:.*)STILL DISCONNECTING: 1 of 2 accounts`, "--principal", "corp:alice")
	admin(0, `corp:alice +calendar +disconnecting .* 502\n$`, "accounts", "--state", "disconnecting")
	down.Store(false)
	testenv.Eventually(t, "the provider to take the revocation", func() error {
		done, err := site.Server.Accounts().Disconnect(t.Context(), "corp:alice", "calendar", "ops:root", "left", time.Minute)
		if !done.Done() {
			return errors.Join(err, errors.New(done.Error))
		}
		return nil
	})
	leave(3, `tracker +disconnected \(may still work\)(?s:.*)Caveat on tracker: .*\nNOT KNOWN DEAD: 1 of 2 accounts`, "--principal", "corp:alice")
	leave(0, `"done": true`, "--principal", "corp:alice", "--backend", "calendar", "--json")

	admin(0, `no credential was alive.\ncorp:bob still has 1 connected account`, "revoke", "--principal", "corp:bob", "--reason", "left")
	leave(0, `All disconnected: 1 account revoked at the provider.\n$`, "--principal", "corp:bob")
	admin(0, `no credential was alive.\n$`, "revoke", "--principal", "corp:bob", "--reason", "left")
}
