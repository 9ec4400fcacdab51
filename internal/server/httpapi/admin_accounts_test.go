package httpapi_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const accountsYAML = `backends:
  - {name: calendar, type: gateway, upstream: '%s', account: {authorize_url: '%[1]s', token_url: '%[1]s', revoke_url: '%[1]s', client_id: x}}
  - {name: tracker, type: gateway, upstream: '%[1]s', account: {api_key: true}}
actions:
  - {name: events, backend: calendar, grant: {method: GET, path: /events}}
  - {name: tickets, backend: tracker, grant: {method: GET, path: /tickets}}
`

// startWithAccounts returns an API at which alice and bob have both accounts, and the switch of their provider's outage.
func startWithAccounts(t *testing.T, storeLine string) (*apitest.API, *atomic.Bool) {
	down := &atomic.Bool{}
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() && r.Method == post {
			w.WriteHeader(http.StatusBadGateway)
		}
		_, _ = io.WriteString(w, `{"access_token":"a-secret-token","refresh_token":"a-secret-too","scope":"read"}`)
	}))
	t.Cleanup(provider.Close)
	a := apitest.Start(t, servertest.Options{YAML: storeLine + fmt.Sprintf(accountsYAML, provider.URL)})
	for _, principal := range []string{"corp:alice", "corp:bob smith"} {
		expect.OK(t, a.Server.Accounts().Connect(t.Context(), principal, "calendar", "code", "verifier"))
		accounttest.ConnectKey(t, a.Server.Accounts(), principal, "tracker", "a-secret-key")
	}
	return a, down
}

func disconnect(a *apitest.API, body object) apitest.Reply {
	return a.Do(a.Root(), post, "/v1/admin/disconnections?wait=1m", body)
}

func useLease(t *testing.T, lease apitest.Reply, url string) int {
	t.Helper()
	req, err := http.NewRequest(get, url, nil)
	expect.OK(t, err)
	req.Header.Set("Authorization", "Bearer "+lease.Text("access_token"))
	resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	expect.OK(t, resp.Body.Close())
	return resp.StatusCode
}

func metrics(t *testing.T, a *apitest.API) string {
	resp, err := http.Get(a.URL + "/metrics")
	expect.OK(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	expect.OK(t, err)
	return string(text)
}

func awaitMetric(t *testing.T, a *apitest.API, line string) {
	t.Helper()
	testenv.Eventually(t, line, func() error {
		if text := metrics(t, a); !regexp.MustCompile("(?m)^" + line + "$").MatchString(text) {
			return fmt.Errorf("not in %s", text)
		}
		return nil
	})
}

func TestAnAdminDisconnectsSomeoneWhoHasLeft(t *testing.T) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { disconnectsAlice(t, "") })
	t.Run("postgres", func(t *testing.T) { disconnectsAlice(t, "store: "+testenv.StartPostgres(t).URL("postgres")+"\n") })
}

