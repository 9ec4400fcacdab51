package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// The cases share one provider, which some intercept, so they run in turn.
func TestWithARealProvider(t *testing.T) {
	c := startCompany(t)
	for name, test := range map[string]func(*testing.T, *company){
		"by browser": testBrowser, "by device code": testDevice, "access tokens": testAccessTokens, "admins": testAdmins,
		"a false issuer": testFalseIssuer, "one refresh at a time": testOneRefresh, "a refresh is not interrupted": testUninterrupted,
		"an outage": testOutage, "tokens left out": testTokensLeftOut, "another person": testAnotherPerson, "signing out": testSignOut,
	} {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

// works requires that the issuer takes a login as name's.
func works(t *testing.T, l *Login, name string) {
	t.Helper()
	harness, err := l.Harness(t.Context())
	if err != nil || harness.Principal != name {
		t.Fatalf("got %q and %v, want %s", harness.Principal, err, name)
	}
}

func testBrowser(t *testing.T, c *company) {
	l := newLaptop(t)
	opts := c.browsing(t, c.byID.URL+"/", "alice", nil)
	browse := opts.Browse
	opts.Browse = func(page string) error {
		asked, err := url.Parse(page)
		expect.OK(t, err)
		if status := visit(t, asked.Query().Get("redirect_uri")+"?state=guessed&error=access_denied"); status != http.StatusBadRequest {
			t.Errorf("an answer with another state got %d", status)
		}
		return browse(page)
	}
	alice, err := l.SignIn(t.Context(), opts)
	expect.OK(t, err)
	for path, want := range map[string]os.FileMode{l.dir: 0o700, l.file(tokens.Principal): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: got %v, %v", path, info, err)
		}
	}
	for want, edit := range map[string]func(url.Values){
		"and not from " + c.URL:  func(v url.Values) { v.Set("iss", "https://other.example.com") },
		`answer is from ""`:      func(v url.Values) { v.Del("iss") },
		"refused the sign-in: x": func(v url.Values) { v.Set("error", "x") },
		"400 invalid_grant":      func(v url.Values) { v.Set("code", "guessed") },
	} {
		_, err := l.SignIn(t.Context(), c.browsing(t, c.byID.URL, "bob", edit))
		expect.Error(t, err, want)
	}
	opts.Browse = func(page string) error { return browse(strings.Replace(page, "nonce=", "nonce=other", 1)) }
	_, err = l.SignIn(t.Context(), opts)
	expect.Error(t, err, "nonce")
	works(t, alice, "sso:alice")

	_, err = l.SignIn(t.Context(), c.browsing(t, c.byAccess.URL, "alice", nil))
	expect.Error(t, err, "is another issuer", "issuer logout")
}

func testDevice(t *testing.T, c *company) {
	c.at(t, "/device/auth", editing(func(reply map[string]any) { reply["interval"] = 1 }))
	opts := Options{URL: c.byAccess.URL, Role: tokens.Principal, Say: func(format string, args ...any) {
		if _, code, ok := strings.Cut(fmt.Sprintf(format, args...), "enter the code "); ok {
			c.EnterCode(t, code, "bob")
		}
	}}
	l := newLaptop(t)
	bob, err := l.SignIn(t.Context(), opts)
	expect.OK(t, err)
	l.expire(t)
	works(t, bob, "sso:bob")

	c.at(t, "/openid-configuration", editing(func(reply map[string]any) { delete(reply, "device_authorization_endpoint") }))
	opts.Device = true
	_, err = l.SignIn(t.Context(), opts)
	expect.Error(t, err, "gives no device codes")
}

func testAccessTokens(t *testing.T, c *company) {
	busy, err := net.Listen("tcp", c.fixedPorts[0])
	expect.OK(t, err)
	defer busy.Close()
	idTokens := make(chan string, 1)
	c.at(t, "/token", editing(func(reply map[string]any) { idTokens <- fmt.Sprint(reply["id_token"]) }))
	l, alice := c.signIn(t, c.byAccess, "alice")
	c.at(t, "/token", editing(func(reply map[string]any) { delete(reply, "id_token") }))
	l.expire(t)
	works(t, alice, "sso:alice")
	if renewed := l.saved(t).JWT.Reveal(); renewed == alice.JWT.Reveal() || !jwks.Peek(renewed).Audience.Contains(c.byAccess.URL) {
		t.Errorf("the renewed token has %+v", jwks.Peek(renewed))
	}
	// This is what a false issuer could have got.
	expect.Error(t, getFromIssuer(t.Context(), c.byAccess.URL, harnessPath, secret.New(<-idTokens), &api.Harness{}), "aud must hold")

	alsoBusy, err := net.Listen("tcp", c.fixedPorts[1])
	expect.OK(t, err)
	defer alsoBusy.Close()
	_, err = l.SignIn(t.Context(), c.browsing(t, c.byAccess.URL, "alice", nil))
	expect.Error(t, err, "address already in use", "--device")
}

func testAdmins(t *testing.T, c *company) {
	l := newLaptop(t)
	asAdmin := func(address, person string) (*Login, error) {
		opts := c.browsing(t, address, person, nil)
		opts.Role = tokens.Admin
		return l.SignIn(t.Context(), opts)
	}
	_, err := asAdmin(c.byAccess.URL, "dana")
	expect.Error(t, err, "no login.admin")
	_, err = asAdmin(c.byID.URL, "alice")
	expect.Error(t, err, "but the issuer did not", "groups")
	if l.Has(tokens.Admin) {
		t.Error("a login that the issuer refused was kept")
	}
	dana, err := asAdmin(c.byID.URL, "dana")
	if err != nil || dana.Name != "sre:dana" || l.Has(tokens.Principal) {
		t.Fatal(dana, err)
	}
	expect.Error(t, getFromIssuer(t.Context(), c.byID.URL, harnessPath, dana.JWT, &api.Harness{}), "role admin")
	_, harnesses := c.signIn(t, c.byID, "dana")
	expect.Error(t, getFromIssuer(t.Context(), c.byID.URL, "/v1/admin/me", harnesses.JWT, &api.Caller{}), "aud must hold")
}

func testFalseIssuer(t *testing.T, c *company) {
	var offered api.Login
	var document map[string]any
	var sent atomic.Pointer[string]
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/v1/login":
			_ = json.NewEncoder(w).Encode(offered)
		case "/.well-known/openid-configuration":
			_ = json.NewEncoder(w).Encode(document)
		default:
			sent.Store(new(r.URL.Path))
		}
	}))
	defer issuer.Close()
	own := func(endpoint, address string) { offered.Principal.Provider, document[endpoint] = issuer.URL, address }
	for want, edit := range map[string]func(){
		"calls itself":             func() { offered.URL = c.byID.URL },
		"is another service":       func() { offered.Principal.Resource = c.byAccess.URL },
		"which is another service": func() { offered.Principal.Resource = issuer.URL + "0" },
		"is not an https URL":      func() { offered.Principal.Provider = "file:///provider" },
		"you would not see":        func() { offered.Principal.Prompt = "none" },
		"address on loopback":      func() { offered.Principal.RedirectURIs = []string{"http://0.0.0.0/callback"} },
		"has the code sent to":     func() { own("authorization_endpoint", c.URL+"/auth") },
		"but has the code sent":    func() { own("device_authorization_endpoint", c.URL+"/device/auth") },
		"authorization_endpoint":   func() { own("authorization_endpoint", "file:///program") },
		"names another issuer":     func() { own("issuer", c.URL) },
		// Its own page forwards the browser to the real provider.
		"and not from " + issuer.URL: func() { own("scopes", "") },
	} {
		offered = api.Login{URL: issuer.URL, Principal: api.LoginClient{
			Provider: c.URL, ClientID: "cli", Prompt: "consent", RedirectURIs: []string{"http://127.0.0.1/callback"},
		}}
		document = map[string]any{"issuer": issuer.URL, "authorization_endpoint": issuer.URL + "/auth", "token_endpoint": issuer.URL + "/token"}
		edit()
		opts := c.browsing(t, issuer.URL, "alice", nil)
		browse := opts.Browse
		opts.Browse = func(page string) error { return browse(strings.Replace(page, issuer.URL, c.URL, 1)) }
		_, err := newLaptop(t).SignIn(t.Context(), opts)
		expect.Error(t, err, want)
	}
	if path := sent.Load(); path != nil {
		t.Errorf("something was sent to %s", *path)
	}
	if checkClient("https://issuer.example.com", offered.Principal) == nil {
		t.Error("an issuer elsewhere may name a provider on this machine")
	}
}

