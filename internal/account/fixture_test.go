package account_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// The backend profile is the provider's own /me, which names the owner of a token and refuses a revoked one. The backend
// tracker names the owner of a key.
const siteYAML = `backends:
  - {name: profile, type: gateway, upstream: '%s', account: %s}
  - {name: tracker, type: gateway, upstream: '%s', secret_header: X-Key, account: {api_key: true}}
actions:
  - {name: profile, backend: profile, grant: {method: GET, path: /me}}
  - {name: tracker, backend: tracker, grant: {method: GET, path: /me}}
`

type world struct {
	*servertest.Site
	provider *oidctest.Provider
	store    *flakyStore
	// refreshes counts the refresh requests that have come to the provider's address.
	refreshes atomic.Int32

	mu sync.Mutex
	// revokedKey is refused by the tracker.
	revokedKey string
}

// flakyStore refuses every transaction while down is set.
type flakyStore struct {
	store.Store
	down     atomic.Bool
	refusals atomic.Int32
}

func (s *flakyStore) Update(ctx context.Context, fn func(store.Tx) error) error {
	if s.down.Load() {
		s.refusals.Add(1)
		return io.ErrClosedPipe
	}
	return s.Store.Update(ctx, fn)
}

func start(t *testing.T) *world {
	t.Helper()
	if testing.Short() {
		t.Skip("starts an identity provider")
	}
	w := &world{provider: oidctest.New(t)}
	tracker := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		defer w.mu.Unlock()
		key := r.Header.Get("X-Key")
		owner, known := strings.CutPrefix(key, "key-of-")
		if !known || key == w.revokedKey {
			out.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintf(out, `{"sub":%q,"echo":%q}`, owner, key) //nolint:gosec // JSON, for the test.
	}))
	t.Cleanup(tracker.Close)
	w.startSite(t, servertest.Options{
		YAML:  fmt.Sprintf(siteYAML, w.provider.URL, accounttest.Section(w.provider), tracker.URL),
		Files: map[string]string{"client-secret": accounttest.ClientSecret + "\r\n"},
	})
	w.provider.Start(t, oidctest.Options{Clients: []oidctest.Client{accounttest.Client(w.URL, "profile")}})
	w.onRefresh(nil)
	return w
}

func (w *world) startSite(t *testing.T, opts servertest.Options) {
	t.Helper()
	opts.Server = server.Options{WrapStore: func(st store.Store) store.Store {
		w.store = &flakyStore{Store: st}
		return w.store
	}}
	w.Site = servertest.Start(t, opts)
}

// onRefresh counts refresh requests, and hands them to intercept unless that is nil.
func (w *world) onRefresh(intercept oidctest.Interceptor) {
	w.provider.Intercept(func(out http.ResponseWriter, r *http.Request, provider http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		if strings.Contains(string(body), "grant_type=refresh_token") {
			w.refreshes.Add(1)
			if intercept != nil {
				intercept(out, r, provider)
				return
			}
		}
		provider.ServeHTTP(out, r)
	})
}

// person is a principal with an open turn.
type person struct {
	*world
	t               *testing.T
	name, principal string
	turn            *client.Turn
}

func (w *world) person(t *testing.T, name string) *person {
	t.Helper()
	p := &person{world: w, t: t, name: name, principal: "corp:" + name}
	var err error
	p.turn, err = w.Session(t, client.SessionOptions{PrincipalToken: w.Token(t, p.principal)}).OpenTurn(t.Context(), client.TurnOptions{})
	expect.OK(t, err)
	return p
}

// connected returns a person who has connected the backend profile.
func (w *world) connected(t *testing.T, name string) *person {
	t.Helper()
	p := w.person(t, name)
	p.connect()
	return p
}

func (p *person) connect() {
	p.t.Helper()
	accounttest.Connect(p.t, p.Server.Accounts(), p.provider, p.principal, "profile", p.name)
}

func (p *person) expire() { accounttest.Expire(p.t, p.store.Store, p.principal, "profile") }

func (p *person) stored(backend string) *store.PersonalAccount {
	p.t.Helper()
	a, err := p.store.Read(p.t.Context()).PersonalAccount(p.principal, backend)
	expect.OK(p.t, err)
	return a
}

func (p *person) lease(backend string) *client.Lease {
	p.t.Helper()
	lease, err := p.turn.Acquire(p.t.Context(), client.Call{Action: backend})
	expect.OK(p.t, err)
	return lease
}

// mustConnect requires that a new call is refused with the person's link.
func (p *person) mustConnect(backend string) {
	p.t.Helper()
	_, err := p.turn.Acquire(p.t.Context(), client.Call{Action: backend})
	expect.Error(p.t, err, p.URL+account.Page(backend)+"?for=corp%3A"+p.name)
	if client.Reason(err) != "account_not_connected" {
		p.t.Fatalf("the reason is %q", client.Reason(err))
	}
}

// get returns the status, the gateway's refusal if it is one, and the body of a lease's request for /me.
func get(lease *client.Lease) string {
	req, _ := http.NewRequest(http.MethodGet, lease.Connection["url"]+"/me", nil)
	req.Header.Set("Authorization", "Bearer "+lease.Token.Reveal())
	resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d %s %s", resp.StatusCode, resp.Header.Get("Gateway-Refusal"), body)
}

func has(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in: %s", phrase, text)
		}
	}
}

// isServed requires that a lease's request reaches the upstream as the person.
func (p *person) isServed(lease *client.Lease) {
	p.t.Helper()
	has(p.t, get(lease), fmt.Sprintf(`200  {"sub":%q`, p.name))
}
