// Package account keeps people's own OAuth grants and API keys, with which a gateway acts for them.
//
// It guarantees that:
//   - a secret is sealed to its principal and backend, and goes only to the upstream and provider that it was given for;
//   - one request to a provider is under way for each grant, over all replicas (see claim);
//   - a new token is stored before it is used, and a refresh whose outcome is unknown is repeated at once, while
//     providers still take the old refresh token;
//   - a grant is given up only when its provider says that it is dead;
//   - a disconnection is final from its first commit, and its revocation is retried until the provider answers it.
package account

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
)

// closeWait is how long Close waits for a provider's reply, which may hold the only copy of a new refresh token.
const closeWait = 5 * time.Second

// Sealer encrypts secrets for the store.
type Sealer interface {
	Seal(plain []byte, context string) (sealed []byte, keyID string)
	Unseal(sealed []byte, context string) ([]byte, error)
}

// Options holds a Keeper's dependencies.
type Options struct {
	// URL is the issuer's.
	URL    string
	Store  store.Store
	Sealer Sealer
	// Providers has an entry for each backend that uses personal accounts.
	Providers map[string]*Provider
	// EndLeases stops a principal's leases of a backend, and waits up to wait for their end.
	EndLeases func(ctx context.Context, principal, backend string, wait time.Duration) (store.Receipt, error)
	// Observe counts a request to a provider. The operation is refresh or revoke, and the result ok, dead or error.
	Observe func(backend, operation, result string)
	Log     *slog.Logger
}

// Keeper is one replica's access to the accounts. Its methods are safe for concurrent use. Those that take a principal
// trust their caller to have verified it.
type Keeper struct {
	opts Options

	// idleResume slows Resume down while no backend uses accounts.
	idleResume rate.Sometimes
	// inProgress lets all of this replica's callers share one refresh or revocation of an account.
	inProgress singleflight.Group
	// lifetime is the context of that work, and workers counts its goroutines. mu guards closed, after which no more
	// of them start.
	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	mu       sync.Mutex
	closed   bool
}

// New returns a Keeper. Its owner calls Resume every ResumeEvery.
func New(opts Options) *Keeper {
	k := &Keeper{opts: opts, idleResume: rate.Sometimes{Interval: idleResumeEvery}}
	ctx := store.WithAccount(context.Background(), store.Account{Purpose: store.ForRevocation})
	k.lifetime, k.stop = context.WithCancel(ctx)
	return k
}

// Close lets requests to providers finish for a while, and leaves the rest to the next replica.
func (k *Keeper) Close() error {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	defer k.stop()
	defer time.AfterFunc(closeWait, k.stop).Stop()
	k.workers.Wait()
	return nil
}

func (k *Keeper) isClosed() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.closed
}

// Provider returns a backend's provider, or nil if the backend uses no personal accounts.
func (k *Keeper) Provider(backend string) *Provider { return k.opts.Providers[backend] }

// Page returns the path of the console's page at which people connect their account for a backend.
func Page(backend string) string { return "/console/accounts/" + url.PathEscape(backend) }

// Callback returns the path to which a backend's provider sends people back.
func Callback(backend string) string { return Page(backend) + "/callback" }

// ConnectURL returns the link for a principal. It proves nothing: the page has them sign in, and uses the name only to
// tell someone else that the link is not theirs.
func (k *Keeper) ConnectURL(principal, backend string) string {
	return k.opts.URL + Page(backend) + "?" + url.Values{"for": {principal}}.Encode()
}

// notConnected is the refusal that asks for a connection. why completes "The account of P for B".
func (k *Keeper) notConnected(principal, backend, why string) *refusal.Error {
	link := k.ConnectURL(principal, backend)
	refused := refusal.New(refusal.AccountNotConnected,
		"The account of %.200s for %s %s. Ask them to connect it at %s and then call again.", principal, backend, why, link)
	refused.ConnectURL = link
	return refused
}

// Check refuses a principal who has no account that a call to the backend could use. It asks no provider.
func (k *Keeper) Check(read store.Reader, principal, backend string) error {
	if k.Provider(backend) == nil {
		return nil
	}
	_, err := k.connected(read, principal, backend)
	return err
}

// connected returns the principal's account if it is Connected, under the backend's present settings.
func (k *Keeper) connected(read store.Reader, principal, backend string) (*store.PersonalAccount, error) {
	a, err := read.PersonalAccount(principal, backend)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, k.notConnected(principal, backend, "is not connected")
	case err != nil:
		return nil, err
	case a.State == store.Lost:
		return nil, k.notConnected(principal, backend, "no longer works")
	case a.State != store.Connected:
		return nil, k.notConnected(principal, backend, "is not connected")
	case !k.Provider(backend).serves(a):
		return nil, k.notConnected(principal, backend, "was connected to another service than the backend now has")
	}
	return a, nil
}

func (k *Keeper) now() time.Time { return k.opts.Store.Now().UTC().Truncate(time.Millisecond) }

// editFunc changes a locked account, and reports whether it is to be stored.
type editFunc func(store.Tx, *store.PersonalAccount) bool

// update locks an account and edits it. It returns the account as it then is.
func (k *Keeper) update(ctx context.Context, principal, backend string, edit editFunc) (a *store.PersonalAccount, err error) {
	err = k.opts.Store.Update(ctx, func(tx store.Tx) error {
		a, err = tx.LockPersonalAccount(principal, backend)
		if err == nil && edit(tx, a) {
			tx.PutPersonalAccount(a)
		}
		return err
	})
	return a, err
}

// auditRecord returns an audit record about an account.
func auditRecord(a *store.PersonalAccount, event audit.Event, now time.Time, by, detail string) audit.Record {
	return audit.Record{Time: now, Event: event, Principal: a.Principal, Backend: a.Backend, By: by, Detail: detail}
}

// erase clears an account's secrets, and any claim or retry that is pending for it.
func erase(a *store.PersonalAccount, state store.AccountState, now time.Time) {
	*a = store.PersonalAccount{
		Principal: a.Principal, Backend: a.Backend, ID: a.ID, State: state, ChangedAt: now,
		Upstream: a.Upstream, Client: a.Client, Refreshes: a.Refreshes, Caveat: a.Caveat,
	}
}

// Lose erases a locked account's secrets, so that its principal is asked to connect again. The caller stores it.
func Lose(tx store.Tx, a *store.PersonalAccount, why string, now time.Time) {
	erase(a, store.Lost, now)
	a.Error = why
	tx.Append(auditRecord(a, audit.AccountLost, now, "", why))
}
