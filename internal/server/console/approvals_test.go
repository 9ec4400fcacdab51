package console_test

import (
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestAPageSaysWhatCameOfAYes(t *testing.T) {
	const contacts, thread = `{"type":"contacts.read"}`, `{"type":"thread.read","args":{"thread":"1"}}`
	const forbid = `@id("no-mixing") forbid (principal, action == Action::"contacts.read", resource) when { context.seen.contains("untrusted") };`
	for name, c := range map[string]struct {
		policy, reason, shown string
		newLabel              bool
	}{
		"used":      {shown: "The call has had its credential"},
		"void":      {newLabel: true, reason: "approval_expired", shown: "This yes is void. The session has seen more since approval was asked: untrusted."},
		"forbidden": {newLabel: true, policy: forbid, reason: "policy_denied", shown: "refused all the same. The policy forbids contacts.read"},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, servertest.Options{Policy: askFirst + c.policy})
			a, v := apitest.On(t, s.Site), s.onHost(t)
			turn := a.OpenTurn(a.OpenSession(nil), nil)
			page := "/console/approvals/" + a.Exchange(turn, contacts, "call_id", "1").Text("approval_id")
			v.post(page, "decision", "approve").wants(http.StatusOK, "Nothing has been issued yet")
			if c.newLabel {
				a.Exchange(turn, thread).Want(http.StatusOK)
			}
			a.Exchange(turn, contacts, "call_id", "1").Has("reason", c.reason)
			v.get(page).wants(http.StatusOK, "Approved by host:root", c.shown)
			if c.reason != "" {
				v.get("/console/audit?event=refused").wants(http.StatusOK, "fleet:mailbotfor corp:alice").lacks("by host:root", "about")
			}
		})
	}
}

func TestAWaitEndsWhenItsRequestIsCancelled(t *testing.T) {
	s := start(t, servertest.Options{Policy: askFirst})
	// Each call is sent once. The client would repeat it, and a repeat after the read would cancel both requests.
	a, v := apitest.On(t, s.Site), s.onHost(t)
	turn := a.OpenTurn(a.OpenSession(nil), nil)
	a.Exchange(turn, `{"type":"thread.forward","args":{"thread":"1","to":"x"}}`, "call_id", "1")
	id := a.Exchange(turn, `{"type":"contacts.read"}`, "call_id", "2").Text("approval_id")
	a.Exchange(turn, `{"type":"thread.read","args":{"thread":"1"}}`).Want(http.StatusOK)
	v.post("/console/approvals/"+id, "decision", "approve").wants(http.StatusOK, "This yes is void", "seen more").lacks("turn ended")
	s.advance(9 * time.Minute)
	page := v.get("/console/sessions/"+turn.Session).wants(http.StatusOK, "seen more since approval was asked", "void")
	var widths []float64
	for _, bar := range regexp.MustCompile(`<rect class="wait" x="[^"]*" width="([\d.]+)%"`).FindAllStringSubmatch(page.body, -1) {
		widths = append(widths, must(strconv.ParseFloat(bar[1], 64))(t))
	}
	if len(widths) != 2 || widths[0] < 80 || widths[1] > 20 {
		t.Errorf("the open and the cancelled wait take %v percent of the axis", widths)
	}
}
