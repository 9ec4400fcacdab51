package console_test

import (
	"context"
	"errors"
	"html"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/server/console"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/tokens"
)

const askFirst = `permit (principal, action == Action::"thread.read", resource);
@approval permit (principal, action == Action::"thread.forward", resource);
@approval permit (principal, action == Action::"contacts.read", resource);
`

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is an issuer whose clock can be moved, and whose backend db can refuse revocations.
type site struct {
	*servertest.Site
	store store.Store
	skew  atomic.Int64
	// stuck is the error of every revocation at the backend db, unless it is nil.
	stuck atomic.Pointer[error]
	// noLocks makes every ledger refuse its locks.
	noLocks atomic.Bool
}

type skewedStore struct {
	store.Store
	site *site
}

func (s skewedStore) Now() time.Time { return s.Store.Now().Add(time.Duration(s.site.skew.Load())) }

func (s skewedStore) Ledger(name string) backends.Ledger {
	if s.site.noLocks.Load() {
		return locklessLedger{s.Store.Ledger(name)}
	}
	return s.Store.Ledger(name)
}

type locklessLedger struct{ backends.Ledger }

func (locklessLedger) Exclusive(context.Context, string, func(context.Context) error) error {
	return errors.New("the disk is full")
}

type stickyBackend struct {
	backends.Backend
	site *site
}

func (b stickyBackend) Revoke(ctx context.Context, r backends.Revocation) (backends.How, error) {
	if err := b.site.stuck.Load(); err != nil {
		return "", *err
	}
	return b.Backend.Revoke(ctx, r)
}

func newSite(t testing.TB, opts servertest.Options) *site {
	s := &site{}
	opts.Server.WrapStore = func(inner store.Store) store.Store {
		s.store = skewedStore{inner, s}
		return s.store
	}
	opts.Server.WrapBackend = func(name string, b backends.Backend) backends.Backend {
		if name == "db" {
			return stickyBackend{b, s}
		}
		return b
	}
	s.Site = servertest.New(t, opts)
	return s
}

func start(t testing.TB, opts servertest.Options) *site {
	s := newSite(t, opts)
	s.Start(t)
	return s
}

func (s *site) advance(d time.Duration) { s.skew.Add(int64(d)) }

func (s *site) link(t testing.TB) string {
	keys := must(tokens.OpenKeyring(server.KeysDir(must(s.Load())(t)), time.Now))(t)
	return console.Link(s.URL, keys, "host:root", s.store.Now()).Reveal()
}

func (s *site) open(t testing.TB, principal, agent, task string) (*client.Session, *client.Turn) {
	session := s.Session(t, client.SessionOptions{PrincipalToken: s.Token(t, principal), AgentToken: s.Token(t, agent), Task: task})
	return session, must(session.OpenTurn(t.Context(), client.TurnOptions{}))(t)
}

func read(t testing.TB, turn *client.Turn, thread string) *client.Lease {
	t.Helper()
	return must(turn.Acquire(t.Context(), client.Call{Action: "thread.read", Args: client.Args{"thread": thread}}))(t)
}

// records returns the audit log's records of an event, newest first.
func (s *site) records(t testing.TB, event audit.Event) []audit.Entry {
	return must(s.store.Read(t.Context()).Audit(store.AuditFilter{Event: event}))(t)
}

// startCall makes a call that will wait for a person. outcome waits for the call to return.
func startCall(t testing.TB, turn *client.Turn, call client.Call) (key store.CallKey, outcome func() (*client.Lease, error)) {
	var lease *client.Lease
	done := make(chan error, 1)
	go func() {
		var err error
		lease, err = turn.Acquire(t.Context(), call)
		done <- err
	}()
	key = store.CallKey{Session: turn.SessionID, Turn: turn.Number, CallID: call.ID, Action: call.Action}
	return key, func() (*client.Lease, error) { err := <-done; return lease, err }
}

