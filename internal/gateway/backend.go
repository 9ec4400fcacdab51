package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
)

// holdPoll is how often a revocation looks whether another replica has let go.
const holdPoll = 100 * time.Millisecond

// Leases is the part of *issuer.Issuer that says whether a token may be used.
type Leases interface {
	OpenLease(ctx context.Context, accessToken string) (*store.Lease, []byte, error)
	Use(ctx context.Context, l *store.Lease, use issuer.Use) (time.Time, error)
	Renew(ctx context.Context, l *store.Lease, hold string) (time.Time, error)
	LetGo(ctx context.Context, l *store.Lease, hold string) error
	Holds(ctx context.Context, lease string) (map[string]time.Time, error)
	Draining() <-chan struct{}
}

// Backend mints tokens, and serves them. It is not a backends.Local: a lease has
// not ended while one of its requests is in flight, or its GitHub token works.
type Backend struct {
	config    Config
	env       backends.Env
	transport *http.Transport
	// Exactly one of source and github is set.
	source *source
	github backends.Backend
	// replica is random, and starts the names of this instance's holds.
	replica string

	life context.Context
	stop context.CancelFunc
	work sync.WaitGroup

	mu     sync.Mutex
	leases Leases
	// rates is by agent, and misuses by session.
	rates, misuses *throttle.Throttle
	holds          map[string]*hold
	inFlight       int
	byAgent        map[string]int
}

// handle governs a lease, whatever becomes of the catalogue. Fields are only ever added.
type handle struct {
	Scope     scope     `json:"scope"`
	Upstream  string    `json:"upstream"`
	ExpiresAt time.Time `json:"expires_at"`
	MintedBy  string    `json:"minted_by"`
	// Secret and GitHub are the lease's own GitHub token, and that token's handle.
	Secret string `json:"secret,omitempty"`
	GitHub []byte `json:"github,omitempty"`
}

// Route returns the path at which the issuer serves the gateway with that name.
func Route(name string) string { return "/gateway/" + name }

func (b *Backend) url() string { return b.env.URL + Route(b.env.Name) }

// Issue implements backends.Backend.
func (b *Backend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	h := handle{Upstream: b.config.Upstream, ExpiresAt: req.ExpiresAt, MintedBy: b.replica}
	if err := json.Unmarshal(req.Grant, &h.Scope); err != nil || len(h.Scope.Paths) == 0 {
		return backends.Credential{}, &backends.RefusedError{Reason: "the grant is not one for a gateway"}
	}
	cred := backends.Credential{
		Fields:     map[string]secret.Value{"token": secret.New("gw_" + rand.Text())},
		Connection: map[string]string{"url": b.url()},
		Name:       req.Lease,
	}
	if h.Scope.DPoP {
		cred.Connection["scheme"] = "DPoP"
	}
	if b.github != nil {
		minted, err := b.mintAtGitHub(ctx, req, h)
		if err != nil {
			return backends.Credential{}, err
		}
		h.Secret, h.GitHub, cred.Name = minted.Fields["token"].Reveal(), minted.Handle, minted.Name
		if minted.ValidUntil.Before(h.ExpiresAt) {
			h.ExpiresAt = minted.ValidUntil
		}
	}
	var err error
	cred.ValidUntil = h.ExpiresAt
	cred.Handle, err = encode(h)
	return cred, err
}

func (b *Backend) mintAtGitHub(ctx context.Context, req backends.Request, h handle) (backends.Credential, error) {
	record := req.Record
	req.Grant = []byte(h.Scope.GitHub)
	req.Record = func(ctx context.Context, inner []byte) error {
		h.GitHub = inner
		stored, err := encode(h)
		if err != nil {
			return err
		}
		return record(ctx, stored)
	}
	return b.github.Issue(ctx, req)
}

// Revoke implements backends.Backend. The issuer has stopped the lease, so no request can start.
func (b *Backend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	var h handle
	if json.Unmarshal(rev.Handle, &h) != nil || h.Upstream == "" {
		return "", errors.New("the lease was not made by a gateway backend; give its backend the type that it had")
	}
	// GitHub's token waits for a hold, since a second revocation of a new token takes
	// far longer to confirm. It does not wait for a store that is down.
	inFlight := b.endRequests(ctx, rev.Lease, h)
	if _, held := errors.AsType[*backends.RetryError](inFlight); held {
		return "", inFlight
	}
	if len(h.GitHub) > 0 {
		if b.github == nil {
			return "", errors.New("the lease has a GitHub token; put the backend's github section back until it is revoked")
		}
		rev.Handle = h.GitHub
		if _, err := b.github.Revoke(ctx, rev); err != nil {
			return "", err
		}
	}
	switch {
	case inFlight != nil:
		return "", inFlight
	case b.env.Now().Before(h.ExpiresAt):
		return backends.Accepted, nil
	}
	return backends.Expired, nil
}

// endRequests returns nil once no replica is serving the lease.
func (b *Backend) endRequests(ctx context.Context, lease string, h handle) error {
	if err := b.cut(ctx, lease); err != nil {
		return err
	}
	b.mu.Lock()
	leases := b.leases
	b.mu.Unlock()
	wait := &backends.RetryError{At: b.env.Now().Add(holdPoll), Expected: true, Reason: "another replica may still have a request in flight"}
	if leases == nil {
		// This is a check, whose tokens nobody serves, or a server that is still starting.
		if h.MintedBy == b.replica {
			return nil
		}
		return wait
	}
	holds, err := leases.Holds(ctx, lease)
	if err != nil {
		b.env.Log.Error("cannot read a lease's holds", "lease", lease, "error", err)
		return errors.New("the store could not say whether a request is in flight")
	}
	for name, until := range holds {
		if !strings.HasPrefix(name, b.replica) && b.env.Now().Before(until) {
			return wait
		}
	}
	return nil
}

// Check implements backends.Checker. It sends the upstream nothing, as any request could have an effect.
func (b *Backend) Check(ctx context.Context, actions []backends.Action) []backends.Finding {
	if checker, ok := b.github.(backends.Checker); ok {
		var inner []backends.Action
		for _, action := range actions {
			if g, ok := action.Grant.(*Grant); ok {
				inner = append(inner, backends.Action{Action: action.Action, Grant: g.github})
			}
		}
		return checker.Check(ctx, inner)
	}
	if _, err := b.source.get(ctx); err != nil {
		return []backends.Finding{{Fatal: true, Message: fmt.Sprintf("cannot get the upstream's secret: %v", err)}}
	}
	return nil
}

// Close cuts the requests in flight.
func (b *Backend) Close() error {
	b.mu.Lock()
	b.stop()
	b.mu.Unlock()
	b.work.Wait()
	b.transport.CloseIdleConnections()
	if b.github != nil {
		return b.github.Close()
	}
	return b.source.close()
}
