package account

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// These requests do not use x/oauth2, which cannot send JSON or revoke, and drops a reply that it finds incomplete, with
// the refresh token in it.

const (
	// providerTimeout is long, since giving up on a reply may lose the grant. Callers do not wait for so long.
	providerTimeout = time.Minute
	maxReplyBytes   = 256 << 10
	maxScopeBytes   = 2048
	// longestLife keeps the times that expires_in leads to in range.
	longestLife = 10 * 365 * 24 * time.Hour
)

// errorCode matches what may be quoted from a provider's refusal. Its description may repeat a secret.
var errorCode = regexp.MustCompile(`^[a-z_]{1,40}$`)

// providerError is a provider's refusal.
type providerError struct {
	status int
	code   string
}

func (e *providerError) Error() string {
	if e.code == "" {
		return fmt.Sprintf("the provider answered %d", e.status)
	}
	return fmt.Sprintf("the provider answered %d, %s", e.status, e.code)
}

// refusedWith reports whether err is a provider's refusal with one of the codes. A code that comes with 429 or a 5xx
// status does not count, since it says nothing about the grant.
func refusedWith(err error, codes ...string) bool {
	refused, _ := errors.AsType[*providerError](err)
	return refused != nil && refused.status < http.StatusInternalServerError && refused.status != http.StatusTooManyRequests &&
		slices.Contains(codes, refused.code)
}

// isDead reports whether err says that a token will never work again.
func (p *Provider) isDead(err error) bool {
	return refusedWith(err, "invalid_grant") || refusedWith(err, p.preset.deadErrors...)
}

// mayBeDead reports whether err could mean either a dead token or a fault of the OAuth client. p may be nil.
func (p *Provider) mayBeDead(err error) bool {
	// Gitea and Atlassian say this of a dead refresh token, and RFC 6749 of a client that may not refresh.
	return refusedWith(err, "unauthorized_client") || p != nil && refusedWith(err, p.preset.ambiguousErrors...)
}

// grant is what a token endpoint returned.
type grant struct {
	secrets
	scope string
	// life is zero if the provider did not say.
	life time.Duration
}

func (p *Provider) redeem(ctx context.Context, code, verifier string) (grant, error) {
	params := map[string]string{"grant_type": "authorization_code", "code": code, "redirect_uri": p.callback}
	if !p.preset.noPKCE {
		params["code_verifier"] = verifier
	}
	reply, err := p.post(ctx, p.config.TokenURL, params, true)
	if member := p.preset.userTokensMember; member != "" {
		reply, _ = reply[member].(map[string]any)
	}
	return readGrant(reply, err)
}

// refresh may return a new refresh token together with an error, and the old one is then spent.
func (p *Provider) refresh(ctx context.Context, token secret.Value) (grant, error) {
	params := map[string]string{"grant_type": "refresh_token", "refresh_token": token.Reveal()}
	reply, err := p.post(ctx, p.config.TokenURL, params, true)
	member := p.preset.userTokensMember
	if nested, _ := reply[member].(map[string]any); member != "" && nested["access_token"] != nil {
		reply = nested
	}
	return readGrant(reply, err)
}

func readGrant(reply map[string]any, err error) (g grant, _ error) {
	if err != nil {
		return g, err
	}
	access, _ := reply["access_token"].(string)
	refresh, _ := reply["refresh_token"].(string)
	scope, _ := reply["scope"].(string)
	g.refresh, g.scope = secret.New(refresh), printable.Cut(scope, maxScopeBytes)
	if !setting.IsSendable(access) {
		return g, errors.New("the provider's reply has no access token that the gateway can send")
	}
	g.access = secret.New(access)
	// Some providers write the number as a string.
	if seconds, err := strconv.ParseFloat(fmt.Sprint(reply["expires_in"]), 64); err == nil && seconds > 0 {
		g.life = time.Duration(min(seconds, longestLife.Seconds()) * float64(time.Second))
	}
	return g, nil
}

