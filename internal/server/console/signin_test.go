package console_test

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

// provider stands in for an identity provider whose ID tokens a test may spoil. It
// enforces PKCE, the redirect address and the client's secret, and takes a code once.
type provider struct {
	*httptest.Server
	claims atomic.Pointer[map[string]any]
	codes  sync.Map
}

const clientSecret = "s3cret-of-the-console" //nolint:gosec // For tests.

func newProvider(t *testing.T) *provider {
	p, key, mux := &provider{}, must(tokens.NewKey())(t), http.NewServeMux()
	send := func(w http.ResponseWriter, body map[string]any) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body)
	}
	mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		send(w, map[string]any{"issuer": p.URL, "jwks_uri": p.URL + "/jwks", "authorization_endpoint": p.URL + "/auth", "token_endpoint": p.URL + "/token"})
	})
	mux.HandleFunc("/jwks", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(key.JWKS()) })
	mux.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		code, asked := rand.Text(), r.URL.Query()
		p.codes.Store(code, asked)
		http.Redirect(w, r, asked.Get("redirect_uri")+"?code="+code+"&state="+asked.Get("state"), http.StatusFound) //nolint:gosec // A stand-in.
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
		stored, _ := p.codes.LoadAndDelete(r.FormValue("code"))
		asked, _ := stored.(url.Values)
		_, secret, _ := r.BasicAuth()
		if secret != clientSecret || asked.Get("redirect_uri") != r.FormValue("redirect_uri") || asked.Get("code_challenge") != oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) {
			http.Error(w, "refused "+secret, http.StatusBadRequest) //nolint:gosec // A careless provider.
			return
		}
		claims := map[string]any{"iss": p.URL, "aud": "console", "nonce": asked.Get("nonce"), "exp": time.Now().Add(time.Minute).Unix(), "staff": "yes"}
		maps.Copy(claims, *p.claims.Load())
		token, _ := key.Sign("JWT", claims)
		send(w, map[string]any{"access_token": "unused", "token_type": "Bearer", "id_token": token.Reveal()})
	})
	p.Server = httptest.NewServer(mux)
	t.Cleanup(p.Close)
	return p
}

func startWithProvider(t *testing.T) (*site, *provider) {
	p := newProvider(t)
	return start(t, servertest.Options{
		Providers: "  - {name: sso, for: admin, issuer: '" + p.URL + "', audience: api, match: [{claim: staff, value: 'yes'}], networks: [127.0.0.0/8]}\n",
		YAML: servertest.Mail + `console: {provider: sso, client_id: console, client_secret_file: client-secret}
trusted_proxies: [127.0.0.1/32]
admins: ["sso:dana"]
approvals: {approvers: [{who: ["group:sso:finance"], actions: [thread.forward]}]}
`,
		Policy: askFirst, Files: map[string]string{"client-secret": "\ufeff" + clientSecret + "\r\n"},
	}), p
}

func (p *provider) signIn(v *visitor, claims map[string]any) reply {
	p.claims.Store(&claims)
	return v.get("/console/oidc")
}

func (s *site) edit(t *testing.T, old, replacement string) {
	s.Write(t, "issuer.yaml", strings.Replace(string(must(os.ReadFile(s.ConfigPath))(t)), old, replacement, 1))
}

var dana = map[string]any{"sub": "dana"}

