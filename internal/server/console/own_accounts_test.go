package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const twoProviders = `  - {name: sso, for: principal, issuer: '%[1]s', audience: issuer-cli, match: [{claim: groups, value: staff}]}
  - {name: guests, for: principal, issuer: '%[1]s', audience: issuer-cli}
`

const accountsYAML = `login: {provider: sso, client_id: issuer-cli, scopes: [groups]}
backends:
  - {name: profile, type: gateway, upstream: '%[1]s', account: %[2]s}
  - {name: other, type: gateway, upstream: '%[1]s', account: %[2]s}
  - {name: tracker, type: gateway, upstream: '%[3]s', account: {api_key: true}}
actions:
  - {name: profile.read, backend: profile, grant: {method: GET, path: /me}}
  - {name: tickets.list, backend: tracker, grant: {method: GET, path: /tickets}}
`

// team is an issuer whose login provider also has the accounts of the backend profile.
type team struct {
	*site
	provider *oidctest.Provider
}

const trackerKey = "key-of-the-tracker-0123456789" //nolint:gosec // For tests.

func TestConnecting(t *testing.T) {
	t.Parallel()
	tracker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"known": %t}`, r.Header.Get("Authorization") == "Bearer "+trackerKey) //nolint:gosec // A boolean.
	}))
	t.Cleanup(tracker.Close)
	p := oidctest.New(t)
	s := team{start(t, servertest.Options{
		YAML:      fmt.Sprintf(accountsYAML, p.URL, accounttest.Section(p), tracker.URL),
		Providers: fmt.Sprintf(twoProviders, p.URL),
		Files:     map[string]string{"client-secret": accounttest.ClientSecret},
	}), p}
	staff := map[string][]string{}
	for person := range strings.FieldsSeq("alice bob carol dave erin frank mallory") {
		staff[person] = []string{"staff"}
	}
	p.Start(t, oidctest.Options{
		Clients: []oidctest.Client{loginClient(s.URL + "/console/me/callback"), accounttest.Client(s.URL, "profile", "other")}, Groups: staff,
	})
	t.Run("signing in", s.testSigningIn)
	t.Run("what is forwarded", s.testForwarding)
	t.Run("a provider's refusals", s.testRefusals)
	t.Run("a key", s.testKey)
	t.Run("an admin", s.testAdmin)
}

func (s team) turn(t *testing.T, person string) *client.Turn {
	session := s.Session(t, client.SessionOptions{PrincipalToken: harnessToken(t, s.provider, person)})
	return must(session.OpenTurn(t.Context(), client.TurnOptions{}))(t)
}

// begin presses Connect, and returns the provider's address.
func begin(v *visitor, backend string) string {
	v.t.Helper()
	return v.post("/console/accounts/"+backend, "do", "connect").wants(http.StatusOK).href("Continue")
}

func (s team) wantNoAccount(t *testing.T, people ...string) {
	t.Helper()
	for _, person := range people {
		if accounts := must(s.Server.Accounts().List(t.Context(), store.AccountFilter{Principal: "sso:" + person}))(t); accounts != nil {
			t.Fatalf("%s has %+v", person, accounts)
		}
	}
}

func (s team) testSigningIn(t *testing.T) {
	turn, v := s.turn(t, "alice"), s.visitor(t)
	v.get(s.connectURL(t, turn, "profile.read")).wants(http.StatusOK, "Sign in first", "Continue with sso")
	v.logIn(v.get("/console/me/oidc"), "alice").wants(http.StatusOK, "Your account for profile", "sso:alice", s.provider.URL, "profile.read", "offline_access")
	if v.signedIn() {
		t.Error("a principal is in the admin console")
	}
	v.get("/console/accounts/profile?do=connect").wants(http.StatusOK).lacks("On to the provider")
	v.post("/console/accounts/profile", "do", "connect", "csrf", "").wants(http.StatusForbidden, "nothing was done")
	v.get("/console/accounts/none").wants(http.StatusNotFound, "No backend")
	callback := s.provider.Authorize(t, begin(v, "profile"), "alice-at-home").String()
	v.get(callback).wants(http.StatusOK, "Connected.")
	v.get(callback).wants(http.StatusUnauthorized, "has been used")
	if _, body := s.throughGateway(t, must(turn.Acquire(t.Context(), client.Call{Action: "profile.read"}))(t), "profile/me"); body["sub"] != "alice-at-home" {
		t.Errorf("the agent sees %v", body)
	}

	// What a harness holds is no sign-in.
	token, harness := harnessToken(t, s.provider, "alice").Reveal(), s.visitor(t)
	harness.header.Set("Authorization", "Bearer "+token)
	harness.post("/console/me/link", "token", token).wants(http.StatusUnauthorized)
	state := must(url.Parse(stopAtProvider(harness)))(t).Query().Get("state")
	harness.get("/console/me/callback?"+url.Values{"state": {state}, "code": {token}, "id_token": {token}}.Encode()).wants(http.StatusUnauthorized, "refused the code")
	harness.get("/console/me").wants(http.StatusOK, "Continue with sso")

	// This person's agents are those of another provider's principal.
	guest := s.visitor(t)
	guest.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
		if strings.HasPrefix(r.URL.Path, "/interaction/") {
			r.URL.RawQuery = "login=guest"
		}
		return nil
	}
	guest.get("/console/me/oidc").wants(http.StatusForbidden, "The ID token is not accepted")
}

// stopAtProvider starts a sign-in, and returns the provider's address.
func stopAtProvider(v *visitor) string {
	v.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	defer func() { v.CheckRedirect = nil }()
	return v.get("/console/me/oidc").Header.Get("Location")
}

func (s team) testForwarding(t *testing.T) {
	const stray = "you did not start this in this browser"
	mallory, bob := s.asPrincipal(t, "mallory"), s.asPrincipal(t, "bob")
	link := s.connectURL(t, s.turn(t, "mallory"), "profile.read")
	bob.get(link).wants(http.StatusForbidden, "made for sso:mallory", "signed in as sso:bob")
	if r := bob.post(link, "do", "connect").wants(http.StatusForbidden, "someone else"); r.Header.Get("Refresh") != "" {
		t.Error("the link for someone else leads to the provider")
	}

	bob.logIn(bob.get("/console/me/oidc?another=1").wants(http.StatusOK, "Log in"), "bob").wants(http.StatusForbidden, "made for sso:mallory")

	// Bob consents at Mallory's address, and then even sends her the one that he landed on.
	landed := s.provider.Authorize(t, begin(mallory, "profile"), "bob").String()
	bob.get(landed).wants(http.StatusForbidden, stray)
	mallory.get(landed).wants(http.StatusUnauthorized, "has been used")

	// Mallory consents, and sends the callback to Bob, who has begun a connection of his own.
	bobs := begin(bob, "profile")
	bob.get(s.provider.Authorize(t, begin(mallory, "profile"), "mallory").String()).wants(http.StatusForbidden, stray)
	// Her code with his state fails for its PKCE verifier.
	code := s.provider.Authorize(t, begin(mallory, "profile"), "mallory").Query().Get("code")
	bob.get("/console/accounts/profile/callback?code="+code+"&state="+must(url.Parse(bobs))(t).Query().Get("state")).wants(http.StatusServiceUnavailable, "invalid_grant")
	bob.get(s.provider.Authorize(t, bobs, "bob").String()).wants(http.StatusForbidden, stray)

	// The state is also that of one backend, one browser and one principal.
	answer := func() string { return s.provider.Authorize(t, begin(bob, "profile"), "bob").String() }
	bob.get(strings.Replace(answer(), "/profile/", "/other/", 1)).wants(http.StatusForbidden, stray)
	s.asPrincipal(t, "bob").get(answer()).wants(http.StatusForbidden, stray)
	callback := answer()
	bob.usePrincipalLink(s.principalLink(t, "sso:mallory", "profile")).wants(http.StatusOK, "sso:mallory")
	bob.get(callback).wants(http.StatusForbidden, stray)
	s.wantNoAccount(t, "bob", "mallory")
}

func (s team) testRefusals(t *testing.T) {
	v := s.asPrincipal(t, "carol")
	for answer, want := range map[string]string{
		"error=access_denied": "access was declined",
		"error=invalid_scope&error_description=<b>No+such+scope": "answered invalid_scope. If it lasts, tell the issuer's operator. It says: <b>No such scope",
		"": "sent no code",
	} {
		state := must(url.Parse(begin(v, "profile")))(t).Query().Get("state")
		v.get("/console/accounts/profile/callback?state="+state+"&"+answer).wants(http.StatusBadRequest, "Nothing was connected", want, "not connected")
	}
	v.get("/console/accounts/profile/callback?error=x&error_description=Call+us").wants(http.StatusForbidden).lacks("Call us")
	v.post("/console/accounts/profile", "do", "disconnect").wants(http.StatusNotFound, "never connected")
	s.wantNoAccount(t, "carol")
}

func (s team) testKey(t *testing.T) {
	const page = "/console/accounts/tracker"
	v, turn := s.asPrincipal(t, "dave"), s.turn(t, "dave")
	replies := []reply{
		s.visitor(t).post(page, "do", "connect", "key", trackerKey, "reason", trackerKey).wants(http.StatusUnauthorized, "nothing that you typed was kept"),
		v.post(page, "do", "connect", "key", trackerKey, "csrf", "old").wants(http.StatusForbidden),
		v.post(page, "do", "connect", "key", "Bearer "+trackerKey).wants(http.StatusBadRequest, "without a word such as Bearer"),
	}
	s.wantNoAccount(t, "dave")
	replies = append(replies, v.post(page, "do", "connect", "key", trackerKey+"\r\n").wants(http.StatusOK, "Connected."))
	for _, r := range replies {
		if header := fmt.Sprint(r.Header); strings.Contains(r.body+header+s.Log(), trackerKey) || strings.Contains(header, "draft") {
			t.Errorf("the key is shown or kept after a reply with status %d", r.StatusCode)
		}
	}
	lease := must(turn.Acquire(t.Context(), client.Call{Action: "tickets.list"}))(t)
	if _, body := s.throughGateway(t, lease, "tracker/tickets"); body["known"] != true {
		t.Errorf("the tracker answered %v", body)
	}
	receipt := v.post(page, "do", "disconnect").wants(http.StatusOK, "may live on", "works until it is deleted", "tickets.list").lacks("Settled")
	if status, _ := s.throughGateway(t, lease, "tracker/tickets"); status != http.StatusUnauthorized {
		t.Errorf("after the disconnection, the lease gets %d", status)
	}
	other := s.asPrincipal(t, "carol")
	wantSameAnswer(t, other.get(receipt.Request.URL.String()), other.get("/console/me/disconnection"))
	other.get("/console/me").lacks("disconnected")
	v.get("/console/me").wants(http.StatusOK, "disconnected", "works until it is deleted")
}

func (s team) testAdmin(t *testing.T) {
	leases := map[string]*client.Lease{}
	for _, person := range []string{"erin", "frank"} {
		for _, backend := range []string{"profile", "other"} {
			accounttest.Connect(t, s.Server.Accounts(), s.provider, "sso:"+person, backend, person)
		}
		leases[person] = must(s.turn(t, person).Acquire(t.Context(), client.Call{Action: "profile.read"}))(t)
	}
	admin := s.onHost(t)
	admin.get("/console/accounts?q=ERIN").wants(http.StatusOK, "sso:erin", "profile", "other").lacks("frank")
	all := "/console/disconnect?principal=sso:erin"
	s.asPrincipal(t, "frank").post(all, "reason", "x").wants(http.StatusUnauthorized)
	admin.get(all).wants(http.StatusOK, "all accounts of sso:erin")
	admin.post(all, "reason", " ").wants(http.StatusBadRequest, "Say why")
	admin.post("/console/disconnect", "reason", "x").wants(http.StatusNotFound)

	// While the provider is down, the receipt does not claim a revocation.
	s.provider.Intercept(func(w http.ResponseWriter, r *http.Request, provider http.Handler) {
		if r.URL.Path == "/token/revocation" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		provider.ServeHTTP(w, r)
	})
	receipt := admin.post(all, "reason", "Has left").wants(http.StatusOK, "2 accounts not yet revoked", "answered 503").lacks("Settled")
	s.provider.Intercept(nil)
	testenv.Eventually(t, "the receipt to settle", func() error { return admin.get(receipt.Request.URL.String()).has("Settled") })
	if r := s.records(t, audit.AccountDisconnected)[0]; r.By != "host:root" || r.Principal != "sso:erin" || r.Detail != "Has left" {
		t.Errorf("the audit log has %+v", r)
	}
	admin.post("/console/disconnect?principal=sso:frank&backend=other", "reason", "Not needed").wants(http.StatusOK, "1 account of sso:frank")
	for person, want := range map[string]int{"erin": http.StatusUnauthorized, "frank": http.StatusOK} {
		if status, _ := s.throughGateway(t, leases[person], "profile/me"); status != want {
			t.Errorf("the lease of %s gets %d, want %d", person, status, want)
		}
	}

	for n := range 51 {
		accounttest.ConnectKey(t, s.Server.Accounts(), fmt.Sprintf("sso:many%02d", n), "tracker", trackerKey)
	}
	admin.get(admin.get("/console/accounts?q=many").lacks("many50").href("More")).wants(http.StatusOK, "many50").lacks("many49")
}
