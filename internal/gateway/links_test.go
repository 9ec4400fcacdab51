package gateway_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/tokens"
)

const linked = `backends: [{name: inbox, type: gateway, upstream: https://mail.example.com/api, secret_file: mail-token}]
actions:
  - name: list
    backend: inbox
    grant:
      method: GET
      path: /repos/acme/issues
      query: {state: open}
      free: [query.q]
      follow: {paths: ["/ids/*/issues"], query: [after]}
  - {name: old, backend: inbox, grant: {method: GET, path: /repos/acme/issues, free: [query.page]}}
  - {name: files, backend: inbox, grant: {method: GET, path: /repos/acme/files, free: [path], follow: {paths: ["/ids/*/files"]}}}
  - name: create
    backend: inbox
    grant: {method: POST, path: /repos/acme/issues, free: [body.title], follow: {paths: ["/ids/*/issues"]}, max_uses: 1, dpop: true}
`

func TestLinksAndRedirects(t *testing.T) {
	// The upstream answers for a repository's name with these, in which HOST is its own. It answers for an id with a 200.
	type script struct {
		status       int
		name, header string
	}
	var next atomic.Pointer[script]
	w := start(t, linked, func(w http.ResponseWriter, r *http.Request) {
		if s := next.Load(); strings.HasPrefix(r.URL.Path, "/api/repos/") {
			w.Header().Set(s.name, strings.NewReplacer("HOST", r.Host, "RAW", r.URL.Query().Get("q")).Replace(s.header))
			w.WriteHeader(s.status)
		}
	})
	const first = "GET /repos/acme/issues?state=open"
	lease, old := acquire(t, w.turn, "list", nil), acquire(t, w.turn, "old", nil)
	linkTo := func(address string) { next.Store(&script{200, "Link", "<" + address + `>; rel="next"`}) }
	lines := func() (lines []string) {
		for _, got := range w.upstream.take() {
			lines = append(lines, strings.TrimSpace(got.line+" "+got.body))
		}
		return lines
	}

	t.Run("pages lead on", func(t *testing.T) {
		for _, address := range []string{
			"http://HOST/api/ids/77/issues?state=open&after=a%3Db", "/api/repos/acme/issues?after=a=b", "?after=a%3Db", "issues?after=a%3Db",
			"//HOST/api/repos/Acme/issues?after=a%3Db", "https://public.example.com/api/repos/acme/issues?after=a%3Db",
		} {
			linkTo(address)
			send(t, lease, nextPage(t, lease, send(t, lease, first, "")), "").is(t, 200, "")
			if got := lines(); len(got) != 2 || got[1] != "GET /api/repos/acme/issues?after=a%3Db&state=open" {
				t.Errorf("%s led to %q", address, got)
			}
		}
	})
	t.Run("no link can be forged or altered", func(t *testing.T) {
		linkTo("?after=c1")
		page := nextPage(t, lease, send(t, lease, first, ""))
		for _, line := range []string{
			first + "&after=c1", first + "&after=c1&gateway_link=", strings.Replace(page, "c1", "c2", 1), strings.Replace(page, "open", "all", 1),
			page + "&q=1", page + "&after=c2", strings.Replace(page, "/repos/acme/", "/ids/77/", 1),
		} {
			send(t, lease, line, "").is(t, 403, "outside_grant")
		}
		send(t, acquire(t, w.turn, "list", nil), page, "").is(t, 403, "outside_grant")
		send(t, lease, page, "").is(t, 200, "")
	})
	t.Run("a link to something else gives nothing", func(t *testing.T) {
		for address, want := range map[string]string{
			"/api/admin/users?after=1": "the path must be", "/api/ids/77/secrets": "the path must be", "?state=all&after=1": "query.after is not allowed",
			"?state=all": "query.state must be open", "?sudo=root": "query.sudo is not allowed",
		} {
			linkTo(address)
			if got := send(t, lease, nextPage(t, lease, send(t, lease, first, "")), "").is(t, 403, "outside_grant"); !strings.Contains(got.body, want) {
				t.Errorf("%s gave %s", address, got.body)
			}
		}
	})
	t.Run("a free value that the upstream copies unescaped signs nothing", func(t *testing.T) {
		linkTo("?q=RAW")
		for _, q := range []string{"x&after=mine", "x&%61fter=mine", `x>; rel=prev, <?after=mine`} {
			if link := send(t, lease, first+"&q="+url.QueryEscape(q), "").header.Get("Link"); strings.Contains(link, "gateway_link") {
				t.Errorf("%s gave %s", q, link)
			}
		}
		linkTo("?q=a%26b&after=1")
		send(t, lease, nextPage(t, lease, send(t, lease, first+"&q=a%26b", "")), "").is(t, 200, "")
	})
	t.Run("a grant without follow is no wider", func(t *testing.T) {
		linkTo("http://HOST/api/ids/77/issues?page=2")
		send(t, old, nextPage(t, old, send(t, old, "GET /repos/acme/issues", "")), "").is(t, 403, "outside_grant")
		linkTo("/api/repos/acme/issues?page=2")
		send(t, old, nextPage(t, old, send(t, old, "GET /repos/acme/issues", "")), "").is(t, 200, "")
		next.Store(&script{301, "Location", "/api/ids/77/issues"})
		send(t, old, "GET /repos/acme/issues", "").is(t, 301, "")
	})
	t.Run("only a move is followed", func(t *testing.T) {
		for _, c := range []struct {
			status       int
			location, q  string
			wantRequests int
		}{
			{301, "http://HOST/api/ids/77/issues?state=open", "", 2},
			{308, "/api/ids/77/issues?state=open&q=bug", "&q=bug", 2},
			{301, "/api/repos/Acme/issues?state=open", "", 2}, // The second answer points at itself.
			{302, "/api/ids/77/issues?state=open", "", 1},
			{301, "/api/ids/77/issues?state=all", "", 1},
			{301, "/api/ids/77/secrets?state=open", "", 1},
			{301, "/api/ids/7%2F7/issues?state=open", "", 1},
			{301, "/ids/77/issues?state=open", "", 1},
			{301, "https://files.example.com/api/ids/77/issues?state=open", "", 1},
			{301, "RAW", "&q=" + url.QueryEscape("/api/ids/99/issues?state=open"), 1},
			{301, "/api/ids/RAW/issues?state=open&q=RAW", "&q=99", 1},
		} {
			w.upstream.take()
			next.Store(&script{c.status, "Location", c.location})
			if send(t, lease, first+c.q, ""); len(lines()) != c.wantRequests {
				t.Errorf("%+v made another number of requests", c)
			}
		}
		files := acquire(t, w.turn, "files", nil)
		next.Store(&script{301, "Location", "/api/ids/77/files/a/b"})
		send(t, files, "GET /repos/acme/files/a/b", "").is(t, 200, "")
		send(t, files, "GET /repos/acme/files/a/c", "").is(t, 301, "")
	})
	t.Run("a write moves within its one use and its one proof", func(t *testing.T) {
		key, err := tokens.NewKey()
		expect.OK(t, err)
		tool, err := client.New(client.Config{URL: w.URL, Key: key})
		expect.OK(t, err)
		actionToken, err := w.turn.ActionToken(t.Context(), client.Call{Action: "create"}, key.Thumbprint())
		expect.OK(t, err)
		create, err := tool.Redeem(t.Context(), actionToken)
		expect.OK(t, err)
		post := func() answer {
			proof, err := key.Proof("POST", create.Connection["url"]+"/repos/acme/issues", create.Token.Reveal(), time.Now())
			expect.OK(t, err)
			return send(t, create, "POST /repos/acme/issues", `{"title":"x"}`, "DPoP", proof, "Authorization", "DPoP "+create.Token.Reveal())
		}
		w.upstream.take()
		next.Store(&script{307, "Location", "/api/ids/77/issues"})
		post().is(t, 200, "")
		post().is(t, 403, "budget_spent")
		if got := lines(); len(got) != 2 || got[1] != `POST /api/ids/77/issues {"title":"x"}` {
			t.Errorf("the upstream got %q", got)
		}
		if !strings.Contains(fmt.Sprint(w.audit(t)), "POST /repos/acme/issues, moved to /ids/77/issues") {
			t.Error("the move has no audit record")
		}
	})
}

