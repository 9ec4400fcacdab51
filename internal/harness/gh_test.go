package harness

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestTheDefaultRepositoryIsTheOneThatGHUses(t *testing.T) {
	gh, dir := filepath.Join(testenv.Conda(t, "gh=2.102.0"), "gh"), t.TempDir()
	// gh matches no remote to a host with a port, so it reaches this server by a socket.
	requests := make(chan string, 10)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- string(body)
		http.NotFound(w, r)
	}))
	expect.OK(t, server.Listener.Close())
	var err error
	t.Chdir(dir)
	server.Listener, err = net.Listen("unix", "socket")
	expect.OK(t, err)
	server.Start()
	defer server.Close()
	expect.OK(t, os.WriteFile("config.yml", []byte("version: 1\nhttp_unix_socket: socket\n"), 0o600))
	for name, value := range map[string]string{
		"HOME": dir, "GH_CONFIG_DIR": dir, "GH_HOST": "hub.example.com", "GH_ENTERPRISE_TOKEN": "made-up", "GH_REPO": "",
		"GH_TELEMETRY": "false", "DO_NOT_TRACK": "1", "GH_NO_UPDATE_NOTIFIER": "1",
	} {
		t.Setenv(name, value)
	}
	for _, step := range [][2]string{
		{"git init -q; git remote add fork git@hub.example.com:acme/fork.git", "fork"},
		{"git remote add origin https://hub.example.com/acme/origin", "origin"},
		{"git remote add github ssh://git@hub.example.com/acme/github.git", "github"},
		{"git remote add upstream https://other.example.com/acme/elsewhere.git", "github"},
		{"git remote set-url upstream https://hub.example.com/acme/upstream.git", "upstream"},
		{"git config remote.fork.gh-resolved base", "fork"},
		{"git config remote.origin.gh-resolved acme/parent", "parent"},
	} {
		expect.OK(t, exec.Command("sh", "-ec", step[0]).Run())       //nolint:gosec // The test's own.
		out, _ := exec.Command(gh, "label", "list").CombinedOutput() //nolint:gosec // It fails, once it has asked.
		if len(requests) != 1 {
			t.Fatalf("gh made %d requests: %s", len(requests), out)
		}
		if asked, ours := <-requests, ghDefaultRepo(); ours != "acme/"+step[1] || !strings.Contains(asked, fmt.Sprintf(`"repo":%q`, step[1])) {
			t.Errorf("after %s, the shim picks %s, and gh asks %s", step[0], ours, asked)
		}
	}
}
