package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const (
	asksToSend  = `[{"type":"note.send","ask":true}]`
	sendToBob   = `{"type":"note.send","args":{"to":"bob"}}`
	hello       = `{"to":"bob","text":"Hello,\nBob"}`
	approveSend = servertest.PermitAll + `@approval permit (principal, action == Action::"note.send", resource);`
)

func nextQuestion(a *apitest.API, session apitest.Holder) apitest.Reply {
	return a.Do(session, http.MethodGet, session.Path("/approvals?wait=15s"), nil).Has("approvals.#", "1")
}

func answer(a *apitest.API, session apitest.Holder, question apitest.Reply, body string) {
	a.Do(session, http.MethodPost, session.Path("/approvals/"+question.Text("approvals.0.id")), body).Want(http.StatusOK)
}

func nextApproval(t *testing.T, a *apitest.API, session apitest.Holder) (pending apitest.Reply) {
	t.Helper()
	mcptest.Eventually(t, "an approval waits", func() bool {
		pending = a.Do(a.Root(), http.MethodGet, "/v1/admin/approvals?session="+session.Session, nil)
		return pending.Text("approvals.#") == "1"
	})
	return pending
}

func decide(a *apitest.API, pending apitest.Reply, body string) {
	a.Do(a.Root(), http.MethodPost, "/v1/admin/approvals/"+pending.Text("approvals.0.id"), body).Want(http.StatusOK)
}

func TestACallWaitsForBothPeopleAndNeverAsksItsOwnClient(t *testing.T) {
	site, _ := start(t, servertest.Options{Policy: approveSend})
	mcptest.EachEra(t, func(t *testing.T, version string) {
		a := apitest.On(t, site.Site)
		session, turn := turnOf(a, asksToSend)
		notices := make(chan *sdk.ProgressNotificationParams, 16)
		c := mcptest.Connect(t, a.URL, turn, version, &sdk.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) { notices <- r.Params },
			ElicitationHandler: func(context.Context, *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
				t.Error("the agent's own client was asked")
				return &sdk.ElicitResult{Action: "accept"}, nil
			},
		})
		sent := c.Start("note_send", hello)
		shown := []string{"approvals.0.tool", "note_send", "approvals.0.input", `{"text":"Hello,\nBob"}`}
		first := <-notices
		answer(a, session, nextQuestion(a, session).Has(shown...), `{"decision":"approve"}`)
		second := <-notices
		if waiting, _ := first.Meta["jit-issuer/waiting"].(object); waiting["consent"] != true || !strings.Contains(first.Message, fmt.Sprint(waiting["approval_id"])) {
			t.Errorf("the notice %q has %v", first.Message, first.Meta)
		}
		if !strings.Contains(first.Message, "consent") || !strings.Contains(second.Message, "approval") || second.Progress <= first.Progress {
			t.Errorf("the notices are %+v and %+v", first, second)
		}
		decide(a, nextApproval(t, a, session).Has(shown...), `{"decision":"approve"}`)
		(<-sent).OK(`{"text":"Hello,\nBob"}`)
		if denied := records(t, a, session.Session, audit.Denied); len(denied) > 0 {
			t.Errorf("waiting was recorded as %+v", denied)
		}
		given, issued := records(t, a, session.Session, audit.ApprovalGiven)[0], records(t, a, session.Session, audit.LeaseIssued)[0]
		if given.InputHash == "" || given.InputHash != issued.InputHash {
			t.Errorf("the yes is for %q, and the lease for %q", given.InputHash, issued.InputHash)
		}

		sent = c.Start("note_send", hello)
		answer(a, session, nextQuestion(a, session), `{"decision":"approve"}`)
		decide(a, nextApproval(t, a, session), `{"decision":"deny","reason":"Not today."}`)
		(<-sent).Failed("Not today.", "approval_denied")
		sent = c.Start("note_send", hello)
		nextQuestion(a, session)
		a.OpenTurn(session, nil)
		(<-sent).Failed("turn_ended")
	})
}

