package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const several = `actions:
  - name: several
    backend: inbox
    grant:
      max_uses: 8
      requests:
        - {method: GET, path: /version}
        - {method: POST, path: /a, headers: {Entry: first}, max_uses: 2}
        - {method: POST, path: /a, headers: {Entry: second}, max_uses: 3}
        - {method: POST, path: /b, max_uses: 1}
  - {name: list, backend: inbox, grant: {method: GET, path: /items, follow: {query: [after]}}}
`

func TestEachRequestHasItsOwnUsesAcrossARestart(t *testing.T) {
	w := start(t, inbox+several, nil)
	lease, sibling := acquire(t, w.turn, "several", nil), acquire(t, w.turn, "several", nil)
	send(t, lease, "POST /b", `{"x":1}`).is(t, 403, "outside_grant")
	send(t, lease, "POST /b", "").is(t, 200, "")
	w.Stop()
	w.Start(t)
	plain.CloseIdleConnections()
	send(t, lease, "POST /b", "").is(t, 403, "budget_spent")
	send(t, sibling, "POST /b", "").is(t, 200, "")
	// What was refused took none of the eight.
	for range 7 {
		send(t, lease, "GET /version", "").is(t, 200, "")
	}
	send(t, lease, "POST /a", "").is(t, 403, "budget_spent")
}

func TestReplicasShareUsesAndLinks(t *testing.T) {
	t.Parallel()
	pg := testenv.StartPostgres(t)
	u := startUpstream(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Link", "<?after=c1>; rel=next") })
	yaml := "store: " + pg.URL(pg.NewDatabase(t)) + "\ndata_dir: " + t.TempDir() + "/data\n" + inbox + several
	first := servertest.Start(t, options(u.URL, yaml))
	bases := []string{first.URL + "/gateway/inbox", servertest.Start(t, options(u.URL, yaml)).URL + "/gateway/inbox"}
	_, turn := first.Turn(t, nil)
	token := acquire(t, turn, "several", nil).Token.Reveal()
	var wg sync.WaitGroup
	for i := range 24 {
		wg.Go(func() { sendTo(t, bases[i%2], token, []string{"POST /a", "POST /a", "POST /b"}[i%3], "") })
	}
	wg.Wait()
	counts := map[string]int{}
	for _, got := range u.take() {
		counts[got.line+got.header.Get("Entry")]++
	}
	if fmt.Sprint(counts) != "map[POST /afirst:2 POST /asecond:3 POST /b:1]" {
		t.Errorf("the upstream got %v", counts)
	}

	lease := acquire(t, turn, "list", nil)
	sendTo(t, bases[1], lease.Token.Reveal(), nextPage(t, lease, send(t, lease, "GET /items", "")), "").is(t, 200, "")
}

// nextPage returns the request for a reply's first link, which must be to the gateway.
func nextPage(t *testing.T, lease *client.Lease, reply answer) string {
	t.Helper()
	address, _, _ := strings.Cut(reply.header.Get("Link"), ">")
	target, ok := strings.CutPrefix(address, "<"+lease.Connection["url"])
	if !ok {
		t.Fatalf("the link is %q", reply.header.Get("Link"))
	}
	return "GET " + target
}

func TestABareSecretAndOneInTheQuery(t *testing.T) {
	var u *upstream
	u = startOpenUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Link", "<"+u.URL+r.RequestURI+"&after=1>; rel=next")
		w.Header().Set("Location", "https://files.example.com/a?"+r.URL.RawQuery+"#top")
		_, _ = io.WriteString(w, r.RequestURI) //nolint:gosec // No browser reads it.
	})
	w := &world{upstream: u, Site: servertest.Start(t, options(u.URL, `backends:
  - {name: bare, type: gateway, upstream: https://mail.example.com, secret_file: mail-token, secret_scheme: (none)}
  - {name: empty, type: gateway, upstream: https://mail.example.com, secret_file: mail-token, secret_scheme: ""}
  - {name: query, type: gateway, upstream: https://mail.example.com, secret_file: mail-token, secret_query: api_key}
actions:
  - {name: bare, backend: bare, grant: {method: GET, path: /a}}
  - {name: empty, backend: empty, grant: {method: GET, path: /a}}
  - {name: query, backend: query, grant: {method: GET, path: /a, free: [query.q], follow: {query: [after]}}}
`))}
	_, turn := w.Turn(t, nil)
	for action, want := range map[string]string{"bare": mailSecret, "empty": "Bearer " + mailSecret} {
		send(t, acquire(t, turn, action, nil), "GET /a", "").is(t, 200, "")
		if got := u.take()[0]; got.header.Get("Authorization") != want {
			t.Errorf("for %s, the upstream got %v", action, got)
		}
	}

	lease := acquire(t, turn, "query", nil)
	reply := send(t, lease, "GET /a?q=1", "").is(t, 200, "")
	if got := u.take()[0]; got.line != "GET /a?q=1&api_key=the-real%2Fmail%2Bsecret%3D" || got.header.Get("Authorization") != "" {
		t.Errorf("the upstream got %v", got)
	}
	if strings.Contains(fmt.Sprint(reply.header), "api_key") || reply.header.Get("Location") != "https://files.example.com/a?q=1#top" {
		t.Errorf("the agent got %v", reply.header)
	}
	send(t, lease, nextPage(t, lease, reply), "").is(t, 200, "")
	send(t, lease, "GET /a?api_key=mine", "").is(t, 403, "outside_grant")
	u.Close()
	failed := send(t, lease, "GET /a", "").is(t, 502, "upstream_failed")
	if seen := fmt.Sprint(reply, failed, w.audit(t), w.Log()); strings.Contains(seen, "the-real") {
		t.Errorf("the secret is in %s", seen)
	}
}
