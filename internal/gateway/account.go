package gateway

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/secret"
)

// AccountProvider returns where the backend's personal accounts come from, or nil if it uses none.
func (b *Backend) AccountProvider() *account.Provider { return b.provider }

// UseAccounts gives the backend the accounts of its provider. Call it before Serve.
func (b *Backend) UseAccounts(accounts *account.Keeper) { b.accounts = accounts }

// accountUpstream names every address or command that gets a person's secret. If it changes, they must connect again.
func (c *Config) accountUpstream() string {
	switch {
	case c.MCP.IsCommand():
		// People see this name, so the arguments, which say what npx runs, are only a digest.
		digest := sha256.Sum256(fmt.Appendf(nil, "%q", c.MCP.Command))
		return fmt.Sprintf("%s%s (%x)", stdioUpstream, c.MCP.Command[0], digest[:8])
	case c.MCP == nil && c.gitURL() != c.Upstream:
		return c.Upstream + " and " + c.gitURL()
	}
	return c.Upstream
}

// secretFor returns the upstream's secret for a principal's lease that has none of its own.
func (b *Backend) secretFor(ctx context.Context, principal string) (value secret.Value, why *refusal.Error) {
	var err error
	if b.provider != nil {
		value, err = b.accounts.Token(ctx, principal, b.env.Name)
	} else {
		value, err = b.source.get(ctx)
	}
	if why = refusal.Of(err); err != nil && why == nil {
		why = b.noSecret(err)
	}
	return value, why
}

// noSecret logs why the upstream's secret could not be had, and returns the refusal for the agent.
func (b *Backend) noSecret(cause error) *refusal.Error {
	b.env.Log.Warn("cannot get the upstream's secret", "error", cause)
	return refusal.New(refusal.BackendUnavailable,
		"The gateway cannot get the upstream's secret; try again shortly.").Retry(minFetchInterval)
}

// secretRefused is called when the upstream answers a secret with 401. It returns a refusal if the principal must connect
// their account again, which says more than the upstream's answer.
func (b *Backend) secretRefused(ctx context.Context, principal string, value secret.Value) *refusal.Error {
	if b.provider == nil || principal == "" {
		if b.source != nil {
			b.source.invalidate()
		}
		return nil
	}
	err := b.accounts.Refused(ctx, principal, b.env.Name, value)
	if err != nil && refusal.Of(err) == nil && ctx.Err() == nil {
		b.env.Log.Error("cannot renew a token that the upstream refused", "principal", principal, "error", err)
	}
	return refusal.Of(err)
}

// matchesSecretSource reports whether a lease was minted for the source of secrets that the backend now has.
func (b *Backend) matchesSecretSource(h *handle) bool {
	return (h.Secret != "") == (b.github != nil) && h.Personal == (b.provider != nil)
}

// checkAccounts is Check for a backend that has only personal accounts, and so no secret to try.
func (b *Backend) checkAccounts() []backends.Finding {
	message := "the upstream was not tried, as each person has their own key"
	if !b.provider.TakesKey() {
		message = "the upstream and the OAuth client were not tried, as that takes a person's account; " +
			"the client's redirect address must be " + b.env.URL + account.Callback(b.env.Name)
	}
	return []backends.Finding{{Message: message}}
}
