package client_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// outcome returns a request's status and body, or its error.
func outcome(t *testing.T, c *http.Client, method, address, body string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
	expect.OK(t, err)
	if body != "" {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	expect.OK(t, err)
	return fmt.Sprintf("%d %s", resp.StatusCode, text)
}

func TestALeasesHTTPClient(t *testing.T) {
	t.Parallel()
	site := clienttest.Start(t)
	_, turn := site.Turn(t, nil)
	gateway := site.URL + "/gateway/api"
	open := func(t *testing.T, action string) (*client.Lease, *http.Client) {
		lease, err := turn.Acquire(t.Context(), client.Call{Action: action})
		expect.OK(t, err)
		c, err := lease.HTTPClient()
		expect.OK(t, err)
		return lease, c
	}
	wants := func(t *testing.T, got, want string) {
		t.Helper()
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	withToken := func(c *http.Client, token string) *http.Client {
		return &http.Client{Transport: &oauth2.Transport{Base: c.Transport, Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token})}}
	}

	t.Run("signs each request until the release, while the token alone is useless", func(t *testing.T) {
		lease, c := open(t, "api.read")
		_, sibling := open(t, "api.read")
		wants(t, outcome(t, c, "GET", gateway+"/v1/models/%C3%A9%20x?to=1", ""), "200 model é x")
		wants(t, outcome(t, withToken(c, "an SDK's own"), "GET", gateway+"/v1/models/a", ""), "200 model a")
		wants(t, outcome(t, withToken(http.DefaultClient, lease.Token.Reveal()), "GET", gateway+"/v1/models/a", ""), "invalid_dpop_proof")
		wants(t, outcome(t, c, "POST", gateway+"/v1/echo", "{}"), "outside_grant")
		expect.OK(t, lease.Release(t.Context()))
		wants(t, outcome(t, c, "GET", gateway+"/v1/models/a", ""), "401 ")
		wants(t, outcome(t, sibling, "GET", gateway+"/v1/models/a", ""), "200 model a")
	})

	t.Run("follows a redirect inside the gateway, and streams", func(t *testing.T) {
		_, write := open(t, "api.write")
		wants(t, outcome(t, write, "POST", gateway+"/v1/redirect/307?to=../echo", `{"a":1}`), `200 {"a":1}`)
		_, read := open(t, "api.read")
		wants(t, outcome(t, read, "GET", gateway+"/v1/redirect/302", ""), "200 model small")
		resp, err := read.Get(gateway + "/v1/events")
		expect.OK(t, err)
		defer resp.Body.Close()
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		expect.OK(t, err)
		wants(t, line, "first")
	})

	for _, action := range []string{"api.read", "api.browse"} {
		t.Run("sends nothing outside the URL of "+action, func(t *testing.T) {
			_, c := open(t, action)
			wants(t, outcome(t, c, "GET", gateway+"/v1/models/a", ""), "200 model a")
			for _, outside := range []string{
				site.Bystander + "/gateway/api/v1/models", site.URL + "/healthz", gateway + "2/v1", gateway + "/../../healthz",
				gateway + "/%2e%2e/x", gateway + "/..%2fx", gateway + "/..;/x", site.URL + "/gateway%2fapi/v1", "https" + gateway[4:],
			} {
				wants(t, outcome(t, c, "GET", outside, ""), "is outside "+gateway)
				wants(t, outcome(t, c, "GET", gateway+"/v1/redirect/302?to="+url.QueryEscape(outside), ""), "is outside "+gateway)
			}
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, gateway+"/v1/models", nil)
			expect.OK(t, err)
			req.Host = "other.example.com"
			if resp, err := c.Do(req); err == nil {
				_ = resp.Body.Close()
				t.Error("a request for another virtual host was sent")
			}
			wants(t, outcome(t, http.DefaultClient, "GET", site.Bystander+"/count", ""), "200 0")
		})
	}

	t.Run("says why a lease cannot have one", func(t *testing.T) {
		login, err := turn.Acquire(t.Context(), client.Call{Action: "orders.read"})
		expect.OK(t, err)
		_, err = login.HTTPClient()
		wants(t, fmt.Sprint(err), "no token for an HTTP service")

		bearer, err := client.New(client.Config{URL: site.URL, Bearer: true})
		expect.OK(t, err)
		session, err := bearer.OpenSession(t.Context(), client.SessionOptions{
			PrincipalToken: site.Token(t, "corp:alice"), AgentToken: site.Token(t, "open:cron"), Task: "a test",
		})
		expect.OK(t, err)
		keyless, err := session.OpenTurn(t.Context(), client.TurnOptions{})
		expect.OK(t, err)
		lease, err := keyless.Acquire(t.Context(), client.Call{Action: "api.read"})
		expect.OK(t, err)
		_, err = lease.HTTPClient()
		wants(t, fmt.Sprint(err), "take the lease with a key")
	})
}