func disconnectsAlice(t *testing.T, storeLine string) {
	a, down := startWithAccounts(t, storeLine)
	const events, tickets = `{"type":"events"}`, `{"type":"tickets"}`
	alice := a.OpenTurn(a.OpenSession(nil), nil)
	bob := a.OpenTurn(a.OpenSession(object{"principal_token": a.JWT("corp:bob smith")}), nil)
	alices, bobs, eventsURL := a.Exchange(alice, events).Want(200), a.Exchange(bob, events).Want(200), a.URL+"/gateway/calendar/events"

	disconnect(a, object{"principal": "corp:bob smith", "backend": "tracker", "reason": "wrong key"}).Want(200).Has(
		"disconnections.#", "1", "disconnections.0.account.state", "disconnected", "disconnections.0.done", "true")
	a.Exchange(bob, tickets).Refused(400, "account_not_connected")
	a.Exchange(alice, tickets).Want(200)

	down.Store(true)
	order := object{"principal": "corp:alice", "reason": "left"}
	got := disconnect(a, order).Want(202).Has("disconnections.#", "2",
		"disconnections.0.account.state", "disconnecting", "disconnections.0.done", "false", "disconnections.0.account.error", "the provider answered 502",
		"disconnections.0.receipt.leases.0.lease_id", alices.Text("lease_id"), "disconnections.0.receipt.leases.0.state", "ended",
		"disconnections.1.account.state", "disconnected", "disconnections.1.done", "true")
	if !strings.Contains(got.Text("disconnections.1.account.caveat"), "works until it is deleted") {
		t.Errorf("the key has no caveat: %s", got.Body)
	}
	if dead, alive := useLease(t, alices, eventsURL), useLease(t, bobs, eventsURL); dead != 401 || alive != 200 {
		t.Errorf("the leases get %d and %d", dead, alive)
	}
	awaitMetric(t, a, `issuer_oldest_disconnection_age_seconds{backend="calendar"} (0\.|[1-9]).*`)
	awaitMetric(t, a, `issuer_account_requests_total{backend="calendar",operation="revoke",result="error"} [1-9]\d*`)

	const aliceCalendar, aliceTracker, bobCalendar, bobTracker = "corp:alice calendar;", "corp:alice tracker;", "corp:bob smith calendar;", "corp:bob smith tracker;"
	for query, want := range map[string]string{
		"": aliceCalendar + aliceTracker + bobCalendar + bobTracker, "principal=corp:alice": aliceCalendar + aliceTracker, "backend=tracker": aliceTracker + bobTracker,
		"state=connected": bobCalendar, "state=disconnecting": aliceCalendar, "state=disconnected": aliceTracker + bobTracker, "state=lost": "",
	} {
		if whole, paged := accountsIn(t, a, query), accountsIn(t, a, query+"&limit=1"); whole != want || paged != want {
			t.Errorf("%s gave %q, and in pages %q", query, whole, paged)
		}
	}

	down.Store(false)
	disconnect(a, order) // It cuts the pause short, unless an attempt is failing just now.
	awaitMetric(t, a, `issuer_oldest_disconnection_age_seconds{backend="calendar"} 0`)
	disconnect(a, order).Want(200).Has("disconnections.0.account.state", "disconnected", "disconnections.0.account.caveat", "")
	a.Do(a.Root(), get, "/v1/admin/audit?event=account.disconnected&principal=corp:alice", nil).Has(
		"records.#", "2", "records.0.by", "ops:root", "records.0.detail", "left")

	// Revoking a principal leaves their accounts.
	revoke(a, object{"principal": "corp:bob smith"}).Want(200)
	a.Do(a.Root(), get, "/v1/admin/accounts?state=connected", nil).Has("accounts.#", "1", "accounts.0.scope", "read")
}

// accountsIn follows a listing to its last page.
func accountsIn(t *testing.T, a *apitest.API, query string) (found string) {
	for cursor := ""; len(found) < 1000; {
		page := a.Do(a.Root(), get, "/v1/admin/accounts?"+query+cursor, nil).Want(200)
		for i := 0; page.Text(fmt.Sprintf("accounts.%d.backend", i)) != ""; i++ {
			found += page.Text(fmt.Sprintf("accounts.%d.principal", i)) + " " + page.Text(fmt.Sprintf("accounts.%d.backend", i)) + ";"
		}
		if strings.Contains(string(page.Body), "a-secret") {
			t.Errorf("a secret is in %s", page.Body)
		}
		if cursor = "&cursor=" + page.Text("next"); page.Text("next") == "" {
			break
		}
	}
	return found
}

func TestAMistakenDisconnectionIsRefused(t *testing.T) {
	t.Parallel()
	a, _ := startWithAccounts(t, "")
	a.OpenSession(nil)
	for phrase, order := range map[string]object{
		"principal is missing":    {"principal": "", "reason": "left"},
		"reason is missing":       {"principal": "corp:alice", "reason": " "},
		"control characters":      {"principal": "corp:alice", "reason": "\x1b[2J"},
		"1024 bytes at most":      {"principal": "corp:alice", "reason": strings.Repeat("x", 1025)},
		"leave it out to disconn": {"principal": "corp:alice", "reason": "left", "backend": ""},
	} {
		disconnect(a, order).Refused(400, "invalid_request", phrase)
	}
	disconnect(a, object{"principal": "alice", "reason": "left"}).Refused(404, "not_found", "Did you mean the principal 'corp:alice'?")
	disconnect(a, object{"principal": "corp:alice", "reason": "left", "backend": "calender"}).Refused(404, "not_found", "has never connected")
	a.Do(a.Root(), get, "/v1/admin/accounts?state=gone", nil).Refused(400, "invalid_request", "state must be")
	a.Do(a.Root(), get, "/v1/admin/accounts?cursor=AAAgAA", nil).Refused(400, "invalid_request", "cursor must be")
	a.Do(a.Root(), get, "/v1/admin/accounts?state=connected", nil).Has("accounts.#", "4")

	a.OpenSession(object{"principal_token": a.JWT("corp:carol")})
	disconnect(a, object{"principal": "corp:carol", "reason": "left"}).Want(200).Has("disconnections.#", "0")
}
