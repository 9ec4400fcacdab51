package mcp_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const page docstest.Page = "reference/mcp.md"

// node runs programs from npm. MCP Inspector and the conformance suite need Node.js 22.
type node struct {
	t         *testing.T
	dir, path string
}

func installNode(t *testing.T) node {
	packages := testenv.NPM(t, "@modelcontextprotocol/sdk@1.32.2", "@modelcontextprotocol/inspector@2.12.0", "@modelcontextprotocol/conformance@0.1.16")
	n := node{t, t.TempDir(), strings.Join([]string{testenv.Conda(t, "nodejs=22"), packages + "/node_modules/.bin", "/usr/bin", "/bin"}, ":")}
	expect.OK(t, os.Symlink(filepath.Join(packages, "node_modules"), filepath.Join(n.dir, "node_modules")))
	return n
}

// run requires a script to succeed, and to print each of the phrases.
func (n node) run(script string, env []string, phrases ...string) string {
	n.t.Helper()
	cmd := exec.CommandContext(n.t.Context(), "sh", "-ec", script) //nolint:gosec // The test's own script.
	cmd.Dir, cmd.Env = n.dir, append([]string{"HOME=" + n.dir, "PATH=" + n.path, "NO_COLOR=1"}, env...)
	out, err := cmd.CombinedOutput()
	if err != nil || slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(string(out), phrase) }) {
		n.t.Errorf("%s: %v; want %q in:\n%.6000s", script, err, phrases, out)
	}
	return string(out)
}

func TestStockClients(t *testing.T) {
	t.Parallel()
	n := installNode(t)
	inbox := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object{"subject": "Thread " + path.Base(r.URL.Path)})
	}))
	defer inbox.Close()
	a, backend := start(t, servertest.Options{Files: map[string]string{"key": "the-key-of-the-inbox"}, YAML: fmt.Sprintf(`backends:
  - {name: inbox, type: gateway, upstream: %q, secret_file: key}
  - {name: notes, type: scripted}
actions:
  - {name: note.read, backend: notes}
`, inbox.URL) + page.Example(t, "name: thread.read")})
	session, turn := bearerTurn(a)
	env := []string{"ISSUER_URL=" + a.URL, "TURN_TOKEN=" + turn.Token}

	example := page.Example(t, "client.listTools")
	expect.OK(t, os.WriteFile(filepath.Join(n.dir, "example.mjs"), []byte(example), 0o600))
	n.run("node example.mjs", env, "[ 'note_read', 'thread_read' ]", "subject: 'Thread 42'")

	connect, _, _ := strings.Cut(strings.Replace(example, `"1.0.0" }`, `"1.0.0" }, { capabilities: { elicitation: {} } }`, 1), "const { tools }")
	expect.OK(t, os.WriteFile(filepath.Join(n.dir, "more.mjs"), []byte(connect+`
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
client.setRequestHandler(ElicitRequestSchema, async () => ({ action: "accept", content: { colour: "green" } }));
const call = (args, options) => client.callTool({ name: "note_read", arguments: args }, undefined, options);
console.log((await call({ do: "ask" })).content[0].text, (await call({ colour: 1 })).isError);
const stop = new AbortController();
await call({ do: "count hang" }, { signal: stop.signal, onprogress: () => stop.abort("stopped") }).catch((e) => console.log(String(e)));
await client.ping();
await client.transport.terminateSession();
await client.close();
`), 0o600))
	n.run("node more.mjs", env, "accept:green true", "stopped")
	<-backend.started
	leasesEnd(t, a, session)

	session, turn = bearerTurn(a)
	env[1] = "TURN_TOKEN=" + turn.Token
	inspector := strings.TrimSpace(page.Example(t, "mcp-inspector"))
	n.run(inspector, env, "Thread 42")
	n.run(inspector+" --protocol-era modern", env, "Thread 42")
	listing, _, _ := strings.Cut(inspector, "--method")
	n.run(listing+"--method tools/list --strict", env, "Read a mail thread.")
	used := records(t, a, session.Session, audit.LeaseUsed)
	if denied := records(t, a, session.Session, audit.Denied); len(denied) > 0 || len(used) != 2 || used[0].Tool != "thread_read" {
		t.Errorf("the log has %+v and %+v", denied, used)
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	n := installNode(t)
	upstream, pinned, actions := conformanceTools(t)
	site := servertest.New(t, servertest.Options{Files: map[string]string{"key": "the-key-of-the-server", "pins.json": pinned}, YAML: fmt.Sprintf(
		"backends: [{name: up, type: gateway, upstream: %q, secret_file: key, mcp: {pins: pins.json, path: /mcp}}]\nactions:\n%s", upstream, actions)})
	handler, token := openReplica(t, site), make(chan string, 1)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/mcp" {
			held := <-token
			token <- held
			r.Header.Set("Authorization", "Bearer "+held)
		}
		handler.ServeHTTP(w, r)
	}))
	expect.OK(t, front.Listener.Close())
	var err error
	front.Listener, err = net.Listen("tcp", site.Addr)
	expect.OK(t, err)
	front.Start()
	t.Cleanup(front.Close)
	_, turn := bearerTurn(apitest.On(t, site))
	token <- turn.Token

	// The suite fails if a scenario that does not apply passes, so the page's two lists are both held to it.
	applying, expected := strings.Fields(page.Example(t, "server-initialize")), "server:\n"
	listed, _, _ := strings.Cut(n.run("conformance list", nil), "Client scenarios")
	_, reasons, _ := strings.Cut(page.Text(t), "Scenarios that do not apply")
	for _, match := range regexp.MustCompile(`(?m)^  - (\S+)`).FindAllStringSubmatch(listed, -1) {
		family, _, _ := strings.Cut(match[1], "-")
		if name := match[1]; !slices.Contains(applying, name) {
			expected += "  - " + name + "\n"
			if !strings.Contains(reasons, name) && !strings.Contains(reasons, family+"-*") {
				t.Errorf("the page does not say why %s does not apply", name)
			}
		}
	}
	expect.OK(t, os.WriteFile(filepath.Join(n.dir, "expected.yml"), []byte(expected), 0o600))
	out := n.run("conformance server --suite all --expected-failures expected.yml --url "+site.URL+"/mcp", nil)
	for _, name := range applying {
		if !regexp.MustCompile(`✓ ` + name + `: [1-9]\d* passed, 0 failed`).MatchString(out) {
			t.Errorf("%s did not pass", name)
		}
	}
}

