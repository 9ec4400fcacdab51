package mcp_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// offered returns each tool's name, with the values that its arguments are narrowed to.
func offered(c *mcptest.Client) (tools []string) {
	for name, tool := range c.List() {
		properties := tool.InputSchema.(object)["properties"].(object)
		for _, arg := range slices.Sorted(maps.Keys(properties)) {
			schema := properties[arg].(object)
			if items, isList := schema["items"].(object); isList {
				schema = items
			}
			if schema["enum"] != nil {
				name += fmt.Sprintf(" %s=%v", arg, schema["enum"])
			}
		}
		tools = append(tools, name)
	}
	slices.Sort(tools)
	return tools
}

func wantOffered(t *testing.T, c *mcptest.Client, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, offered(c)); diff != "" {
		t.Errorf("the tools differ (-want +got):\n%s", diff)
	}
}

func TestTheListIsNarrowed(t *testing.T) {
	a, _ := start(t, servertest.Options{YAML: `backends: [{name: notes, type: scripted}]
actions:
  - {name: read, backend: notes, args: [{name: note, type: int}, {name: folder, type: string}], labels: [private]}
  - {name: tag, backend: notes, args: [{name: tags, type: string, list: true}]}
  - {name: send, backend: notes, args: [{name: to, type: string}, {name: how, type: enum, values: [mail, chat, fax]}]}
  - {name: purge, backend: notes}
  - {name: unpermitted, backend: notes}
  - {name: hidden, backend: notes}
`, Policy: `permit (principal, action in [Action::"read", Action::"tag", Action::"hidden"], resource);
permit (principal in Group::"corp:support", action == Action::"send", resource) when { ["bob", "eve"].contains(context.args.to) };
@approval permit (principal, action == Action::"send", resource) when { context.args.to == "carol" };
forbid (principal, action == Action::"send", resource) when { context.args.how == "fax" || context.args.to == "eve" };
forbid (principal, action == Action::"send", resource) when { context.seen.contains("private") };
permit (principal, action == Action::"purge", resource) when { context.agent == Agent::"fleet:mailbot" && context.hour < 24 };
`})
	connect := func(turn apitest.Holder) *mcptest.Client { return mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil) }
	const send = "send how=[mail chat] to=[bob carol]"

	_, turn := turnOf(a, "")
	wantOffered(t, connect(turn), "purge", "read", send, "tag")
	stranger := a.OpenSession(object{"principal_token": a.JWT("corp:dave"), "agent_token": a.JWT("fleet:other")})
	wantOffered(t, connect(a.OpenTurn(stranger, nil)), "read", "send how=[mail chat] to=[carol]", "tag")
	_, turn = turnOf(a, `[]`)
	wantOffered(t, connect(turn))
	_, turn = turnOf(a, `[{"type":"purge","max_calls":0},{"type":"send","args":{"to":"eve"}},{"type":"read","args":{"note":[]}},{"type":"tag","args":{"tags":["b","a"]}}]`)
	wantOffered(t, connect(turn), "tag tags=[a b]")

	session := a.OpenSession(object{"scope": json.RawMessage(`[{"type":"read","args":{"note":[1,2,10]}},{"type":"purge","max_calls":1},{"type":"send"}]`)})
	turn = a.OpenTurn(session, `{"intent":[{"type":"read","args":{"note":[10,4],"folder":"x"}},{"type":"read","args":{"note":2}},{"type":"purge"},{"type":"send"}]}`)
	c := connect(turn)
	wantOffered(t, c, "purge", "read note=[2 10]", send)
	key := a.NewKey()
	child := a.Do(turn, http.MethodPost, "/v1/sessions", object{"agent_token": a.JWT("fleet:helper"), "task": "a part", "holder_jkt": key.Thumbprint()}).Session(key)
	wantOffered(t, connect(a.OpenTurn(child, `{"intent":[{"type":"read","args":{"note":[1,2]}},{"type":"purge"},{"type":"tag"}]}`)), "read note=[2]")

	// No call changes a token's list. The next token's leaves out what has been used up.
	c.Call("purge", `{}`).OK()
	c.Call("read", `{"note":2,"folder":"y"}`).OK()
	wantOffered(t, c, "purge", "read note=[2 10]", send)
	c.Hold(a.OpenTurn(session, nil))
	wantOffered(t, c, "read note=[1 2 10]", send)
}

func TestNoNamePassesForAnother(t *testing.T) {
	a, _ := start(t, servertest.Options{YAML: `backends: [{name: notes, type: scripted}]
actions:
  - {name: a.b, backend: notes}
  - {name: a_b, backend: notes}
  - {name: say, backend: notes, args: [{name: text, type: string}, {name: input_text, type: string}]}
`})
	_, turn := turnOf(a, "")
	c := mcptest.Connect(t, a.URL, turn, mcptest.Older, nil)
	tools := c.List()
	var reached []string
	for name := range tools {
		if strings.HasPrefix(name, "a_b-") {
			reached = append(reached, strings.Fields(c.Call(name, `{}`).OK().Text())[0])
		}
	}
	if slices.Sort(reached); !slices.Equal(reached, []string{"a.b", "a_b"}) || c.Call("a_b", `{}`).Err == nil || !strings.Contains(a.Log(), "rename one") {
		t.Errorf("the tools %v reach %v", tools, reached)
	}
	if tools["say"].InputSchema.(object)["properties"].(object)["input_input_text"] == nil {
		t.Errorf("the free part is not offered: %v", tools["say"].InputSchema)
	}
	c.Call("say", `{"text":"1","input_text":"2","input_input_text":"free"}`).OK(`say input_text="2" text="1" {"text":"free"}`)
	c.Call("say", `{"text":"1","input_text":"2","Text":"free"}`).Failed(`no argument "Text"`)
}

func manyActions(n int) string {
	var yaml strings.Builder
	yaml.WriteString("backends: [{name: notes, type: scripted}]\nactions:\n")
	for i := range n {
		fmt.Fprintf(&yaml, "  - {name: t%04d, backend: notes}\n  - {name: t%04[1]d.hidden, backend: notes}\n", i)
	}
	return yaml.String()
}

func TestTheListIsPaged(t *testing.T) {
	a, _ := start(t, servertest.Options{YAML: manyActions(1000)})
	_, turn := turnOf(a, "")
	c := mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil)
	first, err := c.ListTools(t.Context(), nil)
	expect.OK(t, err)
	last, err := c.ListTools(t.Context(), &sdk.ListToolsParams{Cursor: first.NextCursor})
	expect.OK(t, err)
	if len(first.Tools) != 500 || len(last.Tools) != 500 || last.Tools[0].Name != "t0500" || last.NextCursor != "" || first.CacheScope != "private" {
		t.Errorf("the pages have %d and %d tools, and then %q", len(first.Tools), len(last.Tools), last.NextCursor)
	}
	_, err = c.ListTools(t.Context(), &sdk.ListToolsParams{Cursor: "t0500"})
	expect.Error(t, err, "start without one")
}