func TestSignInAtAProvider(t *testing.T) {
	s, p := startWithProvider(t)
	for want, claims := range map[string]map[string]any{
		"nonce":   {"sub": "dana", "nonce": "another"},
		"aud":     {"sub": "dana", "aud": "api"},
		"azp":     {"sub": "dana", "azp": "another"},
		"staff":   {"sub": "dana", "staff": "no"},
		"expired": {"sub": "dana", "exp": 1000},
		"neither": {"sub": "erin"},
	} {
		v := s.visitor(t)
		if p.signIn(v, claims).wants(http.StatusForbidden, want); v.signedIn() {
			t.Errorf("signed in with %v", claims)
		}
	}

	v := s.visitor(t)
	v.get("/console/audit?agent=fleet:x").wants(http.StatusOK, "Continue with sso")
	if at := p.signIn(v, dana).wants(http.StatusOK, "sso:dana").Request.URL.RequestURI(); at != "/console/audit?agent=fleet:x" {
		t.Errorf("came back to %s", at)
	}

	// An answer counts only in the browser that asked.
	asker, other := s.visitor(t), s.visitor(t)
	asker.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
		if r.URL.Path == "/console/callback" {
			return http.ErrUseLastResponse
		}
		return nil
	}
	callback := p.signIn(asker, dana).Header.Get("Location")
	other.get(callback).wants(http.StatusUnauthorized, "this browser")
	asker.get(callback[:len(callback)-1]).wants(http.StatusUnauthorized, "this browser")
	asker.get(callback).wants(http.StatusOK, "sso:dana")
	asker.get(callback).wants(http.StatusUnauthorized)

	s.Write(t, "client-secret", "a-wrong-secret")
	p.signIn(other, dana).wants(http.StatusUnauthorized, "refused the code").lacks("a-wrong-secret")
	if log := s.Log(); strings.Contains(log, "a-wrong-secret") || strings.Contains(log, clientSecret) {
		t.Error("the client's secret is in the log")
	}

	p.Close()
	s.advance(2 * time.Minute)
	other.get("/console/oidc").wants(http.StatusServiceUnavailable, "issuer admin console")
	s.onHost(t)
}

func TestRightsFollowTheConfig(t *testing.T) {
	s, p := startWithProvider(t)
	session, turn := s.Turn(t, nil)
	forward, outcome := s.ask(t, turn, client.Call{Action: "thread.forward", Args: client.Args{"thread": "1", "to": "legal"}})
	contacts, _ := s.ask(t, turn, client.Call{Action: "contacts.read"})

	approver, admin := s.visitor(t), s.visitor(t)
	p.signIn(approver, map[string]any{"sub": "fay", "groups": []string{"finance"}}).wants(http.StatusOK, "thread.forward").lacks("contacts.read", "Audit")
	for _, path := range []string{"sessions", "sessions/" + session.ID, "leases/x", "revocations", "revoke?kind=all", "receipt", "blocks", "audit", "audit/export?format=csv", "approvals/" + contacts} {
		approver.get("/console/" + path).wants(http.StatusForbidden)
	}
	approver.post("/console/revoke?kind=all", "reason", "x", "confirm", "everything").wants(http.StatusForbidden, "not an admin")
	approver.post("/console/blocks/x/lift").wants(http.StatusForbidden, "not an admin")
	approver.post("/console/approvals/"+contacts, "decision", "approve").wants(http.StatusForbidden).lacks("contacts.read")

	p.signIn(admin, dana)
	admin.get("/console/approvals/"+forward).wants(http.StatusOK, "not among the approvers")
	admin.post("/console/approvals/"+forward, "decision", "approve").wants(http.StatusForbidden, "may not decide")
	approver.post("/console/approvals/"+forward, "decision", "approve").wants(http.StatusOK, "Approved by sso:fay")
	must(outcome())(t)
	s.onHost(t).post("/console/approvals/"+contacts, "decision", "deny").wants(http.StatusOK, "Denied by host:root")

	approver.header.Set("X-Forwarded-For", "192.0.2.1")
	if approver.signedIn() {
		t.Error("a sign-in works from outside the provider's networks")
	}
	approver.header.Del("X-Forwarded-For")

	admin.get("/console/audit").wants(http.StatusOK)
	s.edit(t, `["sso:dana"]`, `["sso:erin"]`)
	check(t, s.Server.Reload())
	admin.get("/console/audit").wants(http.StatusForbidden)
	admin.get("/console/approvals").wants(http.StatusForbidden)

	s.Stop()
	s.Start(t)
	if !approver.signedIn() {
		t.Error("a restart ended a sign-in")
	}
	s.Stop()
	s.edit(t, "claim: staff", "claim: manager")
	s.Start(t)
	if approver.signedIn() {
		t.Error("a sign-in outlasts a change to the provider's match")
	}
}

// replica serves the site's store and keys at another port. Cookies ignore ports.
func (s *site) replica(t *testing.T) string {
	running := must(server.Open(t.Context(), must(s.Load())(t), server.Options{Log: quiet}))(t)
	front := httptest.NewServer(running.Handler())
	t.Cleanup(func() { front.Close(); check(t, running.Close()) })
	return front.URL
}

