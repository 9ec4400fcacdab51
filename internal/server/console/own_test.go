package console_test

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func (v *visitor) usePrincipalLink(link string) reply {
	return v.post("/console/me/link", "token", must(url.Parse(link))(v.t).Query().Get("token"))
}

// open is site.open for a person of the login provider.
func (s team) open(t *testing.T, person, agent, task string) (*client.Session, *client.Turn) {
	session := s.Session(t, client.SessionOptions{PrincipalToken: harnessToken(t, s.provider, person), AgentToken: s.Token(t, agent), Task: task})
	return session, must(session.OpenTurn(t.Context(), client.TurnOptions{}))(t)
}

// wantSameAnswer fails unless someone else's record gets the answer of one that does not exist.
func wantSameAnswer(t *testing.T, others, missing reply) {
	t.Helper()
	if others.wants(http.StatusNotFound).text() != missing.wants(http.StatusNotFound).text() {
		t.Errorf("%s can be told from %s", others.Request.URL, missing.Request.URL)
	}
}

func TestAPersonsOwnPage(t *testing.T) {
	t.Parallel()
	p, db := oidctest.New(t), testenv.StartPostgres(t)
	teams := map[string]team{}
	var redirects []string
	for name, store := range map[string]string{"sqlite": "", "postgres": "store: " + db.URL(db.NewDatabase(t))} {
		teams[name] = team{start(t, servertest.Options{
			Policy: askFirst, Providers: "  - {name: sso, for: principal, issuer: '" + p.URL + "', audience: issuer-cli}\n",
			YAML: servertest.Mail + "login: {provider: sso, client_id: issuer-cli}\n" + store,
		}), p}
		redirects = append(redirects, teams[name].URL+"/console/me/callback")
	}
	p.Start(t, oidctest.Options{Clients: []oidctest.Client{loginClient(redirects...)}})
	for name, s := range teams {
		t.Run(name+"/questions", func(t *testing.T) { testOwnQuestions(t, s) })
		t.Run(name+"/stopping", func(t *testing.T) { testStoppingOwnAgents(t, s) })
		t.Run(name+"/sides", func(t *testing.T) { testTheSidesAreApart(t, s) })
	}
}

