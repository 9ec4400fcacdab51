package server_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/custombackend"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/secret"
)

func customSite(t *testing.T) (*servertest.Site, func(action string) *client.Lease) {
	site := servertest.Start(t, servertest.Options{
		YAML: `backends: [{name: one, type: custom}, {name: two, type: delivered}]
actions: [{name: one.read, backend: one}, {name: two.read, backend: two}]
`,
		Drivers: custombackend.Drivers(func(cred backends.Credential) backends.Delivery {
			return backends.Delivery{Files: map[string]secret.Value{"KEY_FILE": cred.Fields["client-key"]}}
		}),
	})
	_, turn := site.Turn(t, nil)
	return site, func(action string) *client.Lease {
		lease, err := turn.Acquire(t.Context(), client.Call{Action: action, ID: action})
		expect.OK(t, err)
		return lease
	}
}

func TestAnyBackendMayServeHTTP(t *testing.T) {
	site, acquire := customSite(t)
	get := func(path string, lease *client.Lease) string {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, site.URL+"/gateway/"+path, nil)
		expect.OK(t, err)
		req.Header.Set("X-Token", lease.Token.Reveal())
		resp, err := http.DefaultClient.Do(req)
		expect.OK(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		expect.OK(t, err)
		if !strings.HasPrefix(resp.Header.Get("Content-Security-Policy"), "sandbox") {
			t.Errorf("%s could run a script in the console's origin", path)
		}
		return strings.TrimSpace(string(body))
	}
	want := func(got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	one, two := acquire("one.read"), acquire("two.read")
	want(get("one/a/"+one.Token.Reveal(), one), "/a/"+one.Token.Reveal()+" "+one.ID)
	want(get("one/a", two), "refused")
	want(get("one/a", &client.Lease{}), "refused")
	servertest.Release(t, one)
	want(get("one/a", one), "refused")
	want(get("two/b", two), "/b "+two.ID)

	var log api.Audit
	site.Admin(t, http.MethodGet, "/v1/admin/audit?event=lease.used", nil, &log)
	var used []string
	for _, record := range log.Records {
		used = append(used, record.Lease+" "+record.Detail)
	}
	want(strings.Join(used, ", "), two.ID+" GET /b, "+one.ID+" GET /a/[redacted]")
}

func TestTheClientPassesOnEveryFieldAndPrintsNone(t *testing.T) {
	_, acquire := customSite(t)
	first, repeat := acquire("two.read"), acquire("two.read")
	key := first.Credential["client-key"].Reveal()
	if !strings.HasPrefix(key, "key-") || first.Delivery.Files["KEY_FILE"].Reveal() != key || repeat.Delivery.Files["KEY_FILE"].Reveal() != key {
		t.Error("the field, or its delivery, was dropped")
	}
	encoded, err := json.Marshal(first)
	expect.OK(t, err)
	if shown := fmt.Sprintf("%+v %#v %s", first, *first.Delivery, encoded); strings.Contains(shown, key) {
		t.Errorf("the lease shows its secret: %s", shown)
	}
}
