package account

import (
	"context"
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
			"The account is not connected, as %v. "+
				"Start again; if it lasts, have the operator check the client's id, secret and redirect address.", err)
	}
	return k.saveGrant(ctx, principal, backend, g, asked)
}

// ConnectKey stores the API key that the principal has pasted.
func (k *Keeper) ConnectKey(ctx context.Context, principal, backend string, key secret.Value) error {
	if p := k.Provider(backend); p == nil || !p.TakesKey() {
		return refusal.New(refusal.NotFound, "Backend %.80q takes no API key.", backend)
	}
	text := strings.TrimSpace(strings.TrimPrefix(key.Reveal(), "\ufeff"))
	if !setting.IsSendable(text) {
		return refusal.New(refusal.InvalidRequest,
			"A key is %d to %d characters of ASCII with no space. Paste it whole, without a word such as Bearer.",
			setting.ShortestSecret, setting.LongestSecret)
	}
	return k.saveGrant(ctx, principal, backend, grant{secrets: secrets{access: secret.New(text)}}, k.now())
}

// saveGrant stores a newly connected account, in place of any earlier one.
func (k *Keeper) saveGrant(ctx context.Context, principal, backend string, g grant, asked time.Time) error {
	p, now := k.Provider(backend), k.now()
	a := &store.PersonalAccount{
		Principal: principal, Backend: backend, ID: binding.NewID('c', now), State: store.Connected, ChangedAt: now,
		Upstream: p.upstream, Client: p.client(),
	}
	k.applyGrant(a, g, asked)
	return k.opts.Store.Update(store.WithAccount(ctx, store.Account{Purpose: store.ForGrant}), func(tx store.Tx) error {
		tx.PutPersonalAccount(a)
		tx.Append(auditRecord(a, audit.AccountConnected, now, principal, a.Scope))
		return nil
	})
}

// applyGrant puts a grant's tokens into an account. Their life counts from when they were asked for.
func (k *Keeper) applyGrant(a *store.PersonalAccount, g grant, asked time.Time) {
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