// revoke ends a grant at the provider.
func (p *Provider) revoke(ctx context.Context, s secrets) error {
	if p.preset.revokeStyle == byDeletingGrant {
		body, _ := json.Marshal(map[string]string{"access_token": s.access.Reveal()}) // Strings always encode.
		_, err := p.send(ctx, http.MethodDelete, p.config.RevokeURL, "application/json", body, true)
		return err
	}
	revoke := func(token secret.Value) error {
		_, err := p.post(ctx, p.config.RevokeURL, map[string]string{"token": token.Reveal()}, p.preset.revokeStyle == byForm)
		return err
	}
	if s.refresh.Reveal() == "" {
		return revoke(s.access)
	}
	if p.preset.revokesOneToken {
		// The refresh token goes last, so that a repeat after a failure still finds it known.
		if err := revoke(s.access); err != nil && !p.isUnknownToken(err) {
			return err
		}
		return revoke(s.refresh)
	}
	err := revoke(s.refresh)
	if err == nil || p.isUnknownToken(err) {
		// Most providers have just ended it too, and some cannot end one at all. It is short-lived, and nobody holds it.
		_ = revoke(s.access)
	}
	return err
}

// isUnknownToken reports whether a revocation was refused for its token, so that repeating it is of no use.
func (p *Provider) isUnknownToken(err error) bool {
	refused, _ := errors.AsType[*providerError](err)
	return p.isDead(err) || refusedWith(err, "invalid_token", "invalid_auth", "unsupported_token_type") ||
		refused != nil && slices.Contains(p.preset.unknownTokenStatuses, refused.status)
}

// post sends the parameters. If asClient is set, it adds the OAuth client's credentials.
func (p *Provider) post(ctx context.Context, endpoint string, params map[string]string, asClient bool) (map[string]any, error) {
	hasSecret := p.config.ClientSecretFile != ""
	basic := asClient && hasSecret && p.config.ClientAuth == "basic"
	if asClient && !basic {
		params["client_id"] = p.config.ClientID
	}
	if asClient && !basic && hasSecret {
		clientSecret, err := p.config.ClientSecretFile.Secret()
		if err != nil {
			return nil, errNoClientSecret
		}
		params["client_secret"] = clientSecret.Reveal()
	}
	if p.preset.sendJSON {
		body, _ := json.Marshal(params) // Strings always encode.
		return p.send(ctx, http.MethodPost, endpoint, "application/json", body, basic)
	}
	form := url.Values{}
	for name, value := range params {
		form.Set(name, value)
	}
	return p.send(ctx, http.MethodPost, endpoint, "application/x-www-form-urlencoded", []byte(form.Encode()), basic)
}

// errNoClientSecret names no path, since people see it on their page.
var errNoClientSecret = errors.New("the issuer cannot read account.client_secret_file")

// send makes one request, and returns the members of its JSON reply. A refusal is a *providerError. No error holds a
// secret.
func (p *Provider) send(ctx context.Context, method, endpoint, contentType string, body []byte, basic bool) (map[string]any, error) {
	ctx, cancel := context.WithTimeout(ctx, providerTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, endpoint, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", contentType)
	req.Header.Set("Accept", "application/json")
	if basic {
		clientSecret, err := p.config.ClientSecretFile.Secret()
		if err != nil {
			return nil, errNoClientSecret
		}
		req.SetBasicAuth(url.QueryEscape(p.config.ClientID), url.QueryEscape(clientSecret.Reveal()))
	}
	resp, err := p.http.Do(req) //nolint:gosec // The host is the config's.
	var text []byte
	if err == nil {
		defer resp.Body.Close()
		text, err = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	}
	if err != nil {
		cause := cmp.Or(printable.NetworkCause(err), errors.New("the connection closed or timed out"))
		return nil, fmt.Errorf("the provider did not answer: %w", cause)
	}
	var reply map[string]any
	// The reply need not be JSON: that to a revocation may be empty, and that to a failure may be HTML.
	_ = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &reply)
	// Slack and GitHub refuse with 200.
	code, _ := reply["error"].(string)
	if resp.StatusCode >= http.StatusMultipleChoices || code != "" || reply["ok"] == false {
		return nil, &providerError{resp.StatusCode, errorCode.FindString(code)}
	}
	return reply, nil
}
