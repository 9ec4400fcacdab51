package gateway_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

func TestALeaseReadsOneThreadUntilItIsReleased(t *testing.T) {
	w := start(t, inbox+readThread, nil)
	lease, sibling := w.thread(t, "42"), w.thread(t, "43")
	if got := send(t, lease, "GET /threads/42", "").is(t, 200, ""); got.body != "ok" {
		t.Errorf("got %q", got.body)
	}
	send(t, lease, "GET /threads/43", "").is(t, 403, "outside_grant")
	send(t, lease, "POST /threads/42", `{"private":"words"}`).is(t, 403, "outside_grant")
	send(t, lease, "GET /"+lease.Token.Reveal(), "").is(t, 403, "outside_grant")
	servertest.Release(t, lease)
	send(t, lease, "GET /threads/42", "").is(t, 401, "invalid_token")
	send(t, sibling, "GET /threads/43", "").is(t, 200, "")
	sendTo(t, lease.Connection["url"], mailSecret, "GET /threads/42", "").is(t, 401, "invalid_token")
	if got := w.upstream.take(); len(got) != 2 {
		t.Errorf("the upstream got %v", got)
	}

	var got []string
	records := w.audit(t)
	for _, r := range slices.Backward(records) {
		if request, _, _ := strings.Cut(r.Detail, ":"); r.Lease == lease.ID && request != "" && r.Principal == "corp:alice" {
			got = append(got, fmt.Sprint(r.Event, " ", request, " ", r.Reason))
		}
	}
	want := []string{
		"lease.used GET /threads/42 ", "denied GET /threads/43 outside_grant", "denied POST /threads/42 outside_grant",
		"denied GET /[redacted] outside_grant", "denied GET /threads/42 invalid_token",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the audit log has %q", got)
	}
	for _, hidden := range []string{mailSecret, lease.Token.Reveal(), "private", "words"} {
		if strings.Contains(fmt.Sprint(records)+w.Log(), hidden) {
			t.Errorf("a log holds %q", hidden)
		}
	}
}

const forward = `actions:
  - name: thread.forward
    backend: inbox
    args: [{name: thread, type: string}, {name: to, type: string, list: true}]
    grant:
      method: POST
      path: "/threads/{thread}/forward"
      query: {notify: "no thanks"}
      headers: {api-version: "2"}
      body: {to: "{to}", options: {attachments: false}}
      free: [body.note, query.dry, header.idempotency-key]
      max_uses: 1
`

