package gateway_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/harness/confine"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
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
	registry := startRegistry(t, filepath.Join(testenv.NPM(t, everything, filesystem), "node_modules"))
	notes := t.TempDir()
	settings := fmt.Sprintf("pins.json\n      %s\n      env: {npm_config_registry: %q, npm_config_audit: 'false'}", anyGaps, registry)
	yaml := strings.NewReplacer("/home/alice/notes", notes, "mcp/notes.json", settings).Replace(mcpPage.Example(t, "write: [/home/alice/notes]"))
	// The pins come from the tests' own install, which spares a second one.
	site, installed := newSite(t, yaml), newSite(t, withTools(overStdio(fmt.Sprintf("[node, %q, %q]", referenceServer(t, "filesystem"), notes), "")))
	pinAll(t, installed)
	expect.OK(t, os.Rename(filepath.Join(installed.Dir, "pins.json"), filepath.Join(site.Dir, "pins.json")))
	site.Start(t)
	alice := (&behind{apitest.On(t, site), site}).connect(t, "alice", mcptest.Newer)
	alice.Call("note_write", `{"name":"plan","content":"two\nlines"}`).OK()
	alice.Call("note_read", fmt.Sprintf(`{"path":%q}`, notes+"/plan.md")).OK("two\nlines")
	alice.Call("note_write", `{"name":"../plan","content":""}`).Failed("must match")
	alice.Call("note_write", fmt.Sprintf(`{"name":"plan","content":"","path":%q}`, notes+"/other")).Failed("path")
	if entries, _ := os.ReadDir(notes); len(entries) != 1 {
		t.Errorf("the folder has %v", entries)
	}
}

// startRegistry serves the packages that are installed in a node_modules as an npm registry on loopback.
func startRegistry(t *testing.T, modules string) string {
	type manifest = map[string]any
	versions := map[string]manifest{}
	registry := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if dir, ok := strings.CutPrefix(r.URL.Path, "/-/"); ok {
			dir = filepath.Join(filepath.Dir(modules), dir)
			pack := exec.Command("tar", "-c", "--exclude", filepath.Base(dir)+"/node_modules", "-C", filepath.Dir(dir), filepath.Base(dir)) //nolint:gosec // The test's own.
			pack.Stdout = w
			_ = pack.Run() // npm reports a failure.
			return
		}
		_ = json.NewEncoder(w).Encode(manifest{"name": r.URL.Path[1:], "versions": versions[r.URL.Path[1:]]})
	}))
	url := "http://" + registry.Listener.Addr().String()
	var lock struct{ Packages map[string]manifest }
	text, err := os.ReadFile(filepath.Join(modules, ".package-lock.json"))
	expect.OK(t, errors.Join(err, json.Unmarshal(text, &lock)))
	for path, m := range lock.Packages {
		name := path[strings.LastIndex(path, "node_modules/")+len("node_modules/"):]
		m["name"], m["dist"] = name, manifest{"tarball": url + "/-/" + path}
		if versions[name] == nil {
			versions[name] = manifest{}
		}
		versions[name][m["version"].(string)] = m
	}
	registry.Start()
	t.Cleanup(registry.Close)
	return url
}

// TestServerThroughUvx has uvx install a server, which needs no secret, from a wheel.
func TestServerThroughUvx(t *testing.T) {
	t.Parallel()
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	expect.OK(t, errors.Join(archive.AddFS(fstest.MapFS{
		"where-1.dist-info/METADATA":         {Data: []byte("Metadata-Version: 2.1\nName: where\nVersion: 1\n")},
		"where-1.dist-info/WHEEL":            {Data: []byte("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")},
		"where-1.dist-info/entry_points.txt": {Data: []byte("[console_scripts]\nwhere = where:main\n")},
		"where-1.dist-info/RECORD":           {},
		"where.py": {Data: []byte(`import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "where", "version": "1"}},
    "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": __file__}]},
}
def main():
    for request in map(json.loads, sys.stdin):
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32602, "message": "Invalid request parameters"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
`)},
	}), archive.Close()))
	path := filepath.Join(t.TempDir(), "where-1-py3-none-any.whl")
	expect.OK(t, os.WriteFile(path, wheel.Bytes(), 0o600))
	command := fmt.Sprintf("[%q, --offline, --from, %q, where]", filepath.Join(testenv.Conda(t, "uv=0.12.21", "python=3.13"), "uvx"), path)
	b := startBehind(t, withTools(fmt.Sprintf("{name: up, type: gateway, mcp: {pins: pins.json, command: %s, %s}}", command, anyGaps), "where"))
	b.connect(t, "alice", mcptest.Newer).Call("where", `{}`).OK(filepath.Join(b.site.Dir, "data/server-homes/up"), "/.cache/uv/")

	// The links in that home lead to Python, which must not be hidden from an agent with the data.
	if hidden := confine.FindHidden([]string{filepath.Join(b.site.Dir, "data")}); len(hidden.List()) != 1 || hidden.Linked() {
		t.Errorf("hiding the data hides %q", hidden.List())
	}
}

func TestManualsServerOverHTTP(t *testing.T) {
	up := toolserver.StartHTTP(t, false)
	site := newSite(t, strings.NewReplacer("https://mcp.example.com", up.URL, "tracker-token", "token", "mcp/tracker.json", "pins.json", "list_issues", "echo").
		Replace(mcpPage.Example(t, "tracker-token")))
	startSite(t, site).connect(t, "alice", mcptest.Newer).Call("issues_list", `{"text":"open"}`).OK("open")
}