func TestMovesAreBoundedAndKeepTheSecretOutOfTheAuditLog(t *testing.T) {
	const secret = "a-plain-secret" //nolint:gosec // For tests.
	var moves atomic.Int64
	u := startOpenUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, fmt.Sprintf("/api/ids/%s%d/files", secret, moves.Add(1)), http.StatusMovedPermanently)
	})
	opts := options(u.URL, linked)
	opts.Files["mail-token"] = secret
	w := &world{Site: servertest.Start(t, opts)}
	_, turn := w.Turn(t, nil)
	reply := send(t, acquire(t, turn, "files", nil), "GET /repos/acme/files", "").is(t, 301, "")
	if seen := fmt.Sprint(reply, w.audit(t)); moves.Load() != 4 || strings.Contains(seen, secret) {
		t.Errorf("after %d requests: %s", moves.Load(), seen)
	}
}

func TestAMoveDoesNotCarryTheSecretIntoALinkOrACutRecord(t *testing.T) {
	secret := "start-of-the-secret" + strings.Repeat("x", 300)
	u := startOpenUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/repos/") {
			http.Redirect(w, r, "/api/ids/"+secret+"/files", http.StatusMovedPermanently)
			return
		}
		w.Header().Set("Link", `<readme>; rel="help"`)
	})
	opts := options(u.URL, linked)
	opts.Files["mail-token"] = secret
	w := &world{Site: servertest.Start(t, opts)}
	_, turn := w.Turn(t, nil)
	reply := send(t, acquire(t, turn, "files", nil), "GET /repos/acme/files", "").is(t, 200, "")
	for _, seen := range []string{fmt.Sprint(reply), fmt.Sprint(w.audit(t))} {
		if strings.Contains(seen, "start-of-the-secret") {
			t.Errorf("the secret is in %.900s", seen)
		}
	}
}