func testOwnQuestions(t *testing.T, s team) {
	alice, bob := s.asPrincipal(t, "alice"), s.asPrincipal(t, "bob")
	session := s.Session(t, client.SessionOptions{
		PrincipalToken: harnessToken(t, s.provider, "alice"), Scope: client.Limits{{Type: "thread.read", Ask: true}, {Type: "contacts.read"}},
	})
	turn := must(session.OpenTurn(t.Context(), client.TurnOptions{}))(t)
	call := func(id string) client.Call {
		return client.Call{ID: id, Action: "thread.read", Args: client.Args{"thread": id}, Command: "mail <b>show</b>"}
	}

	page, outcome := s.question(t, turn, client.Call{ID: "1", Action: "thread.read", Args: client.Args{"thread": "4\u202e2"}, Command: "mail <b>show</b>"})
	approval, _ := s.ask(t, turn, client.Call{Action: "contacts.read"})
	if got := alice.get("/console/me").wants(http.StatusOK, "thread.read").lacks("contacts.read").body; !strings.Contains(got, page) {
		t.Errorf("the page does not lead to %s", page)
	}
	alice.get(page).wants(http.StatusOK, "4U+202E2", "characters that do not show", "mail <b>show</b>", "Its own word", "One, from mail")
	bob.get("/console/me").wants(http.StatusOK, "Nothing waits").lacks("thread.read")
	wantSameAnswer(t, bob.get(page), bob.get("/console/me/questions/none"))
	wantSameAnswer(t, bob.post(page, "reply", "call"), bob.post("/console/me/questions/none", "reply", "call"))
	wantSameAnswer(t, alice.post("/console/me/questions/"+approval, "reply", "call"), alice.get("/console/me/questions/none"))
	alice.post(page, "reply", "covered").wants(http.StatusBadRequest, "Choose one")
	alice.post(page, "reply", "call", "csrf", bob.csrf).wants(http.StatusForbidden, "nothing was done")
	byLink := s.visitor(t)
	byLink.usePrincipalLink(s.principalLink(t, "sso:alice", "none"))
	for _, path := range []string{"/console/me", page, "/console/me/stop", "/console/me/sessions/" + session.ID} {
		byLink.get(path).wants(http.StatusOK, "Continue with sso")
	}
	for _, path := range []string{page, "/console/me/stop", "/console/me/sessions/" + session.ID} {
		byLink.post(path, "reply", "call").wants(http.StatusUnauthorized)
	}
	if given := s.records(t, audit.ConsentGiven); len(given) > 0 {
		t.Fatalf("a refused answer counted: %+v", given)
	}
	for range 2 {
		alice.post(page, "reply", "call").wants(http.StatusOK, "The answer was yes, once")
	}
	alice.post(page, "reply", "no").wants(http.StatusConflict, "changed nothing", "The answer was yes")
	if !s.Active(t, must(outcome())(t).Token) {
		t.Error("the call's token does not work")
	}
	if given := s.records(t, audit.ConsentGiven); len(given) != 1 || given[0].By != "sso:alice" || given[0].Detail != "Answered in the console." {
		t.Errorf("the audit log has %+v", given)
	}

	page, outcome = s.question(t, turn, call("no"))
	alice.post(page, "reply", "no").wants(http.StatusOK, "The answer was no")
	if _, err := outcome(); client.Reason(err) != "approval_denied" {
		t.Errorf("after a no: %v", err)
	}

	child := must(turn.OpenChild(t.Context(), client.SessionOptions{AgentToken: s.Token(t, "fleet:sub"), Task: "child"}))(t)
	page, outcome = s.question(t, must(child.OpenTurn(t.Context(), client.TurnOptions{}))(t), call("turn"))
	alice.post(page, "reply", "turn").wants(http.StatusOK, "yes, for the turn", "fleet:sub under fleet:mailbot")
	must(outcome())(t)
	read(t, turn, "turn")

	page, _ = s.question(t, turn, call("late"))
	must(session.Complete(t.Context()))(t)
	alice.post(page, "reply", "call").wants(http.StatusConflict, "The turn ended before")
}

func testStoppingOwnAgents(t *testing.T, s team) {
	carol, dave := s.asPrincipal(t, "carol"), s.asPrincipal(t, "dave")
	s.asPrincipal(t, "caro").post("/console/me/stop").wants(http.StatusOK, "No credential was held").lacks("sso:carol")
	session, turn := s.open(t, "carol", "fleet:a", "first <i>task</i>")
	child := must(turn.OpenChild(t.Context(), client.SessionOptions{AgentToken: s.Token(t, "fleet:sub"), Task: "sub-task"}))(t)
	_, second := s.open(t, "carol", "fleet:b", "second task")
	_, daves := s.open(t, "dave", "fleet:a", "dave's task")
	own, childs, sibling, strangers := read(t, turn, "1"), read(t, must(child.OpenTurn(t.Context(), client.TurnOptions{}))(t), "2"), read(t, second, "3"), read(t, daves, "4")

	carol.get("/console/me").wants(http.StatusOK, "first <i>task</i>", "sub-task", "fleet:sub under fleet:a", "second task").lacks("dave")
	page := "/console/me/sessions/" + session.ID
	wantSameAnswer(t, dave.get(page), dave.get("/console/me/sessions/none"))
	wantSameAnswer(t, dave.post(page), dave.post(page[:len(page)-1]))
	carol.get(page).wants(http.StatusOK, "2 sessions and 2 credentials")
	if !s.Active(t, own.Token) {
		t.Fatal("the session was stopped too soon")
	}

	receipt := carol.post(page, "page", "1").wants(http.StatusOK, "You stopped session").Request.URL
	carol.post(page, "page", "1").wants(http.StatusOK, "Sessions ended2")
	testenv.Eventually(t, "the receipt to settle", func() error { return carol.get(receipt.String()).has("Settled") })
	if s.Active(t, own.Token) || s.Active(t, childs.Token) || !s.Active(t, sibling.Token) {
		t.Error("the wrong leases ended")
	}
	stopped := s.records(t, audit.AdminRevoked)[0]
	if stopped.By != "sso:carol" || stopped.Session != session.ID {
		t.Errorf("the audit log has %+v", stopped)
	}
	wantSameAnswer(t, dave.get(receipt.String()), dave.get("/console/me/receipt?record=1"))
	admins := s.onHost(t).post("/console/revoke?kind=lease&name="+own.ID, "reason", "a drill").wants(http.StatusOK).Request.URL
	carol.get("/console/me/receipt?" + admins.RawQuery).wants(http.StatusNotFound)

	carol.post("/console/me/stop?name=sso:dave", "principal", "sso:dave").wants(http.StatusOK, "You stopped all your agents")
	if s.Active(t, sibling.Token) || !s.Active(t, strangers.Token) {
		t.Error("stopping all ended the wrong leases")
	}
	s.open(t, "carol", "fleet:a", "Stopping has set no block")
}

