package account_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func (p *person) awaitRefreshes(n int) {
	p.t.Helper()
	testenv.Eventually(p.t, "a refresh", func() error {
		if p.stored("profile").Refreshes < n {
			return errNotYet
		}
		return nil
	})
}

// holdReply lets the provider answer the next refresh, and then holds its reply back until release is called.
func (w *world) holdReply(t *testing.T) (rotated <-chan struct{}, release func()) {
	answered, released := make(chan struct{}), make(chan struct{})
	w.onRefresh(func(out http.ResponseWriter, r *http.Request, provider http.Handler) {
		w.onRefresh(nil)
		reply := httptest.NewRecorder()
		provider.ServeHTTP(reply, r)
		close(answered)
		<-released
		_, _ = out.Write(reply.Body.Bytes())
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return answered, release
}

func TestRefresh(t *testing.T) {
	t.Parallel()
	w := start(t)
	accounts := w.Server.Accounts()
	// The provider ends a grant whose refresh token is used twice, so a second refresh proves that the first was stored.
	stillRefreshes := func(p *person) {
		p.t.Helper()
		p.expire()
		p.isServed(p.lease("profile"))
	}

	t.Run("many calls make one", func(t *testing.T) {
		alice := w.connected(t, "alice")
		lease, before := alice.lease("profile"), w.refreshes.Load()
		alice.expire()
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { alice.isServed(lease) })
		}
		calls.Wait()
		if n := w.refreshes.Load() - before; n != 1 {
			t.Errorf("%d refreshes", n)
		}
		stillRefreshes(alice)
	})

	t.Run("a caller who leaves does not interrupt it", func(t *testing.T) {
		bob := w.connected(t, "bob")
		bob.expire()
		rotated, release := w.holdReply(t)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-rotated; cancel() }()
		if _, err := accounts.Token(ctx, bob.principal, "profile"); err == nil {
			t.Error("got a token before the reply")
		}
		release()
		bob.awaitRefreshes(1)
		stillRefreshes(bob)
	})

	t.Run("the new tokens outlast the store's outage", func(t *testing.T) {
		carol := w.connected(t, "carol")
		carol.expire()
		rotated, release := w.holdReply(t)
		go func() { _, _ = accounts.Token(t.Context(), carol.principal, "profile") }()
		<-rotated
		w.store.down.Store(true)
		release()
		testenv.Eventually(t, "several attempts to store them", func() error {
			if w.store.refusals.Load() < 5 {
				return errNotYet
			}
			return nil
		})
		w.store.down.Store(false)
		carol.awaitRefreshes(1)
		stillRefreshes(carol)
	})

	t.Run("disconnecting meanwhile revokes the new tokens", func(t *testing.T) {
		dave := w.connected(t, "dave")
		dave.expire()
		rotated, release := w.holdReply(t)
		refused := make(chan error)
		go func() { _, err := accounts.Token(t.Context(), dave.principal, "profile"); refused <- err }()
		<-rotated
		done, err := accounts.Disconnect(t.Context(), dave.principal, "profile", dave.principal, "", 0)
		expect.OK(t, err)
		has(t, string(done.State), "disconnecting")
		release()
		expect.Error(t, <-refused, "is not connected")
		dave.awaitState(store.Disconnected)
		if a := dave.stored("profile"); a.Refreshes != 1 || a.Caveat != "" {
			t.Errorf("got %+v", a)
		}
	})

	for name, refusal := range map[string]struct {
		status     int
		body, want string
	}{
		"down":       {503, "<html>", "503 backend_unavailable"},
		"confused":   {500, `{"error":"invalid_grant"}`, "503 backend_unavailable"},
		"busy":       {429, `{"error":"invalid_grant"}`, "503 backend_unavailable"},
		"misled":     {401, `{"error":"invalid_client"}`, "503 backend_unavailable"},
		"empty":      {200, `{}`, "503 backend_unavailable"},
		"indefinite": {400, `{"error":"unauthorized_client"}`, "403 account_not_connected"},
	} {
		t.Run("the grant outlasts a provider that is "+name, func(t *testing.T) {
			p := w.connected(t, name)
			lease := p.lease("profile")
			w.onRefresh(func(out http.ResponseWriter, _ *http.Request, _ http.Handler) {
				out.WriteHeader(refusal.status)
				_, _ = io.WriteString(out, refusal.body)
			})
			accounttest.Edit(t, w.store, p.principal, "profile", func(a *store.PersonalAccount) { a.RefreshAt = w.store.Now() })
			p.isServed(lease) // The old token has not expired.
			p.expire()
			has(t, get(lease), refusal.want)
			w.onRefresh(nil)
			p.awaitRefreshes(1) // No call asks for it.
			p.isServed(lease)
		})
	}

	t.Run("a token that lasts does not wait for a provider that has failed", func(t *testing.T) {
		heidi := w.connected(t, "heidi")
		old := heidi.token()
		rotated, release := w.holdReply(t)
		accounttest.Edit(t, w.store, heidi.principal, "profile", func(a *store.PersonalAccount) {
			a.RefreshAt, a.DueAt, a.Failures = w.store.Now(), w.store.Now(), 1
		})
		<-rotated
		ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second) // Less than a call waits for a refresh.
		defer cancel()
		if token, err := accounts.Token(ctx, heidi.principal, "profile"); err != nil || token.Reveal() != old.Reveal() {
			t.Errorf("got another token, or %v", err)
		}
		release()
		heidi.awaitRefreshes(1)
	})

	t.Run("a grant that was revoked at the provider asks for a new connection", func(t *testing.T) {
		erin, frank := w.connected(t, "erin"), w.connected(t, "frank")
		lease := erin.lease("profile")
		var refreshToken string
		w.onRefresh(func(out http.ResponseWriter, r *http.Request, provider http.Handler) {
			body, _ := io.ReadAll(r.Body)
			form, _ := url.ParseQuery(string(body))
			w.mu.Lock()
			refreshToken = form.Get("refresh_token")
			w.mu.Unlock()
			r.Body = io.NopCloser(strings.NewReader(string(body)))
			provider.ServeHTTP(out, r)
		})
		stillRefreshes(erin)
		w.onRefresh(nil)
		accounttest.Edit(t, w.store, erin.principal, "profile", func(a *store.PersonalAccount) { a.RefreshedAt = a.ChangedAt.AddDate(0, 0, -1) })
		w.mu.Lock()
		form := url.Values{"token": {refreshToken}}
		w.mu.Unlock()
		req, _ := http.NewRequest(http.MethodPost, w.provider.URL+"/token/revocation", strings.NewReader(form.Encode()))
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		req.SetBasicAuth("gateway", url.QueryEscape(accounttest.ClientSecret))
		resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
		expect.OK(t, err)
		expect.OK(t, resp.Body.Close())

		has(t, get(lease), "403 account_not_connected", "no longer works")
		erin.mustConnect("profile")
		if a := erin.stored("profile"); a.State != store.Lost || a.Sealed != nil {
			t.Errorf("got %+v", a)
		}
		stillRefreshes(frank)
		erin.connect()
		erin.isServed(lease)
	})

	t.Run("an agent's 401s cause one refresh", func(t *testing.T) {
		grace := w.connected(t, "grace")
		before := w.refreshes.Load()
		for range 5 {
			expect.OK(t, accounts.Refused(t.Context(), grace.principal, "profile", grace.token()))
		}
		if n := w.refreshes.Load() - before; n != 1 {
			t.Errorf("%d refreshes", n)
		}
	})
}
