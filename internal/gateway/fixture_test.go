package gateway_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

const (
	mailSecret = "the-real/mail+secret=" //nolint:gosec // For tests.
	inbox      = "backends: [{name: inbox, type: gateway, upstream: https://mail.example.com, secret_file: mail-token}]\n"
	readThread = `actions:  [{name: thread.read, backend: inbox, args: [{name: thread, type: string}], grant: {method: GET, path: "/threads/{thread}"}}]` + "\n"
)

// arrival is a request as the upstream got it.
type arrival struct {
	line, body string
	header     http.Header
}

// upstream is an API that wants mailSecret.
type upstream struct {
	*httptest.Server
	mu       sync.Mutex
	arrivals []arrival
}

func startUpstream(t testing.TB, handler http.HandlerFunc) *upstream {
	t.Helper()
	return startOpenUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+mailSecret:
			w.WriteHeader(http.StatusUnauthorized)
		case handler != nil:
			handler(w, r)
		default:
			_, _ = io.WriteString(w, "ok")
		}
	})
}

// startOpenUpstream starts an API that leaves the secret to its handler.
func startOpenUpstream(t testing.TB, handler http.HandlerFunc) *upstream {
	t.Helper()
	u := &upstream{}
	u.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		u.mu.Lock()
		u.arrivals = append(u.arrivals, arrival{r.Method + " " + r.RequestURI, string(body), r.Header})
		u.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(u.Close)
	return u
}

// take returns the requests since it was last called.
func (u *upstream) take() []arrival {
	u.mu.Lock()
	defer u.mu.Unlock()
	taken := u.arrivals
	u.arrivals = nil
	return taken
}

func options(upstreamURL, yaml string) servertest.Options {
	return servertest.Options{YAML: strings.ReplaceAll(yaml, "https://mail.example.com", upstreamURL), Files: map[string]string{"mail-token": mailSecret + "\r\n"}}
}

type world struct {
	*servertest.Site
	upstream *upstream
	session  *client.Session
	turn     *client.Turn
}

func start(t testing.TB, yaml string, handler http.HandlerFunc) *world {
	t.Helper()
	w := &world{upstream: startUpstream(t, handler)}
	w.Site = servertest.Start(t, options(w.upstream.URL, yaml))
	w.session, w.turn = w.Turn(t, nil)
	return w
}

func acquire(t testing.TB, turn *client.Turn, action string, args client.Args) *client.Lease {
	t.Helper()
	lease, err := turn.Acquire(t.Context(), client.Call{Action: action, Args: args})
	expect.OK(t, err)
	return lease
}

func (w *world) thread(t testing.TB, id string) *client.Lease {
	t.Helper()
	return acquire(t, w.turn, "thread.read", client.Args{"thread": id})
}

var plain = &http.Client{
	Transport:     &http.Transport{DisableCompression: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// open sends a line such as "GET /threads/42", with headers as names and values in turn.
func open(t testing.TB, base, token, line, body string, headers ...string) *http.Response {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(t.Context(), method, base+target, strings.NewReader(body))
	expect.OK(t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	if body != "" {
		req.Header.Set("Content-Type", "application/json")
	}
	for i := 0; i+1 < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := plain.Do(req) //nolint:gosec // The test's own server.
	expect.OK(t, err)
	return resp
}

type answer struct {
	status       int
	reason, body string
	header       http.Header
}

func sendTo(t testing.TB, base, token, line, body string, headers ...string) answer {
	t.Helper()
	resp := open(t, base, token, line, body, headers...)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	expect.OK(t, err)
	return answer{resp.StatusCode, resp.Header.Get("Gateway-Refusal"), string(text), resp.Header}
}

func send(t testing.TB, lease *client.Lease, line, body string, headers ...string) answer {
	t.Helper()
	return sendTo(t, lease.Connection["url"], lease.Token.Reveal(), line, body, headers...)
}

func (a answer) is(t testing.TB, status int, reason string) answer {
	t.Helper()
	if a.status != status || a.reason != reason {
		t.Errorf("got %d %q %.300s, want %d %q", a.status, a.reason, a.body, status, reason)
	}
	return a
}

func (w *world) audit(t testing.TB) (records []audit.Record) {
	t.Helper()
	var page map[string]any
	w.Admin(t, http.MethodGet, "/v1/admin/audit?limit=500", nil, &page)
	for _, value := range page {
		list, _ := value.([]any)
		for _, item := range list {
			text := func(name string) string { s, _ := item.(map[string]any)[name].(string); return s }
			records = append(records, audit.Record{Event: audit.Event(text("event")), Lease: text("lease_id"), Reason: text("reason"), Detail: text("detail"), Principal: text("principal")})
		}
	}
	return records
}