func testTheSidesAreApart(t *testing.T, s team) {
	at := func(r reply) string { return path.Base(r.Request.URL.Path) }
	principal, admin := s.asPrincipal(t, "erin"), s.onHost(t)
	if principal.signedIn() || at(admin.get("/console/me")) != "sign-in" {
		t.Fatal("a sign-in counts on the other side")
	}
	principal.post("/console/revoke?kind=all", "reason", "x", "confirm", "everything").wants(http.StatusUnauthorized)
	s.visitor(t).useLink(s.principalLink(t, "sso:erin", "none")).wants(http.StatusUnauthorized, "issuer admin console")
	s.visitor(t).usePrincipalLink(s.link(t)).wants(http.StatusUnauthorized, "issuer accounts connect")

	// Neither side takes the other's cookie under its own name.
	site := must(url.Parse(s.URL + "/console/me"))(t)
	swapped := s.visitor(t)
	var cookies []string
	for name, from := range map[string]*visitor{"issuer-sign-in": principal, "own-issuer-sign-in": admin} {
		for _, cookie := range from.Jar.Cookies(site) {
			if strings.HasSuffix(cookie.Name, "sign-in") {
				cookies = append(cookies, name+"="+cookie.Value)
			}
		}
	}
	swapped.header.Set("Cookie", strings.Join(cookies, "; "))
	if len(cookies) != 2 || swapped.signedIn() || at(swapped.get("/console/me")) != "sign-in" {
		t.Errorf("one of %d cookies counts under the other's name", len(cookies))
	}

	link := s.principalLink(t, "sso:erin", "none")
	admin.get(link).wants(http.StatusOK, "sso:erin").lacks("every right")
	s.visitor(t).usePrincipalLink(link)
	s.visitor(t).usePrincipalLink(link).wants(http.StatusUnauthorized, "has been used")
	admin.logIn(admin.get("/console/me/oidc"), "erin")
	admin.get("/console/blocks").wants(http.StatusOK, "host:root", "Your page").lacks("sso:erin")
	admin.post("/console/me/stop").wants(http.StatusForbidden, "nothing was done")
	admin.get("/console/me").wants(http.StatusOK, "sso:erin", "Admin console").lacks("host:root")
	admin.post("/console/me/sign-out").wants(http.StatusOK, "Continue with sso")
	if !admin.signedIn() || at(admin.get("/console/me")) != "sign-in" {
		t.Error("signing out ended the wrong sign-in")
	}
}

func TestTheManualsWebClient(t *testing.T) {
	provider, secretFile := must(servertest.New(t, servertest.Options{
		Providers: "  - {name: sso, for: principal, issuer: 'https://idp.example.com', audience: issuer-cli}\n",
		YAML:      servertest.Mail + docstest.Page("operating/console.md").Example(t, "login:"),
	}).Load())(t).Login.WebClient()
	if provider.Audience != "issuer-web" || path.Base(string(secretFile)) != "web-secret" {
		t.Errorf("the example gives %+v, %s", provider, secretFile)
	}
}
