package console_test

import (
	"encoding/csv"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestSeveralLinesAreApprovedAsText(t *testing.T) {
	const comment = "Thanks.\n=1+1 <script>"
	s := start(t, servertest.Options{
		YAML:   strings.Replace(servertest.Mail, "{name: to, type: string}", "{name: to, type: text}", 1),
		Policy: `@approval permit (principal, action == Action::"thread.forward", resource) when { context.args.to like "Thanks.\n*" };`,
	})
	_, turn := s.Turn(t, nil)
	if _, err := turn.Acquire(t.Context(), client.Call{Action: "thread.forward", Args: client.Args{"thread": "1", "to": "Thanks. No."}}); client.Reason(err) != "policy_denied" {
		t.Errorf("the policy did not see the line break: %v", err)
	}
	id, outcome := s.ask(t, turn, client.Call{Action: "thread.forward", Args: client.Args{"thread": "1", "to": comment}})
	v := s.onHost(t)
	page := v.get("/console/approvals/"+id).wants(http.StatusOK, "Thanks.↵")
	if strings.Contains(page.body, "<script>") || strings.Contains(page.body, "characters that do not show") || !strings.Contains(page.body, "↵</mark><br>") {
		t.Errorf("the page is %s", page.body)
	}
	v.post("/console/approvals/"+id, "decision", "approve").wants(http.StatusOK, "Approved by")
	_, err := outcome()
	check(t, err)
	rows := must(csv.NewReader(strings.NewReader(v.get("/console/audit/export?format=csv&event=approval.requested").body)).ReadAll())(t)
	if args := rows[1][slices.Index(rows[0], "args")]; args != `thread="1" to="Thanks.<U+000A>=1+1 <script>"` {
		t.Errorf("the CSV has %s", args)
	}
}

func TestAToolsInputIsApprovedAsText(t *testing.T) {
	s := start(t, servertest.Options{
		YAML: `backends: [{name: inbox, type: gateway, upstream: "http://` + testenv.FreeAddr(t) + `", secret_file: mail-secret}]
actions: [{name: mail.send, backend: inbox, grant: {method: POST, path: /mail, free: [body.text, body.cc]}}]`,
		Policy: "@approval " + servertest.PermitAll,
	})
	a := apitest.On(t, s.Site)
	long := strings.Repeat("word ", 5000)
	c := mcptest.Connect(t, s.URL, a.OpenTurn(a.OpenSession(nil), nil), mcptest.Newer, nil)
	sent := c.Start("mail_send", `{"text":"Hi,\n<script>\u202e -- \rDROP `+long+`end","cc":["eve"]}`)
	var id string
	mcptest.Eventually(t, "the call waits", func() bool {
		id = a.Do(a.Root(), http.MethodGet, "/v1/admin/approvals", nil).Text("approvals.0.id")
		return id != ""
	})
	v := s.onHost(t)
	v.get("/console/approvals").wants(http.StatusOK, `{"cc":["eve"],"text":"Hi,`)
	page := v.get("/console/approvals/"+id).wants(http.StatusOK, "Hi,↵", long+"end", `["eve"]`, "characters that do not show", "The agent does not get it")
	if strings.Contains(page.body, "<script>") || strings.Contains(page.body, "\u202e") || !strings.Contains(page.body, "<br>DROP") {
		t.Errorf("the page is %.6000s", page.body)
	}
	v.post("/console/approvals/"+id, "decision", "deny").wants(http.StatusOK, "Denied by")
	(<-sent).Failed("approval_denied")
	v.get("/console/audit").wants(http.StatusOK, "tool mail_send with")
	rows := must(csv.NewReader(strings.NewReader(v.get("/console/audit/export?format=csv&event=approval.requested").body)).ReadAll())(t)
	if tool := rows[1][slices.Index(rows[0], "tool")]; tool != "mail_send" {
		t.Errorf("the CSV has %q", rows[1])
	}
}

func TestALongArgumentPushesNoOtherOutOfSight(t *testing.T) {
	s := start(t, servertest.Options{Policy: "@approval " + servertest.PermitAll})
	_, turn := s.Turn(t, nil)
	id, outcome := s.ask(t, turn, client.Call{Action: "thread.forward", Args: client.Args{"thread": strings.Repeat("x", 900), "to": "eve"}})
	v := s.onHost(t)
	v.get("/console/approvals").wants(http.StatusOK, `to="eve" thread="xxx`)
	v.get("/console/audit").wants(http.StatusOK, `to="eve" thread="xxx`)
	v.post("/console/approvals/"+id, "decision", "approve").wants(http.StatusOK, "Approved by")
	_, err := outcome()
	check(t, err)
}