func testOneRefresh(t *testing.T, c *company) {
	l, alice := c.signIn(t, c.byID, "alice")
	var refreshes atomic.Int32
	c.at(t, "/token", func(w http.ResponseWriter, r *http.Request, provider http.Handler) {
		refreshes.Add(1)
		provider.ServeHTTP(w, r)
	})
	works(t, alice, "sso:alice")
	l.ahead.Store(int64(time.Hour - renewEarly - time.Minute))
	works(t, alice, "sso:alice")
	if refreshes.Load() != 0 {
		t.Fatal("a token with time left was renewed")
	}
	l.ahead.Store(int64(time.Hour - renewEarly))
	works(t, alice, "sso:alice")
	l.ahead.Store(0)
	l.expire(t)
	var all sync.WaitGroup
	for range 20 {
		all.Go(func() {
			if _, err := alice.Token(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if n := refreshes.Load(); n != 2 {
		t.Errorf("two expiries made %d refreshes", n)
	}

	// The provider does end a grant whose spent token comes again.
	current := l.saved(t)
	expect.Error(t, alice.refresh(t.Context()), "run: issuer login "+c.byID.URL)
	expect.Error(t, current.refresh(t.Context()), "run: issuer login")
}

func testUninterrupted(t *testing.T, c *company) {
	l, alice := c.signIn(t, c.byID, "alice")
	ctx, cancel := context.WithCancel(t.Context())
	c.at(t, "/token", func(w http.ResponseWriter, r *http.Request, provider http.Handler) {
		cancel()
		_ = syscall.Kill(os.Getpid(), syscall.SIGTERM)
		provider.ServeHTTP(w, r)
	})
	l.expire(t)
	_, err := alice.Token(ctx)
	expect.Error(t, err, "stopped by the signal")
	c.Intercept(nil)
	l.expire(t)
	works(t, alice, "sso:alice")
}

func testOutage(t *testing.T, c *company) {
	l, alice := c.signIn(t, c.byID, "alice")
	l.expire(t)
	for i, outage := range []oidctest.Interceptor{
		failing(503, "temporarily_unavailable"), failing(500, "invalid_grant"), failing(429, "invalid_grant"), failing(401, "invalid_client"),
		func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) },
	} {
		c.at(t, "/token", outage)
		_, err := alice.Token(t.Context())
		if text := fmt.Sprint(err); client.Reason(err) != "provider_unavailable" || strings.Contains(text, "issuer login") || strings.Contains(text, alice.RefreshToken.Reveal()) {
			t.Errorf("outage %d: %v", i, err)
		}
	}
	c.Intercept(nil)
	works(t, alice, "sso:alice")
}

func testTokensLeftOut(t *testing.T, c *company) {
	l, alice := c.signIn(t, c.byID, "alice")
	c.at(t, "/token", editing(func(reply map[string]any) { delete(reply, "id_token") }))
	l.expire(t)
	_, err := alice.Token(t.Context())
	expect.Error(t, err, "gave no ID token", "run: issuer login")
	c.at(t, "/token", editing(func(reply map[string]any) { delete(reply, "refresh_token") }))
	kept := l.saved(t).RefreshToken.Reveal()
	works(t, alice, "sso:alice") // So the refresh token of the useless reply was saved.
	if l.saved(t).RefreshToken.Reveal() != kept {
		t.Error("a reply with no refresh token did not leave the old one")
	}

	l, bob := c.signIn(t, c.byID, "bob")
	works(t, bob, "sso:bob")
	l.expire(t)
	_, err = bob.Token(t.Context())
	expect.Error(t, err, "gave no refresh token", "run: issuer login")
}

func testAnotherPerson(t *testing.T, c *company) {
	l, alice := c.signIn(t, c.byID, "alice")
	bob, err := l.SignIn(t.Context(), c.browsing(t, c.byID.URL, "bob", nil))
	expect.OK(t, err)
	works(t, bob, "sso:bob")
	_, err = alice.Token(t.Context())
	expect.Error(t, err, "this started as sso:alice")

	c.at(t, "/token", editing(func(reply map[string]any) { reply["id_token"] = alice.JWT.Reveal() }))
	l.expire(t)
	_, err = bob.Token(t.Context())
	expect.Error(t, err, "names another person")
}

func testSignOut(t *testing.T, c *company) {
	signOut := func(l *laptop) error {
		out, err := l.SignOut(t.Context(), tokens.Principal)
		if err != nil || out == nil || l.Has(tokens.Principal) {
			t.Fatal(out, err)
		}
		return out.NotRevoked
	}
	bobs, bob := c.signIn(t, c.byID, "bob")
	for _, site := range []*servertest.Site{c.byID, c.byAccess} {
		l, alice := c.signIn(t, site, "alice")
		expect.OK(t, signOut(l))
		expect.Error(t, alice.refresh(t.Context()), "no longer accepts it")
		_, err := alice.Token(t.Context())
		expect.Error(t, err, "you have logged out")
	}
	bobs.expire(t)
	works(t, bob, "sso:bob")

	c.at(t, "/revocation", failing(503, "temporarily_unavailable"))
	expect.Error(t, signOut(bobs), "answered 503")
	c.at(t, "/openid-configuration", editing(func(reply map[string]any) { delete(reply, "revocation_endpoint") }))
	l, _ := c.signIn(t, c.byID, "alice")
	if err := signOut(l); !errors.Is(err, ErrCannotRevoke) {
		t.Error(err)
	}

	expect.OK(t, os.WriteFile(l.file(tokens.Principal), []byte(`{"refresh_token": "marker`), 0o600))
	if _, err := l.Load(tokens.Principal); !errors.Is(err, errDamaged) || strings.Contains(err.Error(), "marker") {
		t.Error(err)
	}
	expect.Error(t, signOut(l), "damaged")
}