func TestALinkWorksOnce(t *testing.T) {
	s := start(t, servertest.Options{})
	link, preview := s.link(t), s.visitor(t)
	if preview.get(link).wants(http.StatusOK, "host:root"); preview.signedIn() {
		t.Fatal("a GET signed in")
	}
	preview.useLink(link[:len(link)-4]).wants(http.StatusUnauthorized, "incomplete")

	var used atomic.Int32
	var racers sync.WaitGroup
	for range 6 {
		v := s.visitor(t)
		racers.Go(func() {
			if v.useLink(link); v.signedIn() {
				used.Add(1)
			}
		})
	}
	if racers.Wait(); used.Load() != 1 {
		t.Errorf("the link signed %d browsers in", used.Load())
	}

	late := s.link(t)
	s.advance(5*time.Minute + time.Second)
	preview.useLink(late).wants(http.StatusUnauthorized, "expired")
	if strings.Contains(s.Log(), link[len(link)-30:]) {
		t.Error("the link is in the log")
	}
}

func TestASignInEnds(t *testing.T) {
	s := start(t, servertest.Options{})
	v, sibling, thief := s.onHost(t), s.onHost(t), s.visitor(t)
	address := must(url.Parse(s.URL + "/console/"))(t)
	thief.Jar.SetCookies(address, v.Jar.Cookies(address))
	if !thief.signedIn() {
		t.Fatal("the copy of the cookie never worked")
	}
	v.post("/console/sign-out").wants(http.StatusOK, "Sign in")
	if v.signedIn() || thief.signedIn() || !sibling.signedIn() {
		t.Error("signing out must end every copy of that sign-in, and no other")
	}
	if s.advance(time.Hour); sibling.signedIn() {
		t.Error("a sign-in outlasts its lifetime")
	}
}

func TestFormsFromElsewhereDoNothing(t *testing.T) {
	s := start(t, servertest.Options{})
	session, turn := s.Turn(t, nil)
	lease, v, address := read(t, turn, "1"), s.onHost(t), "/console/revoke?kind=session&name="+session.ID

	s.visitor(t).post(address, "reason", "x").wants(http.StatusUnauthorized)
	v.post(address, "reason", "x", "csrf", "").wants(http.StatusForbidden)
	v.post(address, "reason", "x", "csrf", s.onHost(t).csrf).wants(http.StatusForbidden)
	v.post(address, "reason", strings.Repeat("x", 40_000)).wants(http.StatusBadRequest, "32 KiB")
	v.header.Set("Sec-Fetch-Site", "same-site")
	v.post(address, "reason", "x").wants(http.StatusForbidden, "another site")
	v.useLink(s.link(t)).wants(http.StatusForbidden, "another site")
	if !s.Active(t, lease.Token) {
		t.Fatal("a refused form revoked the lease")
	}
	v.header.Set("Sec-Fetch-Site", "same-origin")
	if v.post(address, "reason", "x").wants(http.StatusOK, "Revocation of session"); s.Active(t, lease.Token) {
		t.Error("the lease outlived its revocation")
	}
}

func TestSettings(t *testing.T) {
	for section, want := range map[string]string{
		"{provider: corp}":                    "not an admin provider",
		"{client_id: x}":                      "name the admin provider",
		"{sign_in_lifetime: 1s}":              "1m to 24h",
		"{provider: both, client_id: issuer}": "the principal provider corp",
	} {
		cfg, err := servertest.New(t, servertest.Options{
			YAML: servertest.Mail + "console: " + section, Providers: "  - {name: both, for: admin, issuer: https://corp.example.com, audience: admin, jwks_file: ops.json}\n",
		}).Load()
		if err == nil {
			_, err = cfg.ConsoleProvider()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", section, err, want)
		}
	}
	start(t, servertest.Options{YAML: servertest.Mail + "console: {disabled: true}"}).visitor(t).get("/console/sign-in").wants(http.StatusNotFound)

	example := strings.TrimPrefix(docstest.Page("operating/console.md").Example(t, "providers:"), "providers:\n")
	cfg := must(servertest.New(t, servertest.Options{Providers: example}).Load())(t)
	if p := must(cfg.ConsoleProvider())(t); p.Audience != "issuer-console" {
		t.Errorf("the manual's example gives %+v", p)
	}
	for n := range cfg.Providers {
		cfg.Providers[n].AudienceClaim = "client_id"
	}
	if p := must(cfg.ConsoleProvider())(t); p.AudienceClaim != "aud" {
		t.Errorf("an ID token's audience is looked for in %s", p.AudienceClaim)
	}
}
