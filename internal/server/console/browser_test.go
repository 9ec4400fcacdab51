package console_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

const shopYAML = `console: {provider: sso, client_id: console, client_secret_file: client-secret, scopes: [groups]}
backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
  - %s
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}], labels: [untrusted]}
  - {name: thread.forward, backend: mail, args: [{name: thread, type: string}, {name: to, type: string}]}
  - {name: refund.create, backend: mail, description: Pay an order back to the customer., args: [{name: order, type: string}, {name: note, type: string}]}
  - {name: orders.read, backend: db, grant: {role: orders-read}, labels: [private]}
`

const shopPolicy = `@id("support-reads") permit (principal, action in [Action::"thread.read", Action::"orders.read", Action::"thread.forward"], resource);
@id("refunds") @approval permit (principal, action == Action::"refund.create", resource);
@id("no-leaks") forbid (principal, action == Action::"thread.forward", resource) when { context.seen.containsAll(["untrusted", "private"]) };
`

// supportCase plays a session up to a refund, which needs a person. It starts in
// the past, as far as proofs allow, so that the timeline has a length.
func supportCase(t *testing.T, s *site) (*client.Session, *client.Turn) {
	ctx := t.Context()
	use := func(turn *client.Turn, call client.Call, length time.Duration) {
		lease := must(turn.Acquire(ctx, call))(t)
		s.advance(length)
		check(t, lease.Release(ctx))
		s.advance(time.Second)
	}
	s.advance(-45 * time.Second)
	session := s.Session(t, client.SessionOptions{Task: "Sort out the double charge on order 8841", AgentToken: s.Token(t, "fleet:support-agent")})
	s.advance(time.Second)
	turn := must(session.OpenTurn(ctx, client.TurnOptions{Ref: "ticket 4127"}))(t)
	s.advance(time.Second)
	use(turn, client.Call{Action: "thread.read", Args: client.Args{"thread": "4127"}}, 7*time.Second)
	use(turn, client.Call{Action: "orders.read"}, 11*time.Second)
	if _, err := turn.Acquire(ctx, client.Call{Action: "thread.forward", Args: client.Args{"thread": "4127", "to": "x@evil.example"}}); client.Reason(err) != "policy_denied" {
		t.Fatal(err)
	}
	s.advance(2 * time.Second)
	turn = must(session.OpenTurn(ctx, client.TurnOptions{Ref: "ticket 4127", Intent: client.Limits{
		{Type: "orders.read"}, {Type: "thread.read"}, {Type: "refund.create", MaxCalls: new(1)},
	}}))(t)
	s.advance(2 * time.Second)
	child := must(turn.OpenChild(ctx, client.SessionOptions{AgentToken: s.Token(t, "fleet:researcher"), Task: "Find earlier complaints"}))(t)
	use(must(child.OpenTurn(ctx, client.TurnOptions{}))(t), client.Call{Action: "thread.read", Args: client.Args{"thread": "3980"}}, 6*time.Second)
	must(child.Complete(ctx))(t)
	return session, turn
}

func TestInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a browser, Vault, PostgreSQL and an identity provider")
	}
	modules := nodeModules(t)
	stack, provider := vaulttest.Start(t), oidctest.New(t)
	s := start(t, servertest.Options{
		YAML: fmt.Sprintf(shopYAML, stack.BackendYAML), Policy: shopPolicy, Files: map[string]string{"client-secret": "the console's secret\n"}, //nolint:gosec // For tests.
		Providers: "  - {name: sso, for: admin, issuer: '" + provider.URL + "', audience: issuer-admin, match: [{claim: groups, value: sre}]}\n",
	})
	provider.Start(t, oidctest.Options{
		Clients: []oidctest.Client{{"client_id": "console", "client_secret": "the console's secret", "redirect_uris": []string{s.URL + "/console/callback"}}}, //nolint:gosec // For tests.
		Groups:  map[string][]string{"dana": {"sre"}, "mallory": {"sales"}},
	})
	b, ctx := newBrowser(t, modules), t.Context()
	visit := func(path string) { t.Helper(); b.run(chromedp.Navigate(s.URL + "/console" + path)) }
	shows, fill := b.shows, b.fill

	b.run(chromedp.Navigate(s.link(t)))
	b.inspect("link")
	b.follow("button")
	b.inspect("sessions-empty")
	b.follow(".account button")

	session, turn := supportCase(t, s)
	login := must(turn.Acquire(ctx, client.Call{Action: "orders.read"}))(t)
	conn := must(stack.Connect(ctx, login.Username, login.Password.Reveal()))(t)
	defer conn.Close(ctx)
	s.advance(3 * time.Second)
	approval, outcome := s.ask(t, turn, client.Call{Action: "refund.create", Args: client.Args{"order": "8841", "note": "Charged twice"}})
	s.advance(4 * time.Second)

	// A link to an approval leads through the identity provider and back.
	visit("/approvals/" + approval)
	b.follow("#oidc")
	fill("[name=login]", "dana")
	b.follow("#login")
	shows("Charged twice")
	fill("[name=reason]", "Both charges are in the ledger")
	b.follow("[value=approve]")
	shows("Approved by sso:dana")
	if !s.Active(t, must(outcome())(t).Token) {
		t.Fatal("the approved call's token does not work")
	}
	s.skew.Store(0)
	visit("/sessions/" + session.ID)
	if bars := b.eval(`[...document.querySelectorAll("rect.held, rect.active, rect.wait")].map(r => r.classList).join(" ")`); bars != "held held held active wait active" {
		t.Errorf("the timeline's bars are %s", bars)
	}
	b.inspect("session")
	visit("/approvals/" + approval)
	b.inspect("approval-decided")

	_, other := s.open(t, "corp:bob", "fleet:billing-agent", "Reconcile the March invoices")
	sibling := must(other.Acquire(ctx, client.Call{Action: "orders.read"}))(t)
	_, tricked := s.open(t, "corp:carol", "fleet:mailbot", "Answer <script>alert(1)</script> the overnight mail")
	waiting, _ := s.ask(t, tricked, client.Call{Action: "refund.create", Args: client.Args{"order": "77\u202e01", "note": "Goodwill\u200b " + strings.Repeat("long", 30)}})
	for _, page := range [][2]string{
		{"approval", "/approvals/" + waiting}, {"approvals", "/approvals"}, {"lease", "/leases/" + login.ID}, {"choose", "/revoke"},
		{"revoke-all", "/revoke?kind=all"}, {"error", "/sessions/none"}, {"sessions", "/sessions"},
	} {
		visit(page[1])
		b.inspect(page[0])
	}
	b.run(chromedp.KeyEvent("/"))
	if focused := b.eval("document.activeElement.name"); focused != "q" {
		t.Errorf("after the key /, the focus is on %q", focused)
	}

	// The receipt stays open while the backend refuses, and settles without a reload.
	s.stuck.Store(new(errors.New("Vault answered 503: it is sealed")))
	visit("/sessions/" + session.ID)
	b.follow("#revoke")
	shows("1 session and 2 leases")
	fill("[name=reason]", "It tried to forward customer data")
	b.follow("#confirm")
	shows("1 lease of 2 still revoking")
	check(t, conn.Ping(ctx))
	receipt := b.eval("location.search")
	shows("failed attempt")
	b.inspect("receipt")
	visit("/revocations")
	shows("failed attempt")
	b.inspect("revocations")
	visit("/receipt" + receipt)
	s.stuck.Store(nil)
	s.advance(30 * time.Second) // To the next attempt.
	shows("Settled")
	if conn.Ping(ctx) == nil {
		t.Error("the revoked session's connection is still open")
	}
	check(t, stack.Try(ctx, sibling.Username, sibling.Password.Reveal(), "SELECT 1 FROM orders"))

	visit("/revoke?kind=agent&name=fleet:mailbot")
	fill("[name=reason]", "Asked for a refund after reading a suspect mail")
	b.follow("#confirm")
	for _, page := range []string{"blocks", "audit"} {
		visit("/" + page)
		b.inspect(page)
	}
	b.follow(".account button")
	visit("/audit")
	shows("Continue with sso")
	b.inspect("sign-in")
}
