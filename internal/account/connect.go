package account

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

// refreshMargin is how long before its end an access token is replaced, unless that is over a quarter of its life.
const refreshMargin = 5 * time.Minute

// Connect redeems the code with which a provider sent the principal back, and stores the grant. It replaces any earlier
// one without revoking that, since many providers would end the new one too.
func (k *Keeper) Connect(ctx context.Context, principal, backend, code, verifier string) error {
	p := k.Provider(backend)
	if p == nil || p.TakesKey() {
		return refusal.New(refusal.NotFound, "Backend %.80q takes no OAuth account.", backend)
	}
	ctx, asked := context.WithoutCancel(ctx), k.now()
	g, err := p.redeem(ctx, code, verifier)
	if err != nil {
		k.opts.Log.Warn("a provider gave no grant", "backend", backend, "principal", principal, "error", err)
		return refusal.New(refusal.ProviderUnavailable,
			"The account is not connected, as %v. Start again; if it lasts, have the operator check the client's id, secret and redirect address.", err)
	}
	return k.store(ctx, principal, backend, g, asked)
}

// ConnectKey stores the API key that the principal has pasted.
func (k *Keeper) ConnectKey(ctx context.Context, principal, backend string, key secret.Value) error {
	if p := k.Provider(backend); p == nil || !p.TakesKey() {
		return refusal.New(refusal.NotFound, "Backend %.80q takes no API key.", backend)
	}
	text := strings.TrimSpace(strings.TrimPrefix(key.Reveal(), "\ufeff"))
	if !setting.IsSendable(text) {
		return refusal.New(refusal.InvalidRequest,
			"A key is %d to %d characters of ASCII with no space. Paste it whole, without a word such as Bearer.", setting.ShortestSecret, setting.LongestSecret)
	}
	return k.store(ctx, principal, backend, grant{secrets: secrets{access: secret.New(text)}}, k.now())
}

func (k *Keeper) store(ctx context.Context, principal, backend string, g grant, asked time.Time) error {
	p, now := k.Provider(backend), k.now()
	a := &store.PersonalAccount{
		Principal: principal, Backend: backend, ID: binding.NewID('c', now), State: store.Connected, ChangedAt: now,
		Upstream: p.upstream, Client: p.client(),
	}
	k.take(a, g, asked)
	return k.opts.Store.Update(store.WithAccount(ctx, store.Account{Purpose: store.ForGrant}), func(tx store.Tx) error {
		tx.PutPersonalAccount(a)
		tx.Append(record(a, audit.AccountConnected, now, principal, a.Scope))
		return nil
	})
}

// take puts a grant's tokens into an account. Their life counts from when they were asked for.
func (k *Keeper) take(a *store.PersonalAccount, g grant, asked time.Time) {
	k.seal(a, g.secrets)
	if g.scope != "" {
		a.Scope = g.scope
	}
	a.ExpiresAt, a.RefreshAt = time.Time{}, time.Time{}
	if g.life > 0 {
		a.ExpiresAt = asked.Add(g.life)
		a.RefreshAt = a.ExpiresAt
	}
	if g.life > 0 && g.refresh.Reveal() != "" {
		a.RefreshAt = a.ExpiresAt.Add(-min(g.life/4, refreshMargin))
	}
}

// Status is what may be shown of an account.
type Status struct {
	Principal, Backend string
	// State is Disconnected for one that was never connected, and Since is then zero.
	State store.AccountState
	Since time.Time
	Scope string
	// Error says why it is Lost, or why its provider cannot be used just now. Caveat is as in store.PersonalAccount.
	Error, Caveat string
}

func (k *Keeper) statusOf(a *store.PersonalAccount) Status {
	s := Status{Principal: a.Principal, Backend: a.Backend, State: a.State, Since: a.ChangedAt, Scope: a.Scope, Error: a.Error, Caveat: a.Caveat}
	if a.State == store.Connected && !k.Provider(a.Backend).serves(a) {
		s.State, s.Error = store.Lost, "the backend is gone, or has another service than the one that was connected"
	}
	return s
}

// errNoPrincipal keeps an empty name from selecting everyone's accounts.
var errNoPrincipal = errors.New("no principal is named")

// Of returns a principal's accounts by backend, with those that they could connect and never have.
func (k *Keeper) Of(ctx context.Context, principal string) ([]Status, error) {
	if principal == "" {
		return nil, errNoPrincipal
	}
	statuses, err := k.List(ctx, store.AccountFilter{Principal: principal})
	for backend := range maps.Keys(k.opts.Providers) {
		if !slices.ContainsFunc(statuses, func(s Status) bool { return s.Backend == backend }) {
			statuses = append(statuses, Status{Principal: principal, Backend: backend, State: store.Disconnected})
		}
	}
	slices.SortFunc(statuses, func(a, b Status) int { return strings.Compare(a.Backend, b.Backend) })
	return statuses, err
}

// List returns accounts that have been connected at some time, by principal and backend.
func (k *Keeper) List(ctx context.Context, f store.AccountFilter) (statuses []Status, _ error) {
	accounts, err := k.opts.Store.Read(ctx).PersonalAccounts(f)
	for _, a := range accounts {
		statuses = append(statuses, k.statusOf(a))
	}
	return statuses, err
}

// ListIn is List for the accounts in one state, or in any if that is empty. The filter must have a Limit.
func (k *Keeper) ListIn(ctx context.Context, state store.AccountState, f store.AccountFilter) (found []Status, _ error) {
	const batch = 1000
	limit := f.Limit
	if state != "" { // The store cannot select by it, since it depends on the config.
		f.Limit = batch
	}
	for {
		page, err := k.List(ctx, f)
		for _, s := range page {
			if state == "" || s.State == state {
				found = append(found, s)
			}
			f.AfterPrincipal, f.AfterBackend = s.Principal, s.Backend
		}
		if err != nil || len(page) < f.Limit || len(found) >= limit {
			return found[:min(len(found), limit)], err
		}
	}
}
