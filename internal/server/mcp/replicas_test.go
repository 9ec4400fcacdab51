package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// openReplica runs a server of the site's config, with no listener, until the test ends.
func openReplica(t *testing.T, site *servertest.Site) http.Handler {
	cfg, err := site.Load()
	expect.OK(t, err)
	replica, err := server.Open(t.Context(), cfg, server.Options{Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))})
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, replica.Close()) })
	return replica.Handler()
}

func green(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
	return &sdk.ElicitResult{Action: "accept", Content: object{"colour": "green"}}, nil
}

func TestNoClientNeedsToStayWithOneReplica(t *testing.T) {
	pg := testenv.StartPostgres(t)
	site, backend := start(t, servertest.Options{YAML: notes + "store: " + pg.URL(pg.NewDatabase(t)) + "\n"})
	second := httptest.NewServer(openReplica(t, site.Site))
	t.Cleanup(second.Close)
	mcptest.EachEra(t, func(t *testing.T, version string) {
		a := apitest.On(t, site.Site)
		session, turn := turnOf(a, "")
		c := mcptest.Connect(t, a.URL, turn, version, &sdk.ClientOptions{ElicitationHandler: green})
		var requests atomic.Int32
		inTurn := func(r *http.Request) {
			if requests.Add(1)%2 == 0 {
				r.URL.Host = second.Listener.Addr().String()
			}
		}
		c.Via.Store(&inTurn)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-backend.started; cancel() }()
		_, _ = c.CallTool(ctx, &sdk.CallToolParams{Name: "note_read", Arguments: json.RawMessage(`{"note":"7","do":"ask hang"}`)})
		leasesEnd(t, a, session)
		c.Call("note_read", `{"note":"7","do":"ask ask ask"}`).OK("accept:green accept:green accept:green")
		a.Do(session, http.MethodGet, session.Path(""), nil).Has("leases.#", "2")
	})

	t.Run("a cancellation", func(t *testing.T) {
		a := apitest.On(t, site.Site)
		_, turn := bearerTurn(a)
		id, reply := http.Header{"Mcp-Session-Id": {post(a, turn, initialize).Header.Get("Mcp-Session-Id")}}, make(chan string)
		go func() { reply <- string(post(a, turn, callOf("note_read", hang), id).Body) }()
		<-backend.started
		post(apitest.On(t, &servertest.Site{URL: second.URL}), turn, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`, id)
		if text := <-reply; !strings.Contains(text, "The client cancelled") {
			t.Errorf("the reply is %s", text)
		}
	})
}

func TestLettersCountAsWhatAnAgentStores(t *testing.T) {
	a, _ := start(t, servertest.Options{YAML: notes + "limits: {stored_bytes_per_second: 2000}\n"})
	_, turn := bearerTurn(a) // It has no proofs to store.
	id := http.Header{"Mcp-Session-Id": {post(a, turn, initialize).Header.Get("Mcp-Session-Id")}}
	for n := range 1000 {
		reply := post(a, turn, fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, n), id)
		if n == 0 {
			reply.Want(http.StatusAccepted)
		} else if reply.Status != http.StatusAccepted {
			reply.Refused(http.StatusTooManyRequests, "rate_limited", "may store")
			return
		}
	}
	t.Error("the agent stored a letter for each of 1000 calls that it never made")
}

func TestARetryIsTakenOnceAndOnlyForItsCall(t *testing.T) {
	a, backend := start(t, servertest.Options{YAML: notes + "  - {name: note.brief, backend: notes, ttl: 4s}\n"})
	connect := func(turn apitest.Holder) *mcptest.Client {
		return mcptest.Connect(t, a.URL, turn, mcptest.Newer, &sdk.ClientOptions{ElicitationHandler: green, MultiRoundTrip: &sdk.MultiRoundTripOptions{Disabled: true}})
	}
	retry := func(c *mcptest.Client, tool, arguments string, interim mcptest.Result) mcptest.Result {
		responses := sdk.InputResponseMap{}
		for key := range interim.InputRequests {
			responses[key] = &sdk.ElicitResult{Action: "decline"}
		}
		return c.Send(&sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments), RequestState: interim.RequestState, InputResponses: responses})
	}
	const ask = `{"note":"7","do":"ask"}`
	session, turn := turnOf(a, "")
	_, other := turnOf(a, "")
	c := connect(turn)
	interim := c.Call("note_read", ask).OK()
	a.Do(session, http.MethodGet, session.Path(""), nil).Has("leases.0.state", "active")
	retry(c, "note_read", `{"note":"8","do":"ask"}`, interim).Failed("another call")
	retry(c, "note_read", `{"note":"7","do":"ask","text":"more"}`, interim).Failed("another call")
	retry(connect(other), "note_read", ask, interim).Failed("another call")
	retry(c, "note_read", ask, interim).OK("decline")
	retry(c, "note_read", ask, interim).Failed("No call waits")
	if ran := backend.runs.Load(); ran != 1 {
		t.Errorf("the tool ran %d times", ran)
	}

	// A parked call ends with its lease, and a late retry is told so.
	session, turn = turnOf(a, "")
	c.Hold(turn)
	interim = c.Call("note_brief", `{"do":"ask"}`).OK()
	leasesEnd(t, a, session)
	retry(c, "note_brief", `{"do":"ask"}`, interim).Failed("longer than its lease")
}
