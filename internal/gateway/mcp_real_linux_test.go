package gateway_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

const (
	everything = "@modelcontextprotocol/server-everything@2026.8.31"
	filesystem = "@modelcontextprotocol/server-filesystem@2026.8.31"
)

// referenceServer returns the script of server-everything or server-filesystem.
func referenceServer(t *testing.T, name string) string {
	return filepath.Join(testenv.NPM(t, everything, filesystem), "node_modules/@modelcontextprotocol/server-"+name+"/dist/index.js")
}

// everythingOverHTTP starts the server with the secret in its environment, and returns its origin.
func everythingOverHTTP(t *testing.T) string {
	addr := testenv.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	// It has no setting for its address, and would listen on every interface.
	loopback := filepath.Join(t.TempDir(), "loopback.cjs")
	expect.OK(t, os.WriteFile(loopback, []byte(`const { prototype } = require("net").Server, { listen } = prototype;
prototype.listen = function (port, ready) { return listen.call(this, port, "127.0.0.1", ready); };`), 0o600))
	cmd := exec.Command("node", "--require", loopback, referenceServer(t, "everything"), "streamableHttp") //nolint:gosec // The test's own.
	cmd.Env = []string{"PORT=" + port, "TOKEN=" + toolserver.Secret}
	testenv.Start(t, cmd, syscall.SIGKILL)
	testenv.Eventually(t, "server-everything listens", func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return "http://" + addr
}

func TestServerEverything(t *testing.T) {
	t.Parallel()
	for name, backend := range map[string]func(*testing.T) string{
		"stdio": func(t *testing.T) string {
			return overStdio(fmt.Sprintf("[node, %q]", referenceServer(t, "everything")), "")
		},
		"http": func(t *testing.T) string { return overHTTP(everythingOverHTTP(t), "") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := startBehind(t, withTools(backend(t), "get-sum", "get-env", "get-tiny-image", "get-structured-content", "get-resource-reference",
				"get-resource-links", "trigger-long-running-operation", "trigger-elicitation-request", "trigger-sampling-request", "get-roots-list"))
			mcptest.EachEra(t, func(t *testing.T, version string) {
				alice := b.connect(t, "alice", version)
				// It offers the last two only to a client with sampling or roots.
				if tools := alice.List(); len(tools) != 8 || tools["get-structured-content"].OutputSchema == nil {
					t.Errorf("got %d tools", len(tools))
				}
				alice.Call("get-sum", `{"a":2,"b":3}`).OK("is 5")
				if text := alice.Call("get-env", `{}`).OK(`"TOKEN": "*****`).Text(); strings.Contains(text, toolserver.Secret[:12]) {
					t.Errorf("got %s", text)
				}
				if image := alice.Call("get-tiny-image", `{}`).OK().Content[1].(*mcp.ImageContent); !bytes.HasPrefix(image.Data, []byte("\x89PNG")) {
					t.Errorf("got the image %q", image.Data)
				}
				if weather := alice.Call("get-structured-content", `{"location":"Chicago"}`).OK().StructuredContent; weather.(map[string]any)["temperature"] == nil {
					t.Errorf("got %v", weather)
				}
				embedded := alice.Call("get-resource-reference", `{"resourceType":"Blob","resourceId":2}`).OK().Content[1].(*mcp.EmbeddedResource)
				link := alice.Call("get-resource-links", `{"count":1}`).OK().Content[1].(*mcp.ResourceLink)
				if !bytes.Contains(embedded.Resource.Blob, []byte("Resource 2")) || link.URI == "" {
					t.Errorf("got %q and %v", embedded.Resource.Blob, link)
				}
				for len(alice.progress) > 0 {
					<-alice.progress
				}
				alice.Call("trigger-long-running-operation", `{"duration":0.2,"steps":3}`).OK("completed")
				for range 3 {
					receive(t, alice.progress)
				}
				alice.Call("trigger-elicitation-request", `{}`).OK("alice on Please provide")
			})
			expectCheck(t, b.site, `trigger-sampling-request: the tool "trigger-sampling-request" is hidden`)
		})
	}
}

// TestServerFilesystem runs the manual's example, in which npx installs the server into its own home.
func TestServerFilesystem(t *testing.T) {
	t.Parallel()
	referenceServer(t, "filesystem") // It skips the test without npm.
	notes := t.TempDir()
	yaml := strings.NewReplacer("/home/alice/notes", notes, "mcp/notes.json", "pins.json\n      "+anyGaps).Replace(mcpPage.Example(t, "write: [/home/alice/notes]"))
	b := startBehind(t, yaml)
	alice := b.connect(t, "alice", mcptest.Newer)
	alice.Call("note_write", `{"name":"plan","content":"two\nlines"}`).OK()
	alice.Call("note_read", fmt.Sprintf(`{"path":%q}`, notes+"/plan.md")).OK("two\nlines")
	alice.Call("note_write", `{"name":"../plan","content":""}`).Failed("must match")
	alice.Call("note_write", fmt.Sprintf(`{"name":"plan","content":"","path":%q}`, notes+"/other")).Failed("path")
	if entries, _ := os.ReadDir(notes); len(entries) != 1 {
		t.Errorf("the folder has %v", entries)
	}
}

func TestServerThroughUvx(t *testing.T) {
	t.Parallel()
	uvx := testenv.Tool(t, "uvx", "uv=0.12.21")
	command := fmt.Sprintf("[%q, --system-certs, --no-python-downloads, mcp-server-time==2026.10.19]", uvx)
	// It needs no secret.
	b := startBehind(t, withTools(fmt.Sprintf("{name: up, type: gateway, mcp: {pins: pins.json, command: %s, %s}}", command, anyGaps), "get_current_time"))
	b.connect(t, "alice", mcptest.Newer).Call("get_current_time", `{"timezone":"Asia/Tokyo"}`).OK("+09:00")
}

func TestManualsServerOverHTTP(t *testing.T) {
	up := toolserver.StartHTTP(t, false)
	site := newSite(t, strings.NewReplacer("https://mcp.example.com", up.URL, "tracker-token", "token", "mcp/tracker.json", "pins.json", "list_issues", "echo").
		Replace(mcpPage.Example(t, "tracker-token")))
	startSite(t, site).connect(t, "alice", mcptest.Newer).Call("issues_list", `{"text":"open"}`).OK("open")
}
