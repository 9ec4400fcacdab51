package gateway_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/backends/github"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/issuer"
)

// record stands for the issuer's record of leases, which the suite does without.
type record struct {
	leases, handles sync.Map
	now             func() time.Time
	// locks maps each serving lock's name to its lease. It is nil on a fake clock, where a revocation would use
	// up its attempts before a lock is released.
	locks *sync.Map
}

func (r *record) OpenLease(_ context.Context, token string) (*store.Lease, []byte, error) {
	id, _ := r.leases.Load(token)
	handle, alive := r.handles.Load(id)
	if !alive {
		return nil, nil, nil
	}
	return &store.Lease{ID: id.(string), Backend: "test", Agents: []string{"fleet:bot"}}, handle.([]byte), nil
}

func (r *record) Use(ctx context.Context, l *store.Lease, use issuer.Use) (time.Time, error) {
	if use.Refused != nil {
		return time.Time{}, use.Refused
	}
	return r.Renew(ctx, l, use.Hold)
}

func (r *record) Renew(_ context.Context, l *store.Lease, lock string) (time.Time, error) {
	if _, alive := r.handles.Load(l.ID); !alive {
		return time.Time{}, nil
	}
	if r.locks != nil {
		r.locks.Store(lock, l.ID)
	}
	return r.now().Add(time.Minute), nil
}

func (r *record) LetGo(_ context.Context, _ *store.Lease, lock string) error {
	if r.locks != nil {
		r.locks.Delete(lock)
	}
	return nil
}

func (r *record) Holds(_ context.Context, lease string) (map[string]time.Time, error) {
	held := map[string]time.Time{}
	if r.locks != nil {
		for name, of := range r.locks.Range {
			if of == lease {
				held[name.(string)] = r.now().Add(time.Minute)
			}
		}
	}
	return held, nil
}

func (*record) Throttled(_ string, refused *refusal.Error) *refusal.Error { return refused }

func (*record) RecordResult(context.Context, *store.Lease, []string) error { return nil }

func (*record) Draining() <-chan struct{} { return nil }

type recorded struct {
	backends.Backend
	*record
	// stops is false to show that Revoke alone ends the credential.
	stops bool
}

func (b recorded) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	cred, err := b.Backend.Issue(ctx, req)
	b.leases.Store(cred.Fields["token"].Reveal(), req.Lease)
	b.handles.Store(req.Lease, cred.Handle)
	return cred, err
}

func (b recorded) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	if b.stops {
		b.handles.Delete(rev.Lease)
	}
	return b.Backend.Revoke(ctx, rev)
}

// subject returns the gateway as the suite's subject, and the handler of one more replica, which serves its tokens.
func subject(t *testing.T, config *gateway.Config, at *gateway.GitHubGrant, leases *record) (backendtest.Subject, http.Handler) {
	expect.OK(t, config.Validate())
	openOne := func(t *testing.T) (*gateway.Backend, http.Handler) {
		b, err := config.Open(t.Context(), backendtest.Env(t, leases.now))
		expect.OK(t, err)
		t.Cleanup(func() { _ = b.Close() })
		return b.(*gateway.Backend), b.(*gateway.Backend).Serve(leases, 1000, gateway.NewBudget(map[string]backends.Backend{"inbox": b}))
	}
	b, handler := openOne(t)
	grant := config.NewGrant().(*gateway.Grant)
	grant.HTTP.Method, grant.HTTP.Path, grant.GitHub = "GET", "/repos/acme/api/issues/1", at
	_, err := grant.Compile(&binding.Action{Name: "issue.read"})
	expect.OK(t, err)
	for _, finding := range b.Check(t.Context(), []backends.Action{{Action: binding.Action{Name: "issue.read"}, Grant: grant}}) {
		if finding.Fatal {
			t.Error(finding)
		}
	}
	get := func(path string) func(backends.Credential) error {
		return func(cred backends.Credential) error {
			req, reply := httptest.NewRequest("GET", cred.Connection["url"]+path, nil), httptest.NewRecorder()
			req.Header.Set("Authorization", "Bearer "+cred.Fields["token"].Reveal())
			if handler.ServeHTTP(reply, req); reply.Code != http.StatusOK {
				return errors.New(reply.Body.String())
			}
			return nil
		}
	}
	return backendtest.Subject{
		Open:  func(t *testing.T) backends.Backend { b, _ := openOne(t); return recorded{b, leases, at == nil} },
		Grant: grant, Use: get("/repos/acme/api/issues/1"), Overreach: get("/repos/acme/api/issues"), Now: leases.now,
	}, handler
}

func secretFile(t *testing.T, text string) setting.File {
	file := filepath.Join(t.TempDir(), "secret")
	expect.OK(t, os.WriteFile(file, []byte(text), 0o600))
	return setting.File(file)
}

func TestConformance(t *testing.T) {
	// The upstream sends a line for each value on a stream's channel, so a line that is read was never waiting in a buffer.
	streams := make(chan chan struct{}, 1)
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept") != "text/event-stream" {
			return
		}
		for lines := <-streams; http.NewResponseController(w).Flush() == nil; {
			select {
			case <-lines:
				fmt.Fprintln(w, "data: more")
			case <-r.Context().Done():
				return
			}
		}
	})
	config := &gateway.Config{Upstream: upstream.URL, SecretFile: secretFile(t, mailSecret)}
	suite, handler := subject(t, config, nil, &record{now: time.Now, locks: new(sync.Map)})
	replica := httptest.NewServer(handler)
	t.Cleanup(replica.Close)
	suite.Connect = func(t *testing.T, cred backends.Credential) func() error {
		lines := make(chan struct{}, 1)
		streams <- lines
		resp := open(t, replica.URL+gateway.Route("test"), cred.Fields["token"].Reveal(), "GET /repos/acme/api/issues/1", "", "Accept", "text/event-stream")
		t.Cleanup(func() { _ = resp.Body.Close() })
		body := bufio.NewReader(resp.Body)
		return func() error {
			lines <- struct{}{}
			_, err := body.ReadString('\n')
			return err
		}
	}
	backendtest.Run(t, suite)
}

func TestConformanceWithGitHub(t *testing.T) {
	var mu sync.Mutex
	clock := time.Now()
	now := func() time.Time { mu.Lock(); defer mu.Unlock(); return clock }
	hub, _ := githubtest.New(t, githubtest.Options{Now: now})
	hub.AddIssue("acme/api", "one", "")
	suite, _ := subject(t, &gateway.Config{GitHub: &github.Config{AppID: fmt.Sprint(githubtest.AppID), PrivateKeyFile: setting.File(hub.KeyFile), APIURL: hub.URL}},
		&gateway.GitHubGrant{Repositories: []string{"acme/api"}, Permissions: map[string]string{"issues": "read"}},
		&record{now: now})
	suite.WaitUntil = func(at time.Time) { mu.Lock(); defer mu.Unlock(); clock = at }
	backendtest.Run(t, suite)
	if live := hub.Live(); live != 0 {
		t.Errorf("%d GitHub tokens were left working", live)
	}
}

func TestASecretThatCannotBeRedactedIsRefused(t *testing.T) {
	for _, text := range []string{"tiny", "Bearer my-token", "line-one\nline-two"} {
		config := &gateway.Config{Upstream: "https://mail.example.com", SecretFile: secretFile(t, text)}
		if _, err := config.Open(t.Context(), backendtest.Env(t, time.Now)); err == nil || strings.Contains(err.Error(), text) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
