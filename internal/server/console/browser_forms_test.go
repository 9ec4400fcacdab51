package console_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// tab is a browser at a site of its own.
type tab struct {
	*browser
	site *site
}

// openTab returns a tab that shows a sign-in link's page.
func openTab(t *testing.T, opts servertest.Options) tab {
	if testing.Short() {
		t.Skip("starts a browser")
	}
	b := tab{site: start(t, opts)}
	b.browser = newBrowser(t, nodeModules(t))
	b.run(chromedp.Navigate(b.site.link(t)))
	return b
}

func signedInTab(t *testing.T, opts servertest.Options) tab {
	b := openTab(t, opts)
	b.follow("button")
	return b
}

func (b tab) visit(path string) {
	b.t.Helper()
	b.run(chromedp.Navigate(b.site.URL + "/console" + path))
}

func (b tab) value(selector string) string {
	b.t.Helper()
	return b.eval(fmt.Sprintf("document.querySelector(%q).value", selector))
}

// doubleClick clicks twice over a slow link, and waits until the issuer has answered both requests.
func (b tab) doubleClick(selector string) {
	b.t.Helper()
	delay := func(ms float64) {
		must(chromedp.Call(b.ctx, network.EmulateNetworkConditionsByRule, network.EmulateNetworkConditionsByRuleParams{
			MatchedNetworkConditions: []*network.Conditions{{Latency: ms, DownloadThroughput: -1, UploadThroughput: -1}},
		}))(b.t)
	}
	posts := func() int { return strings.Count(b.site.Log(), "method=POST route=/console") }
	before := posts()
	delay(3000)
	b.eval(fmt.Sprintf(`{ const button = document.querySelector(%q); setTimeout(() => { button.click(); setTimeout(() => button.click(), 1500) }); "" }`, selector))
	testenv.Eventually(b.t, "both clicks to be answered", func() error {
		if sent := posts() - before; sent != 2 {
			return fmt.Errorf("%d were", sent)
		}
		return nil
	})
	delay(0)
}

func TestADoubleClickInChromium(t *testing.T) {
	b := openTab(t, servertest.Options{Policy: askFirst})
	s := b.site
	b.doubleClick("button")
	b.shows("No agent is at work")

	_, turn := s.Turn(t, nil)
	id, outcome := s.ask(t, turn, client.Call{Action: "contacts.read"})
	b.visit("/approvals/" + id)
	b.doubleClick("[value=approve]")
	b.shows("The call has had its credential")
	lease := must(outcome())(t)
	if problem := b.eval(`document.querySelector(".notice.bad")?.innerText ?? ""`); problem != "" {
		t.Errorf("the second click was told: %s", problem)
	}

	b.visit("/revoke?kind=agent&name=fleet:mailbot")
	b.fill("[name=reason]", "a drill")
	b.doubleClick("#confirm")
	b.shows("Every credential was dead by")
	if b.shows("contacts.read"); s.Active(t, lease.Token) {
		t.Error("the lease outlived its revocation")
	}

	b.visit("/revocations")
	b.follow(".actions a")
	b.inspect("audit-revocations")
	b.follow(".refs a")
	b.shows("Every credential was dead by")
	b.shows("contacts.read")

	b.visit("/blocks")
	b.doubleClick("td button")
	b.shows("The block is lifted")
	for event, want := range map[audit.Event]int{audit.ApprovalGiven: 1, audit.AdminRevoked: 1, audit.BlockLifted: 1, audit.Denied: 0} {
		if got := len(s.records(t, event)); got != want {
			t.Errorf("the log has %d records of %s, want %d", got, event, want)
		}
	}
	b.doubleClick(".account button")
	b.shows("See what agents hold")
}

func TestExportInChromium(t *testing.T) {
	b, downloads := signedInTab(t, servertest.Options{}), t.TempDir()
	b.site.open(t, "corp:émile", "fleet:mailbot", "Répondre")
	b.site.open(t, "corp:bob", "fleet:mailbot", "another task")
	must(chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{
		Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: downloads,
	}))(t)

	b.visit("/audit?principal=corp:bob")
	b.eval(`document.querySelector("[name=principal]").value = "corp:émile"`)
	b.run(chromedp.Click(chromedp.CSS("[value=csv]")))
	var files []string
	testenv.Eventually(t, "the download", func() error {
		if files, _ = filepath.Glob(filepath.Join(downloads, "*.csv")); len(files) == 0 {
			return errors.New("there is no file")
		}
		return nil
	})
	if text := string(must(os.ReadFile(files[0]))(t)); !strings.HasPrefix(text, "\ufeffid,") || !strings.Contains(text, "Répondre") || strings.Contains(text, "bob") {
		t.Errorf("the export is %q", text)
	}

	// Enter searches, and a mistyped name leads to the right one instead of an empty file.
	b.visit("/audit")
	b.fill("[name=principal]", "corp:bob"+kb.Enter)
	b.shows("Clear")
	b.visit("/audit")
	b.fill("[name=principal]", "emile")
	b.follow("[value=csv]")
	b.shows("Did you mean the principal corp:émile?")
	b.inspect("audit-unknown")
	b.follow(".similar")
	b.shows("Répondre")
}

