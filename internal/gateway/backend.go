package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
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
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/throttle"
	"github.com/jitissuer/jit-issuer/issuer"
	"github.com/jitissuer/jit-issuer/secret"
)

// lockPollInterval is how often a revocation checks whether other replicas have released their serving locks.
const lockPollInterval = 100 * time.Millisecond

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
	// If provider is set, leases use their principals' accounts, and never source.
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

// Route returns the path at which the issuer serves the gateway with that name.
func Route(name string) string { return "/gateway/" + name }

func (b *Backend) url() string { return b.env.URL + Route(b.env.Name) }

// Issue implements backends.Backend.
func (b *Backend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	h := handle{Upstream: b.config.Upstream, ExpiresAt: req.ExpiresAt, MintedBy: b.replica, Personal: b.provider != nil}
	err := json.Unmarshal(req.Grant, &h.Scope)
	scope, prefix := b.speaker(&h.Scope)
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

// Revoke implements backends.Backend. The issuer has already stopped the lease, so no new request can start; Revoke
// ends those in flight, and revokes the GitHub token if there is one.
func (b *Backend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	var h handle
	if json.Unmarshal(rev.Handle, &h) != nil || h.Upstream == "" {
		return "", errors.New("the lease was not made by a gateway backend; give its backend the type that it had")
	}
	// While another replica has a serving lock, Revoke will be called again, so the GitHub token is left for that
	// call: revoking a new token twice takes far longer to confirm. If the store is down, the token is revoked
	// anyway.
	lapsed, inFlight := b.endRequests(ctx, rev.Lease, h)
	if _, stillServed := errors.AsType[*backends.RetryError](inFlight); stillServed {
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
	b.kube.Ended(ctx, h.Scope.Kubernetes, h.ExpiresAt, rev)
	if inFlight == nil {
		inFlight = b.reportCutCall(ctx, &h.Scope, lapsed, rev)
	}
	switch {
	case inFlight != nil:
		return "", inFlight
	case b.env.Now().Before(h.ExpiresAt):
		return backends.Accepted, nil
	}
	return backends.Expired, nil
}

// endRequests returns no error once no replica is serving the lease. lapsed says that another replica never released
// its serving lock, so nobody has seen its last request end.
func (b *Backend) endRequests(ctx context.Context, lease string, h handle) (lapsed bool, _ error) {
	if err := b.cancelLocalRequests(ctx, lease); err != nil {
		return false, err
	}
	b.mu.Lock()
	leases := b.leases
	b.mu.Unlock()
	wait := &backends.RetryError{At: b.env.Now().Add(lockPollInterval), Expected: true, Reason: "another replica may still have a request in flight"}
	if leases == nil {
		// Serve has not been called. Either this is `issuer check`, whose own tokens nobody serves, or the server is
		// still starting and cannot yet see other replicas' locks.
		if h.MintedBy == b.replica {
			return false, nil
		}
		return false, wait
	}
	locks, err := leases.Holds(ctx, lease)
	if err != nil {
		b.env.Log.Error("cannot read a lease's serving locks", "lease", lease, "error", err)
		return false, errors.New("the store could not say whether a request is in flight")
	}
	for name, until := range locks {
		if strings.HasPrefix(name, b.replica) {
			continue
		}
		if b.env.Now().Before(until) {
			return false, wait
		}
		lapsed = true
	}
	return lapsed, nil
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
