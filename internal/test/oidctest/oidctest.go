// Package oidctest runs oidc-provider, a real OpenID Connect provider, which rotates refresh tokens and detects their
// reuse. Its login page asks only for a name.
package oidctest

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

//go:embed provider.mjs
var script string

// Client is a client's metadata, as in RFC 7591.
type Client map[string]any

// Options describes a provider.
type Options struct {
	Clients []Client
	// Groups holds each person's groups, for the claim of that name.
	Groups map[string][]string
	// AccessTTL is how long an access token lives; an hour by default.
	AccessTTL time.Duration
}

// Interceptor stands before the provider, to watch a request, fail it, or lose its reply.
type Interceptor func(w http.ResponseWriter, r *http.Request, provider http.Handler)

// Provider has its endpoints at /auth, /token, /token/revocation, /device/auth, /reg, /jwks and /me.
type Provider struct {
	// URL is its issuer.
	URL         string
	behind      string
	interceptor atomic.Pointer[Interceptor]
}

// New gives a provider its address, so that a config can name it before its clients are known.
func New(t testing.TB) *Provider {
	p := &Provider{behind: testenv.FreeAddr(t)}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: p.behind})
	// Node closes an idle connection after some seconds, and a POST that meets the close would fail with 502.
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := p.interceptor.Load(); intercept != nil && *intercept != nil {
			(*intercept)(w, r, proxy)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	p.URL = front.URL
	return p
}

// Start runs the provider until the test ends.
func (p *Provider) Start(t testing.TB, opts Options) {
	t.Helper()
	_, port, _ := net.SplitHostPort(p.behind)
	settings, err := json.Marshal(map[string]any{
		"issuer": p.URL, "port": json.Number(port), "clients": opts.Clients, "groups": opts.Groups,
		"accessSeconds": cmp.Or(opts.AccessTTL, time.Hour).Seconds(),
	})
	expect.OK(t, err)
	cmd := exec.Command("node", "--input-type=module", "-e", script, string(settings)) //nolint:gosec // The test's own script.
	cmd.Dir = testenv.NPM(t, "oidc-provider@9.16.1")
	testenv.Start(t, cmd, os.Interrupt)
	testenv.Eventually(t, "the identity provider", func() error {
		conn, err := net.Dial("tcp", p.behind)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
}

// Intercept sends every later request through intercept. Nil ends that.
func (p *Provider) Intercept(intercept Interceptor) { p.interceptor.Store(&intercept) }

// Authorize logs person in at an authorization URL, as a new browser would. It returns the address that the provider
// redirects to, without visiting it.
func (p *Provider) Authorize(t testing.TB, address, person string) *url.URL {
	t.Helper()
	jar, err := cookiejar.New(nil)
	expect.OK(t, err)
	browser := &http.Client{Jar: jar, CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		if !strings.HasPrefix(next.URL.String(), p.URL+"/") {
			return http.ErrUseLastResponse
		}
		if strings.HasPrefix(next.URL.Path, "/interaction/") {
			next.URL.RawQuery = url.Values{"login": {person}}.Encode()
		}
		return nil
	}}
	resp, err := browser.Get(address)
	expect.OK(t, err)
	defer resp.Body.Close()
	back, err := resp.Location()
	if err != nil {
		reply, _ := httputil.DumpResponse(resp, true)
		t.Fatalf("the provider did not redirect to the client:\n%s", reply)
	}
	return back
}