func TestAYesForTheTurnCoversOneInput(t *testing.T) {
	a, _ := start(t, servertest.Options{})
	session, turn := turnOf(a, asksToSend)
	c := mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil)
	sent := c.Start("note_send", hello)
	question := nextQuestion(a, session)
	// These two wait while the yes is given.
	other := c.Start("note_send", `{"to":"bob","text":"Goodbye"}`)
	raw := a.Exchange(turn, sendToBob, "call_id", "raw").Refused(http.StatusBadRequest, "authorization_pending")
	waiting := func() apitest.Reply { return a.Do(session, http.MethodGet, session.Path("/approvals"), nil) }
	mcptest.Eventually(t, "three questions wait", func() bool { return waiting().Text("approvals.#") == "3" })
	answer(a, session, question, `{"decision":"approve","for":"turn"}`)
	(<-sent).OK()
	waiting().Has("approvals.#", "2")
	c.Call("note_send", `{ "text": "Hello,\u000aBob", "to": "bob" }`).OK()

	a.Exchange(turn, sendToBob, "call_id", question.Text("approvals.0.call_id")).Refused(http.StatusBadRequest, "already_used")
	fresh := a.Exchange(turn, sendToBob).Refused(http.StatusBadRequest, "authorization_pending")
	a.Do(session, http.MethodDelete, session.Path("/approvals/"+fresh.Text("approval_id")), nil)

	// Nor does a yes to the credential cover any tool call.
	a.Do(session, http.MethodPost, session.Path("/approvals/"+raw.Text("approval_id")), `{"decision":"approve","for":"turn"}`)
	a.Exchange(turn, sendToBob).Want(http.StatusOK)
	answer(a, session, nextQuestion(a, session).Has("approvals.0.input", `{"text":"Goodbye"}`), `{"decision":"deny"}`)
	(<-other).Failed("The user said no")
	empty := c.Start("note_send", `{"to":"bob"}`)
	answer(a, session, nextQuestion(a, session).Has("approvals.0.input", "{}"), `{"decision":"deny"}`)
	(<-empty).Failed("The user said no")
}

func TestAToolCallsIDFetchesNoCredential(t *testing.T) {
	a, backend := start(t, servertest.Options{Policy: approveSend})
	session, turn := turnOf(a, "")
	mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil).Start("note_send", `{"to":"bob","do":"hang"}`)
	pending := nextApproval(t, a, session)
	id := pending.Text("approvals.0.call_id")
	a.Exchange(turn, sendToBob, "call_id", id).Refused(http.StatusBadRequest, "already_used", "other arguments")
	decide(a, pending, `{"decision":"approve"}`)
	<-backend.started
	a.Exchange(turn, sendToBob, "call_id", id).Refused(http.StatusBadRequest, "already_used")
}

func TestACancelledCallAsksNobody(t *testing.T) {
	a, backend := start(t, servertest.Options{Policy: approveSend})
	for _, intent := range []string{asksToSend, ""} {
		session, turn := turnOf(a, intent)
		c := mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil)
		waiting := func() string {
			return a.Do(session, http.MethodGet, session.Path("/approvals"), nil).Text("approvals.#") +
				a.Do(a.Root(), http.MethodGet, "/v1/admin/approvals?session="+session.Session, nil).Text("approvals.#")
		}
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_, _ = c.CallTool(ctx, &sdk.CallToolParams{Name: "note_send", Arguments: json.RawMessage(hello)})
		}()
		mcptest.Eventually(t, "someone is asked", func() bool { return waiting() != "00" })
		cancel()
		mcptest.Eventually(t, "nobody is asked", func() bool { return waiting() == "00" })
	}
	if backend.runs.Load() > 0 {
		t.Error("a cancelled call ran")
	}
}

