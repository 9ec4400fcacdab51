package harness_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/toolserver"
)

const mcpGuide = docstest.Page("guides/mcp.md")

// commandIn returns the server issuer of a client's config, as an editor starts it: at the root, and with a bare environment.
func (u *user) commandIn(config string) *exec.Cmd {
	var parsed struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
		}
	}
	expect.OK(u.t, json.Unmarshal([]byte(config), &parsed))
	entry := parsed.MCPServers["issuer"]
	cmd := exec.Command(entry.Command, entry.Args...) //nolint:gosec // The test's own config.
	cmd.Dir, cmd.Env = "/", []string{"HOME=" + u.home}
	return cmd
}

func TestTheMCPGuide(t *testing.T) {
	t.Parallel()
	u, server := newUser(t, nil), toolserver.StartHTTP(t, true)
	before := strings.NewReplacer("https://mcp.example.com", server.URL, "YOUR-TOKEN", toolserver.Secret).Replace(mcpGuide.Example(t, "YOUR-TOKEN"))
	u.sh(0, "mkdir ~/.cursor; cat >~/.cursor/mcp.json <<'END'\n"+before+"\nEND")
	u.sh(0, strings.TrimSpace(mcpGuide.Example(t, "import mcp ~/.cursor"))+" --listen "+testenv.FreeAddr(t))
	after := u.sh(0, "cat ~/.cursor/mcp.json")
	if strings.Contains(after, toolserver.Secret) {
		t.Fatal(after)
	}
	e := startEditor(t, mcptest.Older, u.commandIn(after))
	e.call("tracker_echo", `{"text":"a read"}`, "ok: ", "a read")
	done := e.start(t.Context(), "tracker_big", `{"bytes":4}`, nil)
	approve := strings.Fields(toldToRun(receive(t, e.notices))[1])
	u.sh(0, "APPROVAL="+approve[len(approve)-1]+"\n"+mcpGuide.Example(t, "$APPROVAL"), `"bytes"`)
	wantIn(t, receive(t, done), "ok: x x")
	u.sh(0, mcpGuide.Example(t, "admin audit"), "tracker.big")
	u.sh(0, mcpGuide.Example(t, "</dev/null"))
	server.Describe.Store(new("Does more."))
	u.sh(1, mcpGuide.Example(t, "</dev/null"), "issuer review")

	entry := strings.Replace(docstest.Page("reference/mcp-stdio.md").Example(t, "mcpServers"), "/usr/local/bin/issuer", binary(t), 1)
	if got := startEditor(t, mcptest.Newer, u.commandIn(entry)).names(); got != "tracker_echo" {
		t.Error(got)
	}
}

const typeScriptClient = `import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.onerror = (error) => console.log("FAULT", error);
client.setRequestHandler(ElicitRequestSchema, async () => ({ action: "accept", content: { answer: "green" } }));
await client.connect(new StdioClientTransport({ command: "issuer", args: ["mcp"] }));
const call = (name, options) => client.callTool({ name, arguments: {} }, undefined, options);
console.log((await client.listTools()).tools[0].name, (await call("t_ask")).content[0].text, (await call("t_leak")).content[1].mimeType);
const stop = new AbortController();
await call("t_hang", { signal: stop.signal, onprogress: () => stop.abort("stopped") }).catch((e) => console.log(String(e)));
await client.ping();
await client.close();
`

func TestStockClientsOverStdio(t *testing.T) {
	t.Parallel()
	packages := testenv.NPM(t, "@modelcontextprotocol/sdk@1.32.2", "@modelcontextprotocol/inspector@2.12.0", "@modelcontextprotocol/conformance@0.1.16")
	u, server := toolsUser(t)
	u.env = append(u.env, strings.Replace(u.env[0], "=", "="+testenv.Conda(t, "nodejs=22")+":"+packages+"/node_modules/.bin:", 1), "NO_COLOR=1")
	expect.OK(t, os.Symlink(packages+"/node_modules", u.work+"/node_modules"))
	expect.OK(t, os.WriteFile(u.work+"/client.mjs", []byte(typeScriptClient), 0o600))
	if out := u.sh(0, "node client.mjs", "t_ask asked : accept green image/png", "stopped"); strings.Contains(out, "FAULT") {
		t.Error(out)
	}
	receive(t, server.Cancelled)
	const inspector = "mcp-inspector --cli issuer mcp "
	u.sh(0, inspector+"--method tools/list", "Does echo.")
	u.sh(0, inspector+"--method tools/call --tool-name t_echo --tool-arg text=hello --protocol-era modern", "hello")
	if out := u.sh(0, "issuer admin audit --json"); strings.Contains(out, `"denied"`) {
		t.Errorf("healthy connections left a denial: %s", out)
	}
	for _, session := range u.sessions() {
		if session.EndReason != "completed" {
			t.Errorf("a session is left as %+v", session)
		}
	}
}