// conformanceTools serves the tools that the scenarios name, and returns their pins and their actions.
func conformanceTools(t *testing.T) (url, pinned, actions string) {
	server, set := sdk.NewServer(&sdk.Implementation{Name: "conformance", Version: "1"}, nil), pins.Set{}
	add := func(name, schema string, handler sdk.ToolHandler) {
		tool := &sdk.Tool{Name: name, Description: "For the suite.", InputSchema: json.RawMessage(cmp.Or(schema, `{"type":"object"}`))}
		server.AddTool(tool, handler)
		definition, err := json.Marshal(tool)
		expect.OK(t, cmp.Or(err, set.Add([]jsontext.Value{definition})))
		actions += fmt.Sprintf("  - {name: %s, backend: up, grant: {tool: {name: %[1]s}}}\n", name)
	}
	returning := func(isError bool, content ...sdk.Content) sdk.ToolHandler {
		return func(context.Context, *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return &sdk.CallToolResult{IsError: isError, Content: content}, nil
		}
	}
	asking := func(properties string) sdk.ToolHandler {
		return func(ctx context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			answer, err := r.Session.Elicit(ctx, &sdk.ElicitParams{Message: "Say.", RequestedSchema: json.RawMessage(`{"type":"object","properties":{` + properties + `}}`)})
			return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: fmt.Sprintf("Elicitation completed: %+v", answer)}}}, err
		}
	}
	text, image := &sdk.TextContent{Text: "Some text."}, &sdk.ImageContent{MIMEType: "image/png", Data: []byte("\x89PNG\r\n\x1a\n")}
	resource := &sdk.EmbeddedResource{Resource: &sdk.ResourceContents{URI: "test://embedded-resource", MIMEType: "text/plain", Text: "A resource."}}
	add("test_simple_text", "", returning(false, text))
	add("test_image_content", "", returning(false, image))
	add("test_audio_content", "", returning(false, &sdk.AudioContent{MIMEType: "audio/wav", Data: []byte("RIFF")}))
	add("test_embedded_resource", "", returning(false, resource))
	add("test_multiple_content_types", "", returning(false, text, image, resource))
	add("test_error_handling", "", returning(true, text))
	add("json_schema_2020_12_tool", `{"$schema":"https://json-schema.org/draft/2020-12/schema","type":"object","additionalProperties":false,
		"$defs":{"address":{"type":"object"}},"properties":{"address":{"$ref":"#/$defs/address"}}}`, returning(false, text))
	add("test_tool_with_progress", "", func(ctx context.Context, r *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		for _, done := range []float64{0, 50, 100} {
			_ = r.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: r.Params.GetProgressToken(), Progress: done, Total: 100})
			time.Sleep(50 * time.Millisecond) // As the scenario prescribes.
		}
		return returning(false, text)(ctx, r)
	})
	add("test_elicitation", `{"type":"object","properties":{"message":{"type":"string"}}}`, asking(`"username":{"type":"string"},"email":{"type":"string"}`))
	add("test_elicitation_sep1034_defaults", "", asking(`"name":{"type":"string","default":"John Doe"},"age":{"type":"integer","default":30},
		"score":{"type":"number","default":95.5},"verified":{"type":"boolean","default":true},
		"status":{"type":"string","enum":["active","inactive","pending"],"default":"active"}`))
	const plain, titled = `"type":"string","enum":["option1","option2","option3"]`, `[{"const":"value1","title":"First"},{"const":"value2","title":"Second"}]`
	add("test_elicitation_sep1330_enums", "", asking(`"untitledSingle":{`+plain+`},"titledSingle":{"type":"string","oneOf":`+titled+`},
		"legacyEnum":{"type":"string","enum":["opt1","opt2"],"enumNames":["One","Two"]},
		"untitledMulti":{"type":"array","items":{`+plain+`}},"titledMulti":{"type":"array","items":{"anyOf":`+titled+`}}`))
	served := httptest.NewServer(sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, nil))
	t.Cleanup(served.Close)
	encoded, err := set.Encode()
	expect.OK(t, err)
	return served.URL, string(encoded), actions
}
