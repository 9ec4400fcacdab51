package login

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/tokens"
)

// company has a real provider and two issuers: byID takes ID tokens, and byAccess access tokens. The client of byAccess
// has a published secret and fixed ports.
type company struct {
	*oidctest.Provider
	byID, byAccess *servertest.Site
	fixedPorts     []string
}

func startCompany(t *testing.T) *company {
	c := &company{Provider: oidctest.New(t), fixedPorts: []string{testenv.FreeAddr(t), testenv.FreeAddr(t)}}
	fixed := []string{"http://" + c.fixedPorts[0] + "/cb", "http://" + c.fixedPorts[1] + "/cb"}
	grants := []string{"authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"}
	native := func(id string) oidctest.Client {
		return oidctest.Client{
			"client_id": id, "application_type": "native", "token_endpoint_auth_method": "none", "grant_types": grants,
			"redirect_uris": []string{"http://127.0.0.1/callback"},
		}
	}
	c.Start(t, oidctest.Options{Groups: map[string][]string{"dana": {"sre"}}, Clients: []oidctest.Client{native("cli"), native("admin-cli"), {
		"client_id": "desktop", "client_secret": "published", "token_endpoint_auth_method": "client_secret_post", "grant_types": grants, "redirect_uris": fixed,
	}}})
	c.byID = servertest.Start(t, servertest.Options{
		Providers: fmt.Sprintf("  - {name: sso, for: principal, issuer: %q, audience: issuer}\n"+
			"  - {name: sre, for: admin, issuer: %[1]q, audience: admin-cli, match: [{claim: groups, value: sre}]}\n", c.URL),
		YAML: "login: {provider: sso, client_id: cli, scopes: [groups], admin: {provider: sre, client_id: admin-cli}}\n" + servertest.Mail,
	})
	c.byAccess = servertest.New(t, servertest.Options{})
	c.byAccess.Write(t, "issuer.yaml", fmt.Sprintf(`url: %s
listen: %s
providers: [{name: sso, for: principal, issuer: %q, audience: %[1]q}]
login: {provider: sso, client_id: desktop, published_secret: published, scopes: [use], redirect_uris: [%[4]q, %[5]q]}
%[6]s`, c.byAccess.URL, c.byAccess.Addr, c.URL, fixed[0], fixed[1], servertest.Mail))
	c.byAccess.Start(t)
	return c
}

// laptop is a store with a clock that the test moves.
type laptop struct {
	Store
	ahead atomic.Int64
}

func newLaptop(t *testing.T) *laptop {
	l := &laptop{}
	l.Store = Store{dir: filepath.Join(t.TempDir(), "login"), now: func() time.Time { return time.Now().Add(time.Duration(l.ahead.Load())) }}
	return l
}

// expire makes a login's JWT due for renewal.
func (l *laptop) expire(t *testing.T) {
	saved := l.saved(t)
	saved.RenewAt = time.Time{}
	expect.OK(t, l.save(saved))
}

func (l *laptop) saved(t *testing.T) *Login {
	saved, err := l.Load(tokens.Principal)
	expect.OK(t, err)
	return saved
}

// browsing returns the options of person, who signs in by browser. edit, if set, changes the provider's answer.
func (c *company) browsing(t *testing.T, address, person string, edit func(url.Values)) Options {
	return Options{URL: address, Role: tokens.Principal, Say: t.Logf, Browse: func(page string) error {
		back := c.Authorize(t, page, person)
		if answer := back.Query(); edit != nil {
			edit(answer)
			back.RawQuery = answer.Encode()
		}
		visit(t, back.String())
		return nil
	}}
}

func (c *company) signIn(t *testing.T, site *servertest.Site, person string) (*laptop, *Login) {
	t.Helper()
	l := newLaptop(t)
	signedIn, err := l.SignIn(t.Context(), c.browsing(t, site.URL, person, nil))
	expect.OK(t, err)
	return l, signedIn
}

func visit(t *testing.T, address string) int {
	resp, err := http.Get(address) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	expect.OK(t, resp.Body.Close())
	return resp.StatusCode
}

// at intercepts the provider's requests for a path until the test ends.
func (c *company) at(t *testing.T, path string, intercept oidctest.Interceptor) {
	c.Intercept(func(w http.ResponseWriter, r *http.Request, provider http.Handler) {
		if strings.HasSuffix(r.URL.Path, path) {
			intercept(w, r, provider)
		} else {
			provider.ServeHTTP(w, r)
		}
	})
	t.Cleanup(func() { c.Intercept(nil) })
}

// editing changes the JSON of the provider's replies.
func editing(edit func(reply map[string]any)) oidctest.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, provider http.Handler) {
		recorded, reply := httptest.NewRecorder(), map[string]any{}
		provider.ServeHTTP(recorded, r)
		_ = json.Unmarshal(recorded.Body.Bytes(), &reply)
		edit(reply)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(recorded.Code)
		_ = json.NewEncoder(w).Encode(reply)
	}
}

// failing answers with an error, and repeats the request as a careless provider might.
func failing(status int, code string) oidctest.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		var request bytes.Buffer
		_, _ = io.Copy(&request, r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(map[string]string{"error": code, "error_description": request.String()})
	}
}
