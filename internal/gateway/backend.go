// Package gateway is a backend for services whose own tokens are too broad. It is a proxy: the agent gets a token that
// works only at /gateway/NAME, and the issuer adds the upstream's real secret to exactly the requests that the
// lease's grant describes. This package is the core that all protocols share; see package protocol.
//
// It guarantees that:
//   - a request is recorded in the store before it is sent;
//   - the upstream's secret is masked where a reply echoes it;
//   - the memory that requests hold is bounded, for each agent and in all (see Budget);
//   - a lease is reported as ended only when no replica is still serving one of its requests (see servingLock).
package gateway

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/gateway/git"
	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
)

const connectTimeout = 10 * time.Second

// Leases is the part of *issuer.Issuer that says whether a token may be used, and that stores serving locks. The
// issuer calls a serving lock a hold: Use takes one, Renew extends it, LetGo releases it, and Holds lists a lease's.
type Leases interface {
	OpenLease(ctx context.Context, accessToken string) (*store.Lease, []byte, error)
	Use(ctx context.Context, l *store.Lease, use issuer.Use) (time.Time, error)
	RecordResult(ctx context.Context, l *store.Lease, details []string) error
	Renew(ctx context.Context, l *store.Lease, lock string) (time.Time, error)
	LetGo(ctx context.Context, l *store.Lease, lock string) error
	Holds(ctx context.Context, lease string) (map[string]time.Time, error)
	Throttled(agent string, refused *refusal.Error) *refusal.Error
	Draining() <-chan struct{}
}

// Backend mints gateway tokens, and proxies the requests that carry them. It is not a backends.Local, because a
// lease has not ended while one of its requests is in flight or its GitHub token still works.
type Backend struct {
	config    Config
	env       backends.Env
	transport *http.Transport
	// Exactly one of source and github is set.
	source *secretSource
	github backends.Backend
	// If provider is set, leases use their principals' accounts. source then serves only to list an MCP server's tools.
	provider *account.Provider
	accounts *account.Keeper
	mcp      *mcpclient.Server
	git      *git.Server
	kube     *kubernetes.Cluster
	// replica is a random id of this instance. The names of its serving locks start with it.
	replica string

	// lifetime ends when Close calls stop. work counts the goroutines that maintain serving locks.
	lifetime context.Context
	stop     context.CancelFunc
	work     sync.WaitGroup

	mu     sync.Mutex
	leases Leases
	budget *Budget
	// rates limits the requests of each agent, and refusalRates the refused requests of each session.
	rates, refusalRates *throttle.Throttle
	// locks holds this replica's serving locks, by lease id.
	locks map[string]*servingLock
	// inFlight counts the request slots in use, and byAgent counts them for each agent.
	inFlight int
	byAgent  map[string]int
}

// handle is all that is needed to serve and revoke a lease, even if its action has since changed or left the
// catalogue. It is a stored format, so fields are only ever added.
type handle struct {
	Scope     renderedGrant `json:"scope"`
	Upstream  string        `json:"upstream"`
	ExpiresAt time.Time     `json:"expires_at"`
	MintedBy  string        `json:"minted_by"`
	// Secret is the lease's own GitHub token, and GitHub is the github backend's handle for it. Both are empty if
	// all leases share one secret.
	Secret string `json:"secret,omitempty"`
	GitHub []byte `json:"github,omitempty"`
	// Personal is true if the lease uses its principal's account.
	Personal bool `json:"personal,omitzero"`
	// LinkKey signs the page links that the lease may follow.
	LinkKey []byte `json:"link_key,omitempty"`
}

// Open returns a *Backend. It reads the configured files, and does not contact the upstream.
func (c *Config) Open(ctx context.Context, env backends.Env) (backends.Backend, error) {
	b := &Backend{config: *c, env: env, replica: rand.Text()[:10], locks: map[string]*servingLock{}, byAgent: map[string]int{}}
	if err := b.config.Validate(); err != nil {
		return nil, err
	}
	var err error
	if b.transport, err = b.config.newTransport(); err != nil {
		return nil, setting.Errorf("ca_file", "%v", err)
	}
	if _, err := b.config.extraSecrets(); err != nil {
		return nil, err
	}
	if b.mcp, err = mcpclient.Open(c.MCP, env); err != nil {
		return nil, setting.Errorf("mcp.pins", "%v", err)
	}
	if c.GitHub != nil {
		b.github, err = c.GitHub.Open(ctx, env)
		err = underKey("github", err)
	} else {
		b.source, err = b.openSource()
	}
	if err == nil && c.Account != nil {
		b.provider, err = account.Open(*c.Account, env.URL, env.Name, b.config.accountUpstream(), c.CAFile)
	}
	if err != nil {
		return nil, err
	}
	b.git = git.NewServer(b.config.Git, b.config.gitURL())
	b.kube = kubernetes.NewCluster(env)
	b.lifetime, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	return b, nil
}

// newTransport returns the transport to the upstream. Requests go straight to it, because unlike an http.Client it
// follows no redirect and keeps no cookie.
func (c *Config) newTransport() (*http.Transport, error) {
	transport, err := setting.NewTransport(c.CAFile)
	if err != nil {
		return nil, err
	}
	transport.DialContext, transport.TLSHandshakeTimeout = (&net.Dialer{Timeout: connectTimeout}).DialContext, connectTimeout
	transport.MaxIdleConnsPerHost, transport.IdleConnTimeout = c.ConcurrentRequests, time.Minute
	transport.ForceAttemptHTTP2, transport.DisableCompression = true, true
	transport.MaxResponseHeaderBytes = 64 << 10
	transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow, MaxReadFrameSize: 16 << 10}
	return transport, nil
}

// Close cancels the requests in flight.
func (b *Backend) Close() error {
	b.mu.Lock()
	b.stop()
	b.mu.Unlock()
	b.mcp.Close()
	b.work.Wait()
	b.transport.CloseIdleConnections()
	if b.github != nil {
		return b.github.Close()
	}
	return b.source.close()
}

// Route returns the path at which the issuer serves the gateway with that name.
func Route(name string) string { return "/gateway/" + name }

func (b *Backend) url() string { return b.env.URL + Route(b.env.Name) }

// Issue implements backends.Backend.
func (b *Backend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	h := handle{Upstream: b.config.Upstream, ExpiresAt: req.ExpiresAt, MintedBy: b.replica, Personal: b.provider != nil}
	err := json.Unmarshal(req.Grant, &h.Scope)
	scope, prefix := b.scopeOf(&h.Scope)
	if err != nil || scope == nil {
		return backends.Credential{}, &backends.RefusedError{Reason: "the grant is not one for a gateway"}
	}
	cred := backends.Credential{
		Fields:     map[string]secret.Value{"token": secret.New(prefix + rand.Text())},
		Connection: map[string]string{"url": b.url()},
		Name:       req.Lease,
	}
	if connector, ok := scope.(protocol.Connector); ok {
		connector.Connect(cred.Connection)
	}
	if h.Scope.HTTP.SignsLinks() {
		h.LinkKey = []byte(rand.Text())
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
	cred.ValidUntil = h.ExpiresAt
	cred.Handle, err = encode(h)
	return cred, err
}

// mintAtGitHub mints the lease's GitHub token. A handle that the github backend records is wrapped in the gateway's
// own, so that Revoke can read it after a failed Issue.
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
