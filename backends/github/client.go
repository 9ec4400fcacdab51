package github

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	apiVersion = "2022-11-28"
	// A token's reply describes each of up to 500 repositories in several kilobytes.
	maxReplyBytes = 16 << 20
	// GitHub allows 100 requests at once. The rest are left for revocations.
	concurrentMints = 32
	idleTimeout     = time.Minute
	requestTimeout  = 30 * time.Second
	// silenceLimit bounds each request of a revocation, so that one that was lost is soon sent again.
	silenceLimit = 5 * time.Second
	// GitHub refuses a JWT from the future, or one that ends over ten minutes on.
	jwtBackdate = time.Minute
	jwtLife     = 9 * time.Minute
	// driftTolerance is the clock difference that needs no correction. The JWT's times leave a minute to spare in
	// each direction.
	driftTolerance = 30 * time.Second
)

type backend struct {
	env       backends.Env
	api, host string
	appID     string
	signer    jose.Signer
	http      *http.Client
	pause     func(context.Context, time.Duration) error
	mintSlots chan struct{}
	cooldowns cooldowns
	// installations maps an owner to its installation's id. Only owners that installed the app are stored, so
	// callers cannot make it grow without bound.
	installations sync.Map
	// drift is GitHub's clock minus ours, as last seen.
	drift atomic.Int64
}

func (b *backend) Close() error {
	b.http.CloseIdleConnections()
	return nil
}

// reply is GitHub's answer. Its body is never shown: it may hold a token.
type reply struct {
	status int
	header http.Header
	// body is as much as arrived. A truncated one fails to decode.
	body []byte
	// date is the moment of the reply on GitHub's clock, and received is on ours.
	date, received time.Time
}

func (r *reply) decode(into any) error {
	if json.Unmarshal(r.body, into) != nil {
		return fmt.Errorf("GitHub's reply (%d) is cut short or is not the JSON expected; check api_url and any proxy",
			r.status)
	}
	return nil
}

// local converts a time on GitHub's clock to ours. The result may be late, never early: by the fraction of a second
// that the Date header drops, and by the reply's time in transit.
func (r *reply) local(t time.Time) time.Time { return r.received.Add(t.Sub(r.date)) }

func (r *reply) unexpected(doing string) error {
	hint := ""
	if r.status/100 == 3 {
		hint = "; redirects are not followed, so check api_url"
	}
	return fmt.Errorf("GitHub answered %d %s when asked to %s%s", r.status, http.StatusText(r.status), doing, hint)
}

func (b *backend) send(ctx context.Context, method, url string, bearer secret.Value, body []byte) (*reply, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+bearer.Reveal())
	req.Header.Set("Accept", "application/vnd.github+json")
	req.Header.Set("X-GitHub-Api-Version", apiVersion)
	req.Header.Set("User-Agent", "jit-issuer")
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := b.http.Do(req)
	if errors.Is(err, context.DeadlineExceeded) {
		b.http.CloseIdleConnections() // What silenced this connection has probably broken those too.
	}
	if err != nil {
		return nil, unreachable(err)
	}
	defer resp.Body.Close()
	r := &reply{status: resp.StatusCode, header: resp.Header, received: b.env.Now()}
	r.date, err = http.ParseTime(resp.Header.Get("Date"))
	if err == nil {
		b.drift.Store(int64(r.date.Sub(r.received)))
	} else {
		r.date = r.received.Add(b.clockDrift())
	}
	// Part of a reply is kept, because it may hold a token that must be revoked.
	r.body, _ = io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	return r, nil
}

// unreachable describes a request that got no reply, without quoting anything that the server sent.
func unreachable(err error) error {
	cause := cmp.Or(printable.NetworkCause(err), errors.New("the connection closed, timed out, or did not carry HTTP"))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](cause); untrusted {
		return fmt.Errorf("cannot reach GitHub: %w; check api_url, and set ca_file if the server has a private authority",
			cause)
	}
	return fmt.Errorf("cannot reach GitHub: %w; check api_url and any proxy", cause)
}

func (b *backend) clockDrift() time.Duration { return time.Duration(b.drift.Load()) }

// asApp calls GitHub with the app's JWT. A rate limit or a refused JWT is an error.
func (b *backend) asApp(ctx context.Context, method, path string, body []byte) (*reply, error) {
	if err := b.cooldowns.check(appCalls, b.env.Now()); err != nil {
		return nil, err
	}
	drift := b.clockDrift()
	r, err := b.sendSigned(ctx, method, path, body, drift)
	if err == nil && r.status == http.StatusUnauthorized {
		if seen := r.date.Sub(r.received); (seen - drift).Abs() > driftTolerance {
			r, err = b.sendSigned(ctx, method, path, body, seen)
		}
	}
	if err != nil {
		return nil, err
	}
	if r.status == http.StatusUnauthorized {
		return nil, refused("GitHub refused the app's JWT; check that private_key_file is a current key of app %s, "+
			"and check for clock drift (GitHub's clock minus ours is %v)",
			b.appID, b.clockDrift().Round(time.Second))
	}
	if limit := b.cooldowns.observe(appCalls, r); limit != nil {
		return nil, limit
	}
	return r, nil
}

func (b *backend) sendSigned(ctx context.Context, method, path string, body []byte, drift time.Duration) (*reply, error) {
	now := b.env.Now().Add(drift)
	signed, err := jwt.Signed(b.signer).Claims(jwt.Claims{
		Issuer:   b.appID,
		IssuedAt: jwt.NewNumericDate(now.Add(-jwtBackdate)),
		Expiry:   jwt.NewNumericDate(now.Add(jwtLife)),
	}).Serialize()
	if err != nil {
		return nil, fmt.Errorf("signing the app's JWT: %w", err)
	}
	return b.send(ctx, method, b.api+path, secret.New(signed), body)
}

// probe tests whether a token works, with a request that every live token may make.
func (b *backend) probe(ctx context.Context, h handle) (*reply, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	return b.send(ctx, http.MethodGet, h.API+"/installation/repositories?per_page=1", h.token(), nil)
}

func refused(format string, args ...any) error {
	return &backends.RefusedError{Reason: fmt.Sprintf(format, args...)}
}
