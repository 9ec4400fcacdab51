package mcp_test

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestOneCallIsOneLease(t *testing.T) {
	site, _ := start(t, servertest.Options{})
	mcptest.EachEra(t, func(t *testing.T, version string) {
		a := apitest.On(t, site.Site)
		session, turn := turnOf(a, "")
		c := mcptest.Connect(t, a.URL, turn, version, nil)
		if names := slices.Sorted(maps.Keys(c.List())); !slices.Equal(names, []string{"note_read", "note_send"}) {
			t.Errorf("the tools are %v", names)
		}
		result := c.Call("note_read", `{"text":"hi","note":"7"}`).OK(`note.read note="7" {"text":"hi"}`)
		if result.Lease("state") != "ended" || result.Lease("how") != "verified" {
			t.Errorf("the result says %v of its lease", result.Meta)
		}
		a.Do(session, http.MethodGet, session.Path(""), nil).Has("leases.#", "1", "leases.0.state", "ended", "leases.0.lease_id", result.Lease("lease_id"))
		_ = c.Close()
		if denied := records(t, a, session.Session, audit.Denied); len(denied) > 0 {
			t.Errorf("a healthy connection was denied: %+v", denied)
		}
		issued := records(t, a, session.Session, audit.LeaseIssued)
		if len(issued) != 1 || issued[0].Tool != "note_read" || issued[0].Input != `{"text":"hi"}` || len(issued[0].InputHash) != 64 {
			t.Errorf("the issue is recorded as %+v", issued)
		}
	})
}

func TestRefusalsAreResults(t *testing.T) {
	site, backend := start(t, servertest.Options{Policy: servertest.PermitAll +
		`@id("no-leaks") forbid (principal, action == Action::"note.send", resource) when { context.seen.contains("private") };`})
	mcptest.EachEra(t, func(t *testing.T, version string) {
		a := apitest.On(t, site.Site)
		_, turn := turnOf(a, `[{"type":"note.read","args":{"note":"7"},"max_calls":3},{"type":"note.send"}]`)
		c := mcptest.Connect(t, a.URL, turn, version, nil)
		c.Call("note_send", `{"to":"bob"}`).OK()
		for _, do := range []string{"fail", "panic"} {
			result := c.Call("note_read", `{"note":"7","do":"`+do+`"}`).Failed("unavailable")
			if strings.Contains(result.Text(), "operator only") || result.Lease("state") != "ended" {
				t.Errorf("%s gives %q %v", do, result.Text(), result.Meta)
			}
		}
		c.Call("note_read", `{"note":"7"}`).OK()
		ran := backend.runs.Load()
		c.Call("note_read", `{"note":"7"}`).Failed("used up", "budget_spent")
		c.Call("note_read", `{"note":"8"}`).Failed(`which allows note.read note=["7"]`, "outside_intent")
		c.Call("note_send", `{"to":"bob"}`).Failed("no-leaks", "policy_denied")
		c.Call("note_send", `{}`).Failed("needs the argument to")
		c.Call("note_send", `{"to":7}`).Failed("must be a string")
		c.Call("note_send", `{"to":null}`).Failed("must be a string")
		c.Call("note_send", `{"to":"bob","cc":"eve"}`).Failed(`no argument "cc"; it takes [to, do, text]`)
		c.Call("note_send", `{"to":"bob","text":"\ud83d"}`).Failed("valid UTF-8")
		c.Call("note_send", `[]`).Failed("JSON object")
		for _, name := range []string{"thread_read", "note.read", "any"} {
			if err := c.Call(name, `{"thread":"1"}`).Err; err == nil || !strings.Contains(err.Error(), "There is no tool") {
				t.Errorf("calling %s gives %v", name, err)
			}
		}
		if backend.runs.Load() != ran {
			t.Error("a refused call ran")
		}
	})
}

