package mcp_test

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
)

const askToSend = "scope: [{type: note.send, ask: true}]"

// opensLinks is a client whose user does action with each link, which then goes to links.
func opensLinks(action string, links chan<- string) *sdk.ClientOptions {
	return &sdk.ClientOptions{
		Capabilities: &sdk.ClientCapabilities{Elicitation: &sdk.ElicitationCapabilities{
			Form: &sdk.FormElicitationCapabilities{}, URL: &sdk.URLElicitationCapabilities{},
		}},
		ElicitationHandler: func(ctx context.Context, r *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			if r.Params.Mode != "url" {
				return green(ctx, r)
			}
			links <- r.Params.URL
			return &sdk.ElicitResult{Action: action}, nil
		},
	}
}

func TestAResultTellsThePersonWhereToAnswer(t *testing.T) {
	t.Parallel()
	c := startCompany(t, askToSend, "", "")
	mcptest.EachEra(t, func(t *testing.T, version string) {
		for person, opts := range map[string]*sdk.ClientOptions{
			"alice" + version: {ElicitationHandler: green},
			"bob" + version:   opensLinks("decline", make(chan string, 16)),
		} {
			client, before := mcptest.Connect(t, c.URL, c.token(person, nil), version, opts), c.backend.runs.Load()
			waits := func(client *mcptest.Client, arguments string) {
				t.Helper()
				client.Call("note_send", arguments).Failed(c.URL+"/console/me", "authorization_pending")
			}
			waits(client, toTheDesk)
			waits(client, toTheDesk)
			decideAs(t, c.API, person, "approve")
			waits(c.connect("carol", version), toTheDesk)
			waits(client, `{"to":"desk","text":"other"}`)
			decideAs(t, c.API, person, "deny")
			c.connect(person, version).Call("note_send", toTheDesk).OK()
			client.Call("note_send", `{"text":"other","to":"desk"}`).Failed("The user said no")

			// Each answer is used once.
			waits(client, toTheDesk)
			waits(client, `{"to":"desk","text":"other"}`)
			if runs := c.backend.runs.Load() - before; runs != 1 {
				t.Errorf("%d calls ran for one yes", runs)
			}
		}
	})
}

func TestACallWaitsWhileThePersonFollowsItsLink(t *testing.T) {
	t.Parallel()
	c := startCompany(t, askToSend, "", "")
	mcptest.EachEra(t, func(t *testing.T, version string) {
		person, links, before := "alice"+version, make(chan string, 4), c.backend.runs.Load()
		client := mcptest.Connect(t, c.URL, c.token(person, nil), version, opensLinks("accept", links))
		call := func(arguments string) <-chan mcptest.Result {
			done := client.Start("note_send", arguments)
			if link := <-links; link != c.URL+"/console/me" {
				t.Errorf("the link is %s", link)
			}
			return done
		}
		done := call(toTheDesk)
		decideAs(t, c.API, person, "deny")
		(<-done).Failed("The user said no")
		if c.backend.runs.Load() != before {
			t.Error("accepting the link ran the call")
		}
		done = call(`{"to":"desk","do":"ask"}`)
		decideAs(t, c.API, person, "approve")
		(<-done).OK("accept:green")

		// A client's time limit may pass while the person signs in.
		ctx, giveUp := context.WithCancel(t.Context())
		go func() { <-links; giveUp() }()
		_, err := client.CallTool(ctx, &sdk.CallToolParams{Name: "note_send", Arguments: json.RawMessage(toTheDesk)})
		expect.Error(t, err, "context canceled")
		c.connect(person, version).Call("note_send", toTheDesk).Failed("authorization_pending")
		decideAs(t, c.API, person, "approve")
		client.Call("note_send", toTheDesk).OK()

		done = call(toTheDesk)
		c.Do(c.Root(), http.MethodPost, "/v1/admin/revocations", object{"principal": "sso:" + person, "reason": "a test"}).Want(200)
		if stopped := <-done; stopped.Err == nil {
			stopped.Failed("session_ended")
		}
		if runs := c.backend.runs.Load() - before; runs != 2 {
			t.Errorf("%d calls ran for two yeses", runs)
		}
	})
}

func TestAnApproverIsAskedAfterThePerson(t *testing.T) {
	t.Parallel()
	c := startCompany(t, askToSend, "", "@approval permit (principal, action, resource);")
	client := c.connect("alice", mcptest.Newer)
	client.Call("note_send", toTheDesk).Failed("authorization_pending")
	decideAs(t, c.API, "alice", "approve")
	done := client.Start("note_send", toTheDesk)
	session := apitest.Holder{Session: sessionsOf(c.API, c.Root(), "alice").Text("sessions.0.session_id")}
	id := nextApproval(t, c.API, session).Text("approvals.0.id")
	c.Do(c.Root(), http.MethodPost, "/v1/admin/approvals/"+id, object{"decision": "approve"}).Want(200)
	(<-done).OK()
}