func TestTheUpstreamGetsTheCanonicalForm(t *testing.T) {
	w := start(t, inbox+forward, nil)
	lease := acquire(t, w.turn, "thread.forward", client.Args{"thread": "a b+é", "to": []string{"x@example.com", "w@example.com"}})
	const line, body = "POST /%74hreads/a%20b+%c3%a9/forward?notify=no+thanks&dry=1", `{"t\u006f": ["x@example.com", "w@example.com"], "options": {"attachments": false}, "note": [1.50, null]}`
	send(t, lease, line, strings.Replace(body, "note", "bcc", 1)).is(t, 403, "outside_grant")
	send(t, lease, line, body, "Cookie", "a=b", "Range", "bytes=0-3", "Upgrade", "websocket", "Connection", "Upgrade, Authorization",
		"X-Forwarded-For", "10.0.0.1", "Sudo", "root", "Api-Version", "1", "Accept-Encoding", "br", "Idempotency-Key", "k", "User-Agent", "sdk").is(t, 200, "")
	send(t, lease, line, body).is(t, 403, "budget_spent")
	want := []arrival{{
		"POST /threads/a%20b%2B%C3%A9/forward?dry=1&notify=no%20thanks",
		`{"note":[1.50,null],"options":{"attachments":false},"to":["w@example.com","x@example.com"]}`,
		http.Header{
			"Accept-Encoding": {"identity"}, "Api-Version": {"2"}, "Authorization": {"Bearer " + mailSecret}, "Content-Length": {"91"},
			"Content-Type": {"application/json"}, "Idempotency-Key": {"k"}, "User-Agent": {"sdk"},
		},
	}}
	if got := w.upstream.take(); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

func TestAReloadDoesNotWidenALiveLease(t *testing.T) {
	w := start(t, inbox+readThread, nil)
	before := w.thread(t, "42")
	text, err := os.ReadFile(w.ConfigPath)
	expect.OK(t, err)
	w.Write(t, "issuer.yaml", strings.Replace(string(text), "method: GET", "method: GET, free: [path]", 1))
	expect.OK(t, w.Server.Reload())
	send(t, before, "GET /threads/42/raw", "").is(t, 403, "outside_grant")
	send(t, w.thread(t, "42"), "GET /threads/42/raw", "").is(t, 200, "")
	w.Stop()
	w.Start(t)
	plain.CloseIdleConnections()
	send(t, before, "GET /threads/42", "").is(t, 200, "")
}

func TestATokenIsForItsOwnGateway(t *testing.T) {
	w := start(t, `backends:
  - {name: inbox, type: gateway, upstream: https://mail.example.com, secret_file: mail-token}
  - {name: other, type: gateway, upstream: https://mail.example.com, secret_file: mail-token, secret_header: x-api-key}
actions:
  - {name: thread.read, backend: inbox, grant: {method: GET, path: /a}}
  - {name: other.read, backend: other, grant: {method: GET, path: /a}}
`, nil)
	sendTo(t, w.URL+"/gateway/other", acquire(t, w.turn, "thread.read", nil).Token.Reveal(), "GET /a", "").is(t, 401, "invalid_token")
	send(t, acquire(t, w.turn, "other.read", nil), "GET /a", "")
	if got := w.upstream.take(); len(got) != 1 || got[0].header.Get("X-Api-Key") != mailSecret || got[0].header.Get("Authorization") != "" {
		t.Errorf("the upstream got %v", got)
	}
}

func TestDPoP(t *testing.T) {
	w := start(t, inbox+strings.Replace(readThread, "method: GET", "method: GET, dpop: true", 1), nil)
	key, err := tokens.NewKey()
	expect.OK(t, err)
	stranger, err := tokens.NewKey()
	expect.OK(t, err)
	tool, err := client.New(client.Config{URL: w.URL, Key: key})
	expect.OK(t, err)
	actionToken, err := w.turn.ActionToken(t.Context(), client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}, key.Thumbprint())
	expect.OK(t, err)
	lease, err := tool.Redeem(t.Context(), actionToken)
	expect.OK(t, err)
	proved := func(key *tokens.Key, path string) []string {
		proof, err := key.Proof("GET", lease.Connection["url"]+path, lease.Token.Reveal(), time.Now())
		expect.OK(t, err)
		return []string{"DPoP", proof, "Authorization", "DPoP " + lease.Token.Reveal()}
	}
	good := proved(key, "/threads/42")
	for _, bad := range [][]string{nil, good[:2], good[2:], proved(stranger, "/threads/42"), proved(key, "/threads/43")} {
		send(t, lease, "GET /threads/42", "", bad...).is(t, 401, "invalid_dpop_proof")
	}
	send(t, lease, "GET /threads/42", "", good...).is(t, 200, "")
	send(t, lease, "GET /threads/42", "", good...).is(t, 401, "invalid_dpop_proof")
	if got := w.upstream.take(); len(got) != 1 || got[0].header.Get("DPoP") != "" {
		t.Errorf("the upstream got %v", got)
	}
}

func TestLimits(t *testing.T) {
	w := start(t, strings.Replace(inbox, "}]", ", max_body_bytes: 8, concurrent_requests: 2}]", 1)+
		"actions: [{name: put, backend: inbox, grant: {method: PUT, path: /, free: [body, path], headers: {Content-Type: text/plain}}}]\n", events)
	leaseOf := func(agent string) *client.Lease {
		turn, err := w.Session(t, client.SessionOptions{AgentToken: w.Token(t, agent)}).OpenTurn(t.Context(), client.TurnOptions{})
		expect.OK(t, err)
		return acquire(t, turn, "put", nil)
	}
	a, b, c := leaseOf("fleet:a"), leaseOf("fleet:b"), leaseOf("fleet:c")
	send(t, c, "PUT /x", "123456789").is(t, 413, "too_large")
	for _, lease := range []*client.Lease{a, b} {
		resp := open(t, lease.Connection["url"], lease.Token.Reveal(), "PUT /x", "1234567{")
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			t.Fatal(resp.Status)
		}
		if lease == a {
			send(t, a, "PUT /x", "").is(t, 429, "rate_limited")
		}
	}
	send(t, c, "PUT /x", "").is(t, 503, "overloaded")
	if got := w.upstream.take(); len(got) != 2 || got[0].body != "1234567{" || got[0].header.Get("Content-Type") != "text/plain" {
		t.Errorf("the upstream got %v", got)
	}
}