func TestInputIsShownWholeAndRecordedInPart(t *testing.T) {
	a, _ := start(t, servertest.Options{})
	session := a.Session(t, client.SessionOptions{})
	key := a.NewKey()
	opened, err := session.OpenTurn(t.Context(), client.TurnOptions{Intent: client.Limits{{Type: "note.send", Ask: true}}, Holder: key.Thumbprint()})
	expect.OK(t, err)
	c := mcptest.Connect(t, a.URL, apitest.Holder{Token: opened.Token.Reveal(), Key: key}, mcptest.Older, nil)
	const most = 32 << 10
	input := func(size int) string {
		return fmt.Sprintf(`{"text":"password=hunter2 %s"}`, strings.Repeat("x", size-len(`{"text":"password=hunter2 "}`)))
	}
	c.Call("note_send", `{"to":"bob",`+input(most + 1)[1:]).Failed("32 KiB at most", "too_large")
	sent := c.Start("note_send", `{"to":"bob",`+input(most)[1:])
	questions, err := session.Questions(t.Context(), 15*time.Second)
	expect.OK(t, err)
	if q := questions[0]; q.Tool != "note_send" || q.Input != input(most) || q.String() != `note.send to="bob" with `+input(most) {
		t.Errorf("the question is %.200s", q)
	}
	expect.OK(t, session.Answer(t.Context(), questions[0].ID, client.Once))
	(<-sent).OK()
	issued := records(t, a, session.ID, audit.LeaseIssued)[0]
	if len(issued.Input) != audit.MaxInputBytes || issued.InputBytes != most || !strings.HasPrefix(issued.Input, `{"text":"password=[redacted] xx`) {
		t.Errorf("%d bytes are recorded, of %d: %.60s", len(issued.Input), issued.InputBytes, issued.Input)
	}

	quiet, _ := start(t, servertest.Options{YAML: notes + "audit: {omit_commands: true}\n"})
	_, turn := turnOf(quiet, "")
	mcptest.Connect(t, quiet.URL, turn, mcptest.Older, nil).Call("note_send", hello).OK()
	if issued := records(t, quiet, turn.Session, audit.LeaseIssued)[0]; issued.Input != "" || issued.InputHash == "" {
		t.Errorf("with omit_commands the record is %+v", issued)
	}
}

func TestARecordLosesNoShortPartAndSaysWhenItIsCut(t *testing.T) {
	a, _ := start(t, servertest.Options{YAML: notes + "  - {name: note.mirrored, backend: notes}\n"})
	recordOf := func(input string) audit.Record {
		_, turn := turnOf(a, "")
		mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil).Call("note_mirrored", input).OK()
		return records(t, a, turn.Session, audit.LeaseIssued)[0]
	}
	long := recordOf(fmt.Sprintf(`{"body":"%s","subject":"%s","to":"eve","cc":"bob"}`, strings.Repeat("x", 3000), strings.Repeat("y", 200)))
	if !strings.HasPrefix(long.Input, `{"cc":"bob","to":"eve","subject":"yyy`) {
		t.Errorf("the record has %.60s", long.Input)
	}
	// This input fits a record until its secrets are replaced.
	grows := `{"text":"` + strings.Repeat("password=a ", 180) + `the end"}`
	if grown := recordOf(grows); grown.InputBytes != len(grows) {
		t.Errorf("a record that ends in %q says that it is cut from %d bytes", grown.Input[len(grown.Input)-20:], grown.InputBytes)
	}
}

func TestAWaitingCallIsNeverSilent(t *testing.T) {
	t.Parallel()
	a, _ := start(t, servertest.Options{})
	_, turn := turnOf(a, asksToSend)
	// This client asks for no progress, and its message has a byte order mark.
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, a.URL+"/mcp", strings.NewReader("\ufeff"+callOf("note_send", hello)))
	expect.OK(t, err)
	r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"*/*"}}
	expect.OK(t, mcptest.Authorize(r, turn))
	reply, err := http.DefaultClient.Do(r) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	defer reply.Body.Close()
	const want = ": working\n\n: working\n\n"
	if got, err := io.ReadAll(io.LimitReader(reply.Body, int64(len(want)))); string(got) != want {
		t.Errorf("the reply starts %q: %v", got, err)
	}
}
