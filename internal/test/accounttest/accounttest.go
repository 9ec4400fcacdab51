// Package accounttest connects people's accounts without a browser, and ages their tokens.
package accounttest

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/oauth2"

	"github.com/jitissuer/jit-issuer/internal/account"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/oidctest"
	"github.com/jitissuer/jit-issuer/secret"
)

// ClientSecret is what the file client-secret must hold for Section.
const ClientSecret = "the gateway's secret" //nolint:gosec // For tests.

// Section returns a gateway's account section for a provider that has Client.
func Section(p *oidctest.Provider) string {
	return fmt.Sprintf("{authorize_url: '%[1]s/auth', token_url: '%[1]s/token', revoke_url: '%[1]s/token/revocation', "+
		"client_id: gateway, client_secret_file: client-secret, scopes: [openid, offline_access], params: {prompt: consent}}", p.URL)
}

// Client is the OAuth client of an issuer's backends. Its access tokens work at the provider's /me, which names their owner.
func Client(issuerURL string, backends ...string) oidctest.Client {
	var callbacks []string
	for _, backend := range backends {
		callbacks = append(callbacks, issuerURL+account.Callback(backend))
	}
	return oidctest.Client{
		"client_id": "gateway", "client_secret": ClientSecret, "redirect_uris": callbacks, "grant_types": []string{"authorization_code", "refresh_token"},
	}
}

// Connect has a principal connect the account that they have at the provider under the name login.
func Connect(t testing.TB, accounts *account.Keeper, p *oidctest.Provider, principal, backend, login string) {
	t.Helper()
	verifier := oauth2.GenerateVerifier()
	back := p.Authorize(t, accounts.Provider(backend).AuthorizeURL("state", verifier), login)
	expect.OK(t, accounts.Connect(t.Context(), principal, backend, back.Query().Get("code"), verifier))
}

// ConnectKey has a principal paste an API key.
func ConnectKey(t testing.TB, accounts *account.Keeper, principal, backend, key string) {
	t.Helper()
	expect.OK(t, accounts.ConnectKey(t.Context(), principal, backend, secret.New(key)))
}

// Edit changes an account in the store.
func Edit(t testing.TB, st store.Store, principal, backend string, edit func(*store.PersonalAccount)) {
	t.Helper()
	expect.OK(t, st.Update(t.Context(), func(tx store.Tx) error {
		a, err := tx.LockPersonalAccount(principal, backend)
		if err == nil {
			edit(a)
			tx.PutPersonalAccount(a)
		}
		return err
	}))
}

// Expire makes the issuer take an account's access token for expired, as it would be an hour later.
func Expire(t testing.TB, st store.Store, principal, backend string) {
	t.Helper()
	Edit(t, st, principal, backend, func(a *store.PersonalAccount) {
		a.ExpiresAt = st.Now().Add(-time.Second)
		a.RefreshAt = a.ExpiresAt
	})
}