// failingStore cannot be written while it is down.
type failingStore struct {
	store.Store
	down *atomic.Bool
}

func (s failingStore) Update(ctx context.Context, fn func(store.Tx) error) error {
	if s.down.Load() {
		return errors.New("the disk is full")
	}
	return s.Store.Update(ctx, fn)
}

func TestNothingIsServedWithoutTheStore(t *testing.T) {
	var down atomic.Bool
	u := startUpstream(t, events)
	opts := options(u.URL, inbox+readThread)
	opts.Server.WrapStore = func(s store.Store) store.Store { return failingStore{s, &down} }
	_, turn := servertest.Start(t, opts).Turn(t, nil)
	lease := acquire(t, turn, "thread.read", client.Args{"thread": "42"})
	stream := listen(t, lease.Connection["url"], lease, "42")
	down.Store(true)
	defer down.Store(false)
	send(t, lease, "GET /threads/42", "").is(t, 503, "unavailable")
	stream.isCut(t)
	if got := u.take(); len(got) != 1 {
		t.Errorf("the upstream got %v", got)
	}
}

func TestReplies(t *testing.T) {
	elsewhere := startUpstream(t, nil)
	w := start(t, inbox+readThread, func(w http.ResponseWriter, r *http.Request) {
		switch h := w.Header(); path.Base(r.URL.Path) {
		case "echo":
			h.Set("Etag", mailSecret)
			h.Set("Set-Cookie", "session=1")
			h.Set("X-Debug", "on")
			h.Set("X-RateLimit-Remaining", "7")
			h.Set("Link", "<http://"+r.Host+"/threads?page=2>; rel=next")
			for _, c := range []byte("<" + mailSecret + ">") {
				_, _ = w.Write([]byte{c})
				w.(http.Flusher).Flush()
			}
		case "gzip", "twice":
			h.Set("Content-Encoding", "gzip")
			if path.Base(r.URL.Path) == "twice" {
				h.Add("Content-Encoding", "gzip")
			}
			z := gzip.NewWriter(w)
			_, _ = io.WriteString(z, "<"+mailSecret+">")
			_ = z.Close()
		case "brotli":
			h.Set("Content-Encoding", "br")
			_, _ = io.WriteString(w, "?")
		case "range":
			w.WriteHeader(http.StatusPartialContent)
		case "moved":
			http.Redirect(w, r, elsewhere.URL+"/x", http.StatusTemporaryRedirect)
		case "empty":
			w.WriteHeader(http.StatusNoContent)
		case "broken":
			_, _ = io.WriteString(w, "half "+mailSecret[:10])
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
	})
	get := func(id string) answer { return send(t, w.thread(t, id), "GET /threads/"+id, "") }
	stars := strings.Repeat("*", len(mailSecret))
	echo := get("echo").is(t, 200, "")
	for name, want := range map[string]string{
		"Etag": stars, "Set-Cookie": "", "X-Debug": "", "X-Ratelimit-Remaining": "7", "Link": "<" + w.URL + "/gateway/inbox/threads?page=2>; rel=next",
	} {
		if got := echo.header.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if zipped := get("gzip").is(t, 200, ""); echo.body != "<"+stars+">" || zipped.body != echo.body {
		t.Errorf("got %q and %q", echo.body, zipped.body)
	}
	for _, id := range []string{"twice", "brotli", "range"} {
		get(id).is(t, 502, "upstream_failed")
	}
	get("empty").is(t, 204, "")
	if get("moved").is(t, 307, ""); elsewhere.take() != nil {
		t.Error("the redirect was followed")
	}
	resp := open(t, w.URL+"/gateway/inbox", w.thread(t, "broken").Token.Reveal(), "GET /threads/broken", "")
	defer resp.Body.Close()
	if text, err := io.ReadAll(resp.Body); err == nil || string(text) != "half " {
		t.Errorf("a broken reply gave %q, %v", text, err)
	}
	w.upstream.Close()
	get("echo").is(t, 502, "upstream_failed")
}