func TestProgressAndQuestions(t *testing.T) {
	site, _ := start(t, servertest.Options{})
	mcptest.EachEra(t, func(t *testing.T, version string) {
		a := apitest.On(t, site.Site)
		session, turn := turnOf(a, "")
		progress, colours := make(chan *sdk.ProgressNotificationParams, 8), []string{"red", "blue"}
		c := mcptest.Connect(t, a.URL, turn, version, &sdk.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { progress <- r.Params },
			ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
				colour := colours[0]
				colours = colours[1:]
				return &sdk.ElicitResult{Action: "accept", Content: object{"colour": colour}}, nil
			},
		})
		c.Call("note_read", `{"note":"7","do":"ask ask count"}`).OK("accept:red accept:blue")
		if first, second := <-progress, <-progress; first.Progress != 0 || second.Progress != 2 || second.Total != 2 || second.Message != "both" {
			t.Errorf("the progress is %+v and %+v", first, second)
		}
		a.Do(session, http.MethodGet, session.Path(""), nil).Has("leases.#", "1", "leases.0.state", "ended")

		mcptest.Connect(t, a.URL, turn, version, nil).Call("note_read", `{"note":"7","do":"ask"}`).Failed("does not offer form elicitation")
	})
}

func TestAQuestionByURLGoesOnlyToAClientThatOffersIt(t *testing.T) {
	site, _ := start(t, servertest.Options{})
	for _, version := range []string{"2025-11-25", mcptest.Newer} {
		t.Run(version, func(t *testing.T) {
			a := apitest.On(t, site.Site)
			_, turn := turnOf(a, "")
			asked := make(chan *sdk.ElicitParams, 4)
			connect := func(modes sdk.ElicitationCapabilities) *mcptest.Client {
				return mcptest.Connect(t, a.URL, turn, version, &sdk.ClientOptions{
					Capabilities: &sdk.ClientCapabilities{Elicitation: &modes},
					ElicitationHandler: func(_ context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
						asked <- r.Params
						return &sdk.ElicitResult{Action: "accept"}, nil
					},
				})
			}
			const visit = `{"note":"7","do":"visit"}`
			byURL := connect(sdk.ElicitationCapabilities{URL: &sdk.URLElicitationCapabilities{}})
			byURL.Call("note_read", visit).OK("visit:accept")
			byURL.Call("note_read", `{"note":"7","do":"ask"}`).Failed("does not offer form elicitation")
			connect(sdk.ElicitationCapabilities{Form: &sdk.FormElicitationCapabilities{}}).Call("note_read", visit).Failed("does not offer url elicitation")
			if len(asked) != 1 {
				t.Fatalf("%d questions were put", len(asked))
			}
			if q := <-asked; q.Mode != "url" || q.URL != "https://notes.example.com/sign-in" || q.ElicitationID == "" {
				t.Errorf("the question is %+v", q)
			}
		})
	}
}

func TestNoArgumentTravelsInAHeader(t *testing.T) {
	a, _ := start(t, servertest.Options{YAML: notes + "  - {name: note.mirrored, backend: notes}\n"})
	_, turn := turnOf(a, "")
	c := mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil)
	const want = `{"region":{"type":"string"},"within":{"properties":{"x-mcp-header":{"type":"boolean"},"zone":{"type":"integer"}},"type":"object"}}`
	if got, _ := json.Marshal(c.List()["note_mirrored"].InputSchema.(object)["properties"]); string(got) != want {
		t.Errorf("the tool takes %s", got)
	}
	if own, _ := json.Marshal(mirrored); strings.Count(string(own), "x-mcp-header") != 3 {
		t.Errorf("the backend's own schema is now %s", own)
	}
	forge := func(r *http.Request) {
		if sent := r.Header.Get("Mcp-Param-Region"); sent != "" {
			t.Errorf("the client repeated %q in a header", sent)
		}
		r.Header.Set("Mcp-Param-Region", "us")
	}
	c.Via.Store(&forge)
	c.Call("note_mirrored", `{"region":"eu"}`).OK(`{"region":"eu"}`)
}
