package console_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const forgeYAML = `login: {provider: sso, client_id: issuer-cli, web: {client_id: issuer-web, client_secret_file: web-secret, match: [{claim: aud, value: issuer-web}]}}
backends:
  - name: forge
    type: gateway
    upstream: %[1]s/api/v1
    account:
      authorize_url: %[1]s/login/oauth/authorize
      token_url: %[1]s/login/oauth/access_token
      client_id: CLIENT
      client_secret_file: forge-secret
      scopes: ["read:user"]
  - {name: tracker, type: gateway, upstream: %[1]s, account: {api_key: true}}
actions:
  - {name: user.read, backend: forge, grant: {method: GET, path: /user}}
  - {name: user.find, backend: forge, description: Look someone up., args: [{name: name, type: string}], grant: {method: GET, path: "/users/{name}"}}
`

// member is a person with a browser, an account in Gitea and an agent.
type member struct {
	*browser
	name, password string
	session        *client.Session
	turn           *client.Turn
}

func (m *member) open(address string) { m.t.Helper(); m.run(chromedp.Navigate(address)) }

func (m *member) signIn() {
	m.t.Helper()
	m.follow("#oidc")
	m.fill("[name=login]", m.name)
	m.follow("#login")
}

// awaitLoaded waits for a page that has loaded whole, and shows an element.
func (m *member) awaitLoaded(selector string) {
	m.t.Helper()
	script := fmt.Sprintf(`document.readyState === "complete" && !!document.querySelector(%q)?.checkVisibility()`, selector)
	testenv.Eventually(m.t, selector, func() error {
		found, err := chromedp.Run(m.ctx, chromedp.Evaluate[bool](script))
		if err == nil && !found {
			err = errors.New("the page does not show it")
		}
		return err
	})
}

// press clicks an element once it is there, even if it is still sliding into place.
func (m *member) press(selector string) {
	m.t.Helper()
	m.awaitLoaded(selector)
	m.eval(fmt.Sprintf(`document.querySelector(%q).click(), ""`, selector))
}

// connect presses Connect, and allows access in Gitea.
func (m *member) connect(logIn bool) {
	m.t.Helper()
	m.press("#connect")
	if logIn {
		m.awaitLoaded("[name=password]")
		// Not typed, since the page moves the focus by itself.
		m.eval(fmt.Sprintf(`document.querySelector("[name=user_name]").value = %q; document.querySelector("[name=password]").value = %q`, m.name, m.password))
		m.press("form[action$=login] button.primary")
	}
	m.press("#authorize-app")
	m.shows("Connected.")
	m.awaitLoaded("#disconnect")
}

func TestTwoPeopleAndGiteaInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("starts two browsers, Gitea and an identity provider")
	}
	t.Parallel()
	ctx, modules, gitea, provider := t.Context(), nodeModules(t), testenv.StartGitea(t), oidctest.New(t)
	s := newSite(t, servertest.Options{
		YAML: fmt.Sprintf(forgeYAML, gitea.URL), Files: map[string]string{"web-secret": clientSecret},
		Providers: "  - {name: sso, for: principal, issuer: '" + provider.URL + "', audience: issuer-cli, match: [{claim: aud, value: issuer-cli}]}\n",
	})
	var app struct {
		ID     string `json:"client_id"`
		Secret string `json:"client_secret"`
	}
	gitea.API(t, http.MethodPost, "/user/applications/oauth2", map[string]any{
		"name": "Issuer", "confidential_client": true, "redirect_uris": []string{s.URL + "/console/accounts/forge/callback"},
	}, &app)
	s.edit(t, "CLIENT", app.ID)
	s.Write(t, "forge-secret", app.Secret)
	s.Start(t)
	provider.Start(t, oidctest.Options{Clients: []oidctest.Client{
		loginClient(), {"client_id": "issuer-web", "client_secret": clientSecret, "redirect_uris": []string{s.URL + "/console/me/callback"}},
	}})
	join := func(name string) *member {
		m := &member{browser: newBrowser(t, modules), name: name, password: rand.Text()}
		gitea.API(t, http.MethodPost, "/admin/users", map[string]any{
			"username": name, "email": name + "@example.com", "password": m.password, "must_change_password": false,
		}, nil)
		m.session = s.Session(t, client.SessionOptions{
			PrincipalToken: harnessToken(t, provider, name), Task: "Tidy the issues of " + name + " " + strings.Repeat("long", 20),
			Scope: client.Limits{{Type: "user.read"}, {Type: "user.find", Ask: true}},
		})
		m.turn = must(m.session.OpenTurn(ctx, client.TurnOptions{}))(t)
		return m
	}
	alice, bob := join("alice"), join("bob")
	must(chromedp.Call(bob.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true}))(t)
	acquire := func(m *member) *client.Lease { return must(m.turn.Acquire(ctx, client.Call{Action: "user.read"}))(t) }
	// wantSeen checks whom Gitea takes a lease for, or else why the gateway refuses it.
	wantSeen := func(lease *client.Lease, want string) {
		t.Helper()
		if status, body := s.throughGateway(t, lease, "forge/user"); body["login"] != want && body["reason"] != want {
			t.Fatalf("the agent gets %d %v, want %s", status, body, want)
		}
	}

	// Alice gets Bob's link, which attaches nothing.
	alicesLink, bobsLink := s.connectURL(t, alice.turn, "user.read"), s.connectURL(t, bob.turn, "user.read")
	alice.open(bobsLink)
	alice.inspect("own-sign-in", phone)
	alice.signIn()
	alice.shows("It was made for sso:bob, and you are signed in as sso:alice")
	alice.inspect("own-forwarded", phone)

	// Each connects their own. Bob's browser runs no scripts.
	alice.open(alicesLink)
	alice.connect(true)
	alice.inspect("own-account", phone)
	bob.open(s.connectURL(t, bob.turn, "user.read"))
	bob.signIn()
	bob.connect(true)
	if bob.eval(`String(matchMedia("(scripting: none)").matches)`) != "true" {
		t.Error("Bob's browser runs scripts")
	}
	alices, bobs := acquire(alice), acquire(bob)
	wantSeen(alices, "alice")
	wantSeen(bobs, "bob")

	for range 2 {
		accounttest.Expire(t, s.store, "sso:bob", "forge")
		wantSeen(bobs, "bob")
	}
	if refreshed := s.records(t, audit.AccountRefreshed); len(refreshed) != 2 || refreshed[0].Principal != "sso:bob" {
		t.Errorf("the refreshes are %+v", refreshed)
	}

	// Alice revokes the grant in Gitea, and is asked for a new one.
	alice.open(gitea.URL + "/user/settings/applications")
	alice.press("[data-modal-id=revoke-gitea-oauth2-grant]")
	alice.press("#revoke-gitea-oauth2-grant.active .ok")
	alice.shows("Access revoked")
	wantSeen(alices, "account_not_connected")
	wantSeen(bobs, "bob")
	alice.open(s.URL + "/console/me")
	alice.shows("no longer works")
	alice.follow("#accounts a.primary")
	alice.connect(false)
	alices = acquire(alice)
	wantSeen(alices, "alice")

	page, outcome := s.question(t, alice.turn, client.Call{ID: "1", Action: "user.find", Args: client.Args{"name": "acme"}, Command: "tea whois\u200b " + strings.Repeat("long", 30)})
	bob.open(s.URL + page)
	bob.shows("You have no such question")
	alice.open(s.URL + "/console/me")
	alice.inspect("own")
	alice.follow("#questions a")
	alice.inspect("own-question", phone)
	alice.follow("[value=call]")
	alice.shows("The answer was yes, once")
	if _, body := s.throughGateway(t, must(outcome())(t), "forge/users/acme"); body["login"] != "acme" {
		t.Errorf("after the yes, the agent gets %v", body)
	}

	// Bob disconnects. Gitea has no revocation endpoint, and the receipt says so.
	bob.open(s.URL + "/console/me")
	bob.follow("#accounts a.danger")
	bob.follow("#disconnect")
	bob.shows("cannot revoke them at this provider")
	if status, _ := s.throughGateway(t, bobs, "forge/user"); status != http.StatusUnauthorized {
		t.Errorf("after the disconnection, Bob's lease gets %d", status)
	}
	s.connectURL(t, bob.turn, "user.read")
	wantSeen(alices, "alice")

	alice.open(s.URL + "/console/me")
	alice.follow("#sessions li a")
	alice.inspect("own-stop", phone)
	alice.follow("#confirm")
	alice.shows("Settled")
	alice.inspect("own-receipt", phone)
	if status, _ := s.throughGateway(t, alices, "forge/user"); status != http.StatusUnauthorized {
		t.Errorf("after the stop, Alice's lease gets %d", status)
	}
	must(bob.session.OpenTurn(ctx, client.TurnOptions{}))(t)

	alice.open(s.URL + "/console/accounts/tracker")
	alice.inspect("own-key", phone)
	alice.fill("[name=key]", gitea.Token)
	alice.follow("#connect")
	alice.shows("Connected.")

	// Alice is also an admin, in the same browser.
	alice.open(s.link(t))
	alice.follow("button")
	alice.open(s.URL + "/console/accounts")
	alice.inspect("accounts")
	alice.follow("a.sub")
	alice.inspect("disconnect", phone)
	alice.fill("[name=reason]", "Has left")
	alice.follow("#confirm")
	alice.shows("2 accounts may live on")
	alice.inspect("disconnection", phone)
	alice.follow("nav a:last-child")
	alice.shows("What agents do for sso:alice")
}
