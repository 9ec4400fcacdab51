package vaultclient

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	pollInterval = time.Second
	// recheckInterval is how often to ask Vault about a token with no known expiry.
	recheckInterval = 10 * time.Minute
	longestWait     = 30 * time.Second
)

// token is a Vault token with its times. It is never changed once it is in Client.cached.
type token struct {
	value secret.Value
	// expires is zero if the token has no known expiry. refreshAt is when it is due to be renewed or replaced.
	expires, refreshAt time.Time
	// loginTTL is the TTL that the token had at login.
	loginTTL time.Duration
}

func newToken(value secret.Value, from time.Time, ttl time.Duration) *token {
	if ttl == 0 {
		return &token{value: value, refreshAt: from.Add(recheckInterval)}
	}
	return &token{value: value, expires: from.Add(ttl), refreshAt: from.Add(ttl / 2)}
}

// keepAlive refreshes the token in the background, so that it does not expire while no request is made.
func (c *Client) keepAlive(ctx context.Context, log *slog.Logger) {
	for wait := pollInterval; ; {
		if _, err := c.token(ctx); err != nil && ctx.Err() == nil {
			log.Warn("not logged in to Vault", "error", err)
			wait = min(2*wait, longestWait)
		} else {
			wait = pollInterval
		}
		if sleep.For(ctx, wait) != nil {
			return
		}
	}
}

// token returns the token to use now, first renewing or replacing it if that is due.
func (c *Client) token(ctx context.Context) (*token, error) {
	if t, err := c.current(); err != nil || c.fresh(t) {
		return t, err
	}
	select {
	case c.refreshing <- struct{}{}:
		defer func() { <-c.refreshing }()
	case <-ctx.Done():
		return nil, explainTransport(ctx.Err())
	}
	old, err := c.current()
	if err != nil || c.fresh(old) {
		return old, err
	}
	refresh := c.renewOrLogin
	if c.config.TokenFile != "" {
		refresh = c.renewOrLookUp
	}
	ctx, cancel := context.WithTimeout(ctx, SilenceLimit) // Revocations queue behind a refresh.
	defer cancel()
	t, err := refresh(ctx, old)
	if err != nil {
		if old == nil || !c.now().Before(old.expires) || invalidToken(err) {
			return nil, err
		}
		// The old token has life left, so a failed refresh need not stop a revocation.
		t = new(*old)
		t.refreshAt = c.now().Add(min(longestWait, old.expires.Sub(c.now())/4))
	}
	c.cached.Store(t)
	return t, nil
}

func (c *Client) fresh(t *token) bool { return t != nil && c.now().Before(t.refreshAt) }

// current returns the cached token, if any. If the token file now holds a different token, it returns that one.
func (c *Client) current() (*token, error) {
	cached := c.cached.Load()
	if c.config.TokenFile == "" {
		return cached, nil
	}
	value, err := c.config.TokenFile.Secret()
	if strings.ContainsFunc(value.Reveal(), func(r rune) bool { return r <= ' ' || r > '~' }) {
		err = fmt.Errorf("%s holds more than a token; write only the token into it", c.config.TokenFile)
	}
	switch {
	case err != nil && cached == nil:
		return nil, fmt.Errorf("token_file: %w", err)
	case err != nil: // It may be in the middle of being replaced.
		return cached, nil
	case cached != nil && cached.value.Reveal() == value.Reveal():
		return cached, nil
	}
	return &token{value: value}, nil
}

func (c *Client) renew(ctx context.Context, old *token) (*token, error) {
	start := c.now()
	reply, err := c.DoAs(ctx, old.value, http.MethodPut, "auth/token/renew-self", nil)
	if err != nil {
		return nil, err
	}
	ttl, _ := reply.TokenTTL() // Zero if the reply has none.
	t := newToken(old.value, start, max(ttl, time.Millisecond))
	t.loginTTL = old.loginTTL
	return t, nil
}

// renewOrLookUp refreshes a token from a file, which we cannot replace by logging in. If Vault will not renew it, it
// looks up when the token expires.
func (c *Client) renewOrLookUp(ctx context.Context, old *token) (*token, error) {
	if t, err := c.renew(ctx, old); !refused(err) {
		return t, err
	}
	start := c.now()
	reply, err := c.DoAs(ctx, old.value, http.MethodGet, "auth/token/lookup-self", nil)
	switch {
	case Denied(err), err == nil && reply.Data["expire_time"] == nil:
		return newToken(old.value, start, 0), nil
	case err != nil:
		return nil, err
	}
	ttl, _ := reply.TokenTTL() // Zero if the reply has none.
	return newToken(old.value, start, max(ttl, time.Millisecond)), nil
}

// renewOrLogin renews the token, or logs in again once a renewal gives much less than the original TTL, as happens
// near the token's maximum TTL.
func (c *Client) renewOrLogin(ctx context.Context, old *token) (*token, error) {
	if old != nil {
		t, err := c.renew(ctx, old)
		if err == nil && t.expires.Sub(c.now()) > old.loginTTL*3/4 {
			return t, nil
		}
	}
	mount, body, err := c.loginRequest()
	if err != nil {
		return nil, err
	}
	start := c.now()
	reply, err := c.DoAs(ctx, secret.Value{}, http.MethodPut, "auth/"+mount+"/login", body)
	switch {
	case refused(err), err == nil && (reply.Auth == nil || reply.Auth.ClientToken == ""):
		return nil, fmt.Errorf("the login at auth/%s was refused by Vault; "+
			"check the mount, the role, and the secret id or service account", mount)
	case err != nil:
		return nil, err
	}
	ttl := time.Duration(reply.Auth.LeaseDuration) * time.Second
	t := newToken(secret.New(reply.Auth.ClientToken), start, ttl)
	t.loginTTL = ttl
	return t, nil
}

func (c *Client) loginRequest() (mount string, body map[string]any, err error) {
	if app := c.config.AppRole; app != nil {
		id, err := app.SecretIDFile.Secret()
		if err != nil {
			return "", nil, fmt.Errorf("approle.secret_id_file: %w", err)
		}
		return app.Mount, map[string]any{"role_id": app.RoleID, "secret_id": id.Reveal()}, nil
	}
	pod := c.config.Kubernetes
	jwt, err := pod.TokenFile.Secret()
	if err != nil {
		return "", nil, fmt.Errorf("kubernetes.token_file: %w", err)
	}
	return pod.Mount, map[string]any{"role": pod.Role, "jwt": jwt.Reveal()}, nil
}