// ask makes a call that needs approval. outcome waits for the call to return.
func (s *site) ask(t testing.TB, turn *client.Turn, call client.Call) (id string, outcome func() (*client.Lease, error)) {
	call.ID = "call-" + call.Action
	key, outcome := startCall(t, turn, call)
	testenv.Eventually(t, "the request for approval", func() error {
		a, err := s.store.Read(t.Context()).ApprovalOfCall(key)
		if err == nil {
			id = a.ID
		}
		return err
	})
	return id, outcome
}

// visitor is a browser without scripts.
type visitor struct {
	t    testing.TB
	base string
	*http.Client
	header http.Header
	csrf   string
}

type reply struct {
	*http.Response
	t    testing.TB
	body string
}

func (s *site) visitor(t testing.TB) *visitor {
	return &visitor{t: t, base: s.URL, header: http.Header{}, Client: &http.Client{Jar: must(cookiejar.New(nil))(t)}}
}

func (s *site) onHost(t testing.TB) *visitor {
	v := s.visitor(t)
	v.useLink(s.link(t)).wants(http.StatusOK, "host:root")
	return v
}

func (v *visitor) useLink(link string) reply {
	return v.post("/console/link", "token", must(url.Parse(link))(v.t).Query().Get("token"))
}

var csrfField = regexp.MustCompile(`name="csrf" value="(\w+)"`)

func (v *visitor) do(method, path string, form url.Values) reply {
	v.t.Helper()
	req := must(http.NewRequest(method, v.base+strings.TrimPrefix(path, v.base), strings.NewReader(form.Encode())))(v.t)
	req.Header = v.header.Clone()
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp := must(v.Do(req))(v.t) //nolint:gosec // The test's own server.
	defer resp.Body.Close()
	body := string(must(io.ReadAll(resp.Body))(v.t))
	if m := csrfField.FindStringSubmatch(body); m != nil {
		v.csrf = m[1]
	}
	return reply{resp, v.t, body}
}

func (v *visitor) get(path string) reply { v.t.Helper(); return v.do(http.MethodGet, path, nil) }

// post sends a form, given as names and values, with the last page's CSRF token.
func (v *visitor) post(path string, fields ...string) reply {
	v.t.Helper()
	form := url.Values{"csrf": {v.csrf}}
	for field := range slices.Chunk(fields, 2) {
		form.Set(field[0], field[1])
	}
	return v.do(http.MethodPost, path, form)
}

func (v *visitor) signedIn() bool { return v.get("/console").Request.URL.Path != "/console/sign-in" }

var tags = regexp.MustCompile(`<[^>]*>`)

func (r reply) text() string { return html.UnescapeString(tags.ReplaceAllString(r.body, "")) }

func (r reply) has(text string) error {
	if !strings.Contains(r.text(), text) {
		return errors.New(r.Request.URL.Path + " lacks " + text + ": " + strings.Join(strings.Fields(r.text()), " "))
	}
	return nil
}

func (r reply) wants(status int, texts ...string) reply {
	r.t.Helper()
	if r.StatusCode != status {
		r.t.Fatalf("%s answered %d, want %d: %s", r.Request.URL.Path, r.StatusCode, status, strings.Join(strings.Fields(r.text()), " "))
	}
	for _, text := range texts {
		check(r.t, r.has(text))
	}
	return r
}

func (r reply) lacks(texts ...string) reply {
	r.t.Helper()
	for _, text := range texts {
		if r.has(text) == nil {
			r.t.Fatalf("%s shows %q", r.Request.URL, text)
		}
	}
	return r
}

// href returns where the link with a label leads, or "".
func (r reply) href(label string) string {
	if m := regexp.MustCompile(`href="([^"]*)">` + regexp.QuoteMeta(label) + `<`).FindStringSubmatch(r.body); m != nil {
		return html.UnescapeString(m[1])
	}
	return ""
}
