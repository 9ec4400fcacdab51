package account_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func TestAnAccountThatIsRefusedOnAnUpgradeMustBeConnectedAgain(t *testing.T) {
	t.Parallel()
	cluster := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" && strings.HasSuffix(r.Header.Get("Authorization"), "key-of-bob") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusNotFound)
	}))
	t.Cleanup(cluster.Close)
	w := &world{}
	w.startSite(t, servertest.Options{YAML: fmt.Sprintf(`backends:
  - {name: cluster, type: gateway, upstream: '%s', account: {api_key: true}}
actions:
  - {name: cluster, backend: cluster, grant: {kubernetes: [{verbs: [create], resources: [pods/exec], namespaces: [shop]}]}}
`, cluster.URL)})
	for name, want := range map[string]string{"alice": "404 ", "bob": "403 account_not_connected"} {
		p := w.person(t, name)
		accounttest.ConnectKey(t, w.Server.Accounts(), p.principal, "cluster", "key-of-"+name)
		lease := p.lease("cluster")
		req, err := http.NewRequest(http.MethodGet, lease.Connection["url"]+"/api/v1/namespaces/shop/pods/web/exec", nil)
		expect.OK(t, err)
		req.Header = http.Header{"Authorization": {"Bearer " + lease.Token.Reveal()}, "Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
		reply, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
		expect.OK(t, err)
		expect.OK(t, reply.Body.Close())
		if got := fmt.Sprint(reply.StatusCode, " ", reply.Header.Get("Gateway-Refusal")); got != want {
			t.Errorf("%s got %q, want %q", name, got, want)
		}
	}
}
