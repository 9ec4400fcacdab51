package mcp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const hang = `{"note":"7","do":"hang"}`

func leasesEnd(t *testing.T, a *apitest.API, session apitest.Holder) {
	t.Helper()
	mcptest.Eventually(t, "the lease has ended", func() bool {
		return a.Do(session, http.MethodGet, session.Path(""), nil).Text("leases.0.state") == "ended"
	})
}

func TestWhateverStopsACallGivesAnAnswer(t *testing.T) {
	site, backend := start(t, servertest.Options{})
	mcptest.EachEra(t, func(t *testing.T, version string) {
		a := apitest.On(t, site.Site)
		for want, stop := range map[string]func(session apitest.Holder, lease string){
			"An admin revoked": func(_ apitest.Holder, lease string) {
				a.Do(a.Root(), http.MethodPost, "/v1/admin/revocations", object{"lease": lease, "reason": "a test"})
			},
			"turn_ended":    func(session apitest.Holder, _ string) { a.OpenTurn(session, nil) },
			"session_ended": func(session apitest.Holder, _ string) { a.Do(session, http.MethodPost, session.Path("/complete"), nil) },
		} {
			session, turn := turnOf(a, "")
			stopped := mcptest.Connect(t, a.URL, turn, version, nil).Start("note_read", hang)
			stop(session, <-backend.started)
			if result := (<-stopped).Failed(want, "may have taken effect"); result.Lease("state") != "ended" {
				t.Errorf("after %s the lease is %v", want, result.Meta)
			}
		}

		session, turn := turnOf(a, "")
		c := mcptest.Connect(t, a.URL, turn, version, nil)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-backend.started; cancel() }()
		_, _ = c.CallTool(ctx, &sdk.CallToolParams{Name: "note_read", Arguments: json.RawMessage(hang)})
		leasesEnd(t, a, session)
		c.Call("note_read", `{"note":"7"}`).OK()
	})
}

func TestAnOlderClientCancelsOnlyItsOwnCall(t *testing.T) {
	a, backend := start(t, servertest.Options{})
	_, turn := turnOf(a, "")
	var ids [2]http.Header
	var replies [2]chan string
	for n := range ids {
		ids[n], replies[n] = http.Header{"Mcp-Session-Id": {post(a, turn, initialize).Header.Get("Mcp-Session-Id")}}, make(chan string, 1)
		go func() { replies[n] <- string(post(a, turn, callOf("note_read", hang), ids[n]).Body) }()
		<-backend.started
	}
	for n := range ids {
		if len(replies[n]) > 0 {
			t.Fatal("another connection's cancellation stopped the call")
		}
		post(a, turn, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`, ids[n]).Want(http.StatusAccepted)
		if reply := <-replies[n]; !strings.Contains(reply, "The client cancelled") || !strings.Contains(reply, `"state":"ended"`) {
			t.Errorf("the reply is %s", reply)
		}
	}
}

func TestAResultSaysThatItsLeaseHasNotEnded(t *testing.T) {
	a, backend := start(t, servertest.Options{})
	_, turn := turnOf(a, "")
	backend.stuck.Store(true)
	result := mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil).Call("note_read", `{"note":"7"}`).OK("note.read", "has not ended yet")
	if result.Lease("state") != "revoking" || result.Lease("how") != "" {
		t.Errorf("the result says %v", result.Meta)
	}
	backend.stuck.Store(false)
}

func TestAShutdownAnswersEveryCall(t *testing.T) {
	a, backend := start(t, servertest.Options{})
	session, turn := turnOf(a, `[{"type":"note.read"},{"type":"note.send","ask":true}]`)
	c := mcptest.Connect(t, a.URL, turn, mcptest.Older, nil)
	running, waiting := c.Start("note_read", hang), c.Start("note_send", `{"to":"bob"}`)
	<-backend.started
	nextQuestion(a, session)
	a.Stop()
	(<-running).Failed("shutting down")
	(<-waiting).Failed("shutting down", "nobody had answered")
	a.Start(t)
	a.Do(session, http.MethodGet, session.Path("/approvals"), nil).Has("approvals.#", "0")
	leasesEnd(t, a, session)
	c.Call("note_read", `{"note":"7"}`).OK()
}

func TestAnEndedTurnsTokenCancelsNoLaterCall(t *testing.T) {
	a, backend := start(t, servertest.Options{})
	session, ended := turnOf(a, "")
	id := http.Header{"Mcp-Session-Id": {post(a, ended, initialize).Header.Get("Mcp-Session-Id")}}
	live, reply := a.OpenTurn(session, nil), make(chan string, 1)
	go func() { reply <- string(post(a, live, callOf("note_read", hang), id).Body) }()
	lease := <-backend.started
	post(a, ended, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`, id).Want(http.StatusAccepted)
	post(a, live, ping, id).Want(http.StatusOK)
	a.Do(a.Root(), http.MethodPost, "/v1/admin/revocations", object{"lease": lease, "reason": "a test"})
	if text := <-reply; !strings.Contains(text, "An admin revoked") {
		t.Errorf("the reply is %s", text)
	}
}
