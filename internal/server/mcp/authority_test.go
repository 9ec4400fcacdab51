package mcp_test

import (
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const (
	initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}`
	ping       = `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	list       = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
)

func callOf(tool, arguments string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, tool, arguments)
}

// post sends one message of the older era, and checks the exchange against openapi.yaml.
func post(a *apitest.API, as apitest.Holder, message string, more ...http.Header) apitest.Reply {
	header := http.Header{"Accept": {"application/json, text/event-stream"}}
	for _, other := range more {
		maps.Copy(header, other)
	}
	return a.Do(as, http.MethodPost, "/mcp", message, header)
}

func TestEveryMessageNeedsATurnTokenAndANewProof(t *testing.T) {
	a, backend := start(t, servertest.Options{})
	for _, message := range []string{
		initialize, ping, list, callOf("note_read", `{"note":"7"}`), callOf("note_read", `{"x":1}`), callOf("none", `{}`),
		`{"jsonrpc":"2.0","id":1,"method":"tools/call"}`, `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`,
	} {
		session, turn := turnOf(a, "")
		post(a, apitest.Holder{}, message).Refused(http.StatusUnauthorized, "invalid_token")
		post(a, session, message).Refused(http.StatusUnauthorized, "invalid_token", "needs a turn token")
		post(a, turn.With(nil), message).Refused(http.StatusUnauthorized, "invalid_dpop_proof")
		post(a, turn.With(a.NewKey()), message).Refused(http.StatusUnauthorized, "invalid_dpop_proof")
		post(a, turn, message, http.Header{"Origin": {"https://evil.example.com"}}).Refused(http.StatusForbidden, "forbidden")
		proof, err := turn.Key.Proof(http.MethodPost, a.URL+"/mcp", turn.Token, time.Now())
		expect.OK(t, err)
		once := http.Header{"Dpop": {proof}, "Origin": {a.URL}}
		if first := post(a, turn, message, once); first.Status > http.StatusBadRequest {
			t.Errorf("%s is answered with %d %s", message, first.Status, first.Body)
		}
		post(a, turn, callOf("note_read", `{"note":"7"}`), once).Refused(http.StatusUnauthorized, "invalid_dpop_proof", "has been used")
		post(a, turn, message, once).Refused(http.StatusUnauthorized, "invalid_dpop_proof", "has been used")
	}
	if ran := backend.runs.Load(); ran != 1 {
		t.Errorf("%d calls ran", ran)
	}

	_, unbound := bearerTurn(a)
	mcptest.Connect(t, a.URL, unbound, mcptest.Newer, nil).Call("note_read", `{"note":"7"}`).OK()
}

func TestMalformedMessages(t *testing.T) {
	a, _ := start(t, servertest.Options{})
	_, turn := turnOf(a, "")
	post(a, turn, "\r\n"+list+"\r\n").Want(http.StatusOK)
	post(a, turn, "["+list+"]").Refused(http.StatusBadRequest, "invalid_request", "not a batch")
	post(a, turn, `{}`).Refused(http.StatusBadRequest, "invalid_request")
	post(a, turn, callOf("note_read", `{"note":"7","note":"8"}`)).Refused(http.StatusBadRequest, "invalid_request", "twice")
	post(a, turn, callOf("note_read", `{"text":"`+strings.Repeat("x", 256<<10)+`"}`)).Refused(http.StatusRequestEntityTooLarge, "too_large")
	post(a, turn, list, http.Header{"Mcp-Protocol-Version": {mcptest.Newer}}).Want(http.StatusBadRequest)
	for _, method := range []string{http.MethodGet, http.MethodDelete} {
		a.Do(turn, method, "/mcp", nil).Want(http.StatusMethodNotAllowed)
	}
}

func TestOnlyWhatIsServedIsOffered(t *testing.T) {
	a, _ := start(t, servertest.Options{})
	_, turn := turnOf(a, "")
	if body := string(post(a, turn, initialize).Body); !strings.Contains(body, `"capabilities":{"tools":{}}`) {
		t.Errorf("initialize gives %s", body)
	}
	for _, method := range []string{"logging/setLevel", "resources/list", "prompts/list"} {
		if body := string(post(a, turn, `{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":{"level":"info"}}`).Body); !strings.Contains(body, "-32601") {
			t.Errorf("%s gives %s", method, body)
		}
	}
}

func TestASessionIDOutlivesATurnAndFitsNoOtherCaller(t *testing.T) {
	a, _ := start(t, servertest.Options{})
	session, first := turnOf(a, "")
	id := http.Header{"Mcp-Session-Id": {post(a, first, initialize).Want(http.StatusOK).Header.Get("Mcp-Session-Id")}}
	_, other := turnOf(a, "")
	post(a, other, list, id).Refused(http.StatusNotFound, "not_found", "initialize again")

	second := a.OpenTurn(session, nil)
	post(a, first, ping, id).Want(http.StatusOK)
	post(a, second, list, id).Want(http.StatusOK)
	if denied := records(t, a, session.Session, audit.Denied); len(denied) > 0 {
		t.Errorf("a connection between turns was denied: %+v", denied)
	}
	for _, message := range []string{list, callOf("note_read", `{"note":"7"}`)} {
		stale := post(a, first, message, id).Refused(http.StatusUnauthorized, "turn_ended")
		if !strings.HasPrefix(stale.Header.Get("WWW-Authenticate"), "Bearer ") {
			t.Errorf("a stale token is challenged with %v", stale.Header)
		}
	}
	a.Do(session, http.MethodPost, session.Path("/complete"), nil)
	post(a, second, ping, id).Refused(http.StatusUnauthorized, "session_ended")
}

func TestARunningCallHoldsNoSlotOfItsAgent(t *testing.T) {
	a, backend := start(t, servertest.Options{YAML: notes + "limits: {concurrent_requests: 2, leases_per_agent: 2}\n"})
	_, turn := turnOf(a, "")
	c := mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil)
	for range 2 {
		mcptest.Eventually(t, "the agent's one slot is free", func() bool { return post(a, turn, ping).Status == http.StatusOK })
		c.Start("note_read", `{"note":"7","do":"hang"}`)
		<-backend.started
	}
	mcptest.Eventually(t, "the quota of leases refuses a third", func() bool {
		return strings.Contains(string(post(a, turn, callOf("note_read", `{"note":"7"}`)).Body), "limit_reached")
	})
}
