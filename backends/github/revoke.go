package github

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// replicationWindow is how long a new token may take to reach all of GitHub's servers. Until then, a 401 does
	// not prove that it is dead. This is twice what Octokit allows.
	replicationWindow = 10 * time.Second
	// A revoked token may work a moment longer. Four doubling pauses come to 1.5 s.
	confirmationPauses = 4
)

// handle is what Revoke needs. Stored handles outlive upgrades, so fields are only ever added.
type handle struct {
	Token string `json:"token"`
	// API is where the token came from. After a change of api_url, the new server
	// must not see the token, and its 401 would prove nothing.
	API          string `json:"api"`
	Installation int64  `json:"installation"`
	// Minted is on GitHub's clock, which all replicas can read alike. ValidUntil is on ours.
	Minted     time.Time `json:"minted"`
	ValidUntil time.Time `json:"valid_until"`
}

func (h handle) token() secret.Value { return secret.New(h.Token) }

// newHandle takes the token from GitHub's 201 reply, even if the rest of the reply is damaged, so that the token can
// still be revoked.
func (b *backend) newHandle(r *reply, installation int64) (handle, error) {
	var minted struct {
		Token     string `json:"token"`
		ExpiresAt any    `json:"expires_at"`
	}
	_ = r.decode(&minted) // The members before a fault are still filled in.
	if minted.Token == "" {
		return handle{}, errors.New("GitHub's reply holds no token; check api_url and any proxy")
	}
	text, _ := minted.ExpiresAt.(string)
	expires, err := time.Parse(time.RFC3339, text)
	if err != nil || !expires.After(r.date) {
		expires = r.date.Add(tokenLife)
	}
	return handle{
		Token: minted.Token, API: b.api, Installation: installation, Minted: r.date, ValidUntil: r.local(expires),
	}, nil
}

func (b *backend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	var h handle
	if json.Unmarshal(rev.Handle, &h) != nil || h.Token == "" || h.API == "" || h.ValidUntil.IsZero() {
		return "", errors.New("the lease was not made by a github backend; give its backend the type that it had")
	}
	return b.revoke(ctx, h)
}

// revoke asks GitHub even about a token that should have lapsed, in case our clock is fast.
func (b *backend) revoke(ctx context.Context, h handle) (backends.How, error) {
	accepted, err := b.deleteToken(ctx, h)
	switch {
	case accepted:
		return b.confirm(ctx, h)
	case !b.env.Now().Before(h.ValidUntil):
		return backends.Expired, nil
	case err == nil:
		return backends.Verified, nil
	}
	if retry, ok := errors.AsType[*backends.RetryError](err); ok && retry.At.After(h.ValidUntil) {
		retry.At = h.ValidUntil
	}
	return "", err
}

// deleteToken reports whether GitHub accepted the revocation. False with no error means that the token was already
// dead.
func (b *backend) deleteToken(ctx context.Context, h handle) (accepted bool, err error) {
	if err := b.cooldowns.check(revocations(h.Installation), b.env.Now()); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	r, err := b.send(ctx, http.MethodDelete, h.API+"/installation/token", h.token(), nil)
	if err != nil {
		return false, err
	}
	if limit := b.cooldowns.observe(revocations(h.Installation), r); limit != nil {
		return false, limit
	}
	switch r.status {
	case http.StatusNoContent:
		return true, nil
	case http.StatusUnauthorized:
		if replicated := h.Minted.Add(replicationWindow); r.date.Before(replicated) {
			return false, &backends.RetryError{At: r.local(replicated), Expected: true,
				Reason: "GitHub refuses the token, but it is so new that it may yet start to work"}
		}
		return false, nil
	case http.StatusForbidden:
		// Not dead: lifting a suspension may bring the token back.
		return false, errors.New("GitHub forbids the revocation (403); " +
			"check that the app is not suspended, and the account's IP allow list")
	default:
		return false, r.unexpected("revoke a token")
	}
}

// confirm tries a token whose revocation GitHub accepted, until it is refused. If the first try shows nothing either
// way, the result is Accepted.
func (b *backend) confirm(ctx context.Context, h handle) (backends.How, error) {
	for attempt := 0; ; attempt++ {
		r, err := b.probe(ctx, h)
		works := err == nil && r.status == http.StatusOK
		switch {
		case err == nil && r.status == http.StatusUnauthorized:
			return backends.Verified, nil
		case !works && attempt == 0:
			return backends.Accepted, nil
		case !works || attempt == confirmationPauses || b.pause(ctx, firstPause<<attempt) != nil:
			return "", &backends.RetryError{At: b.env.Now().Add(time.Second), Expected: true,
				Reason: "GitHub took the revocation, but the token still worked afterwards"}
		}
	}
}