func TestALiveRefreshInChromium(t *testing.T) {
	b := signedInTab(t, servertest.Options{Policy: askFirst})
	s := b.site
	_, turn := s.open(t, "corp:alice", "fleet:mailbot", "first task")
	b.visit("/sessions")
	var x, y float64
	must(fmt.Sscan(b.eval(`{ const link = document.querySelector(".lead a"); link.scrollIntoView(); const box = link.getBoundingClientRect(); (box.x + 5) + " " + (box.y + 5) }`), &x, &y))(t)
	b.run(chromedp.MouseEvent(chromedp.MousePressed, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	s.open(t, "corp:bob", "fleet:mailbot", "second task")
	b.awaitRefresh()
	b.run(chromedp.MouseEvent(chromedp.MouseReleased, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)))
	b.shows("Timeline")
	b.shows("first task")

	// A refresh keeps what is being typed, until the request is void.
	id, outcome := s.ask(t, turn, client.Call{Action: "contacts.read"})
	b.visit("/approvals/" + id)
	b.run(chromedp.Click(chromedp.CSS("[name=reason]")))
	b.fill("[name=reason]", "half a thought")
	s.advance(2 * time.Second)
	if b.awaitRefresh(); b.value("[name=reason]") != "half a thought" {
		t.Error("a refresh lost the reason")
	}
	read(t, turn, "1")
	s.onHost(t).post("/console/approvals/"+id, "decision", "approve")
	b.shows("The session has seen more since approval was asked: untrusted")
	if _, err := outcome(); client.Reason(err) != "approval_expired" || b.eval(`document.querySelector("h1 .badge").innerText`) == "waiting" {
		t.Errorf("the agent was told %v, or the page's title was not", err)
	}
	b.inspect("approval-void")
}

func TestASignInThatEndsOverAFormInChromium(t *testing.T) {
	b := signedInTab(t, servertest.Options{})
	s := b.site
	s.Turn(t, nil)
	reason := strings.Repeat("<é>", 250)
	b.visit("/revoke?typed=1&kind=agent&name=+fleet:mailbot")
	b.eval(fmt.Sprintf(`document.querySelector("[name=reason]").value = %q; document.querySelector("[name=block]").value = "24h"`, reason))
	s.advance(time.Hour)
	b.follow("#confirm")
	b.shows("nothing was done")
	b.inspect("sign-in-ended")

	b.run(chromedp.Navigate(s.link(t)))
	b.follow("button")
	b.shows("Revoke agent fleet:mailbot")
	if b.value("[name=reason]") != reason || b.value("[name=block]") != "24h" || len(s.records(t, audit.AdminRevoked)) != 0 {
		t.Fatal("the form was lost, or sent without the person")
	}
	b.inspect("revoke-restored")
	b.follow("#confirm")
	if b.shows("Blocked until"); s.records(t, audit.AdminRevoked)[0].Detail != reason {
		t.Error("the revocation has another reason")
	}
}

func TestACaveatInChromium(t *testing.T) {
	b := signedInTab(t, servertest.Options{YAML: deafService})
	s := b.site
	session, turn := s.Turn(t, nil)
	lease := must(turn.Acquire(t.Context(), client.Call{Action: "wiki.edit"}))(t)
	read(t, turn, "1")
	s.advance(20 * time.Second)
	b.visit("/revoke?kind=session&name=" + session.ID)
	b.fill("[name=reason]", "a drill")
	b.follow("#confirm")
	receipt := b.eval("location.search")
	s.advance(30 * time.Second)
	for name, path := range map[string]string{"session": "/sessions/" + session.ID, "lease": "/leases/" + lease.ID, "audit": "/audit", "receipt": "/receipt" + receipt} {
		b.visit(path)
		b.shows(deafCaveat)
		if green := b.eval(`document.querySelector("#settled, h1 .good, #held .good")?.innerText ?? ""`); green != "" {
			t.Errorf("the %s's page shows %q in green", name, green)
		}
		b.inspect("caveat-" + name)
	}
	b.visit("/receipt" + receipt)
	s.advance(10 * time.Minute)
	b.shows("Settled")
}
