package login

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/jitissuer/jit-issuer/tokens"
)

// ErrCannotRevoke says that a provider has no endpoint at which to revoke a grant.
var ErrCannotRevoke = errors.New("the provider has no revocation endpoint")

// SignedOut is what became of a login whose file has been removed.
type SignedOut struct {
	// Login is nil if the file could not be understood.
	Login *Login
	// NotRevoked says why a copy of the refresh token may still work. It is nil if the provider took the revocation, or
	// had given no refresh token.
	NotRevoked error
}

// SignOut removes a role's login, and has the provider revoke its grant. It returns nil if there is no login.
func (s Store) SignOut(ctx context.Context, role tokens.Role) (*SignedOut, error) {
	if !s.Has(role) {
		return nil, nil
	}
	unlock, err := s.lock(ctx, role)
	if err != nil {
		return nil, err
	}
	defer unlock()
	l, err := s.Load(role)
	if errors.Is(err, errDamaged) {
		return &SignedOut{NotRevoked: errors.New("its file was damaged")}, s.remove(role)
	} else if l == nil {
		return nil, err
	}
	// The file goes first: whoever logs out while the provider is down must still leave nothing behind.
	removal := s.remove(role)
	return &SignedOut{Login: l, NotRevoked: l.revoke(ctx)}, removal
}

// revoke follows RFC 7009.
func (l *Login) revoke(ctx context.Context) error {
	if l.RefreshToken.IsZero() {
		return nil
	} else if l.Endpoints.Revocation == "" {
		return ErrCannotRevoke
	}
	form := url.Values{"token": {l.RefreshToken.Reveal()}, "token_type_hint": {"refresh_token"}, "client_id": {l.Client.ClientID}}
	if l.Client.PublishedSecret != "" {
		form.Set("client_secret", l.Client.PublishedSecret)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, l.Endpoints.Revocation, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := httpClient.Do(req) //nolint:gosec // The provider that gave the token named it.
	if err != nil {
		return l.providerError(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %d", l.Client.Provider, resp.StatusCode)
	}
	return nil
}
