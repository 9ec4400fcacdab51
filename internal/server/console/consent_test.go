package console_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestPagesShowConsentAndMarkTheAgentsWord(t *testing.T) {
	const command, shown = "mail <b>show</b> 42", `the agent says: command "mail <b>show</b> 42", tool call "toolu_1"`
	s := start(t, servertest.Options{Policy: askFirst})
	session := s.Session(t, client.SessionOptions{
		Scope: client.Limits{{Type: "thread.read", Ask: true}, {Type: "contacts.read"}},
		OnAsk: func(context.Context, client.Question) client.Answer { return client.ForTurn },
	})
	turn := must(session.OpenTurn(t.Context(), client.TurnOptions{}))(t)
	lease := must(turn.Acquire(t.Context(), client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}, Command: command, ToolCallID: "toolu_1"}))(t)
	approval, _ := s.ask(t, turn, client.Call{Action: "contacts.read", Command: command})

	v := s.onHost(t)
	for page, texts := range map[string][]string{
		"/console/sessions/" + session.ID: {"ask: thread.read", "Consent asked for thread.read", "corp:alice said yes to thread.read, for the turn", shown},
		"/console/audit":                  {"consent.given", "for the turn", shown},
		"/console/leases/" + lease.ID:     {"for the turn", "The agent says" + command, "toolu_1"},
		"/console/approvals/" + approval:  {"The agent says" + command},
	} {
		if strings.Contains(v.get(page).wants(http.StatusOK, texts...).body, "<b>show") {
			t.Errorf("%s takes the command for HTML", page)
		}
	}
	v.get("/console/approvals").wants(http.StatusOK, "contacts.read").lacks("thread.read")
	if csv := v.get("/console/audit/export?format=csv").body; !strings.Contains(csv, ",turn,"+command+",toolu_1") {
		t.Errorf("the export is %s", csv)
	}
	must(session.Complete(t.Context()))(t)
}
