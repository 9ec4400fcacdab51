package signing_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness/signing"
	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/secret"
)

func TestEachLeaseHasASecretOfItsOwn(t *testing.T) {
	site := clienttest.Start(t)
	_, turn := site.Turn(t, nil)
	var proxy signing.Proxy
	defer proxy.Close()
	front := func(call client.Call) (lease, handed *client.Lease) {
		lease, err := turn.Acquire(t.Context(), call)
		expect.OK(t, err)
		handed, err = proxy.ForTool(lease)
		expect.OK(t, err)
		return lease, handed
	}
	get := func(base string, token secret.Value, want string) {
		t.Helper()
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, base+"/v1/models/a", nil)
		expect.OK(t, err)
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
		resp, err := http.DefaultClient.Do(req)
		expect.OK(t, err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		expect.OK(t, err)
		if !strings.Contains(string(text), want) {
			t.Errorf("got %s, want %s", text, want)
		}
	}

	lease, handed := front(client.Call{Action: "api.read", ID: "shared"})
	_, sibling := front(client.Call{Action: "api.read"})
	_, writer := front(client.Call{Action: "api.write"})
	gateway, local := lease.Connection["url"], handed.Connection["url"]
	get(local, handed.Token, "model a")
	get(local, writer.Token, "outside_grant")
	get(gateway, handed.Token, "invalid_token")
	// The real token, stolen, works at neither.
	get(gateway, lease.Token, "invalid_dpop_proof")
	get(local, lease.Token, "send the ISSUER_ACCESS_TOKEN")

	if _, again := front(client.Call{Action: "api.read", ID: "shared"}); again != handed {
		t.Error("a lease that was asked for again got a second secret")
	}
	if plain, same := front(client.Call{Action: "api.browse"}); plain != same {
		t.Error("a lease that needs no proof was sent through the proxy")
	}

	proxy.Withdraw(lease)
	get(local, handed.Token, "send the ISSUER_ACCESS_TOKEN")
	get(local, sibling.Token, "model a")
}

func TestAToolMaySendItsSecretWhereItsAPITakesTheKey(t *testing.T) {
	_, turn := clienttest.Start(t).Turn(t, nil)
	var proxy signing.Proxy
	defer proxy.Close()
	lease, err := turn.Acquire(t.Context(), client.Call{Action: "api.read"})
	expect.OK(t, err)
	handed, err := proxy.ForTool(lease)
	expect.OK(t, err)
	for name, place := range map[string]func(r *http.Request, token string){
		"bare":     func(r *http.Request, token string) { r.Header.Set("Authorization", token) },
		"header":   func(r *http.Request, token string) { r.Header.Set("X-Api-Key", token) },
		"query":    func(r *http.Request, token string) { r.URL.RawQuery = "key=" + token },
		"user":     func(r *http.Request, token string) { r.SetBasicAuth(token, "") },
		"password": func(r *http.Request, token string) { r.SetBasicAuth("me", token) },
	} {
		for token, want := range map[string]int{handed.Token.Reveal(): http.StatusOK, "gw_LOCALWRONG": http.StatusUnauthorized} {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, handed.Connection["url"]+"/v1/models/a", nil)
			expect.OK(t, err)
			place(req, token)
			resp, err := http.DefaultClient.Do(req)
			expect.OK(t, err)
			expect.OK(t, resp.Body.Close())
			if resp.StatusCode != want {
				t.Errorf("%s: got %d, want %d", name, resp.StatusCode, want)
			}
		}
	}
}
