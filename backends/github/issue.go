package github

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	tokenLife = time.Hour
	// cleanupTimeout bounds recording or revoking a token, which go on even if the caller has given up.
	cleanupTimeout = 5 * time.Second
	// A new token may be refused until it replicates. Six doubling pauses come to 6.3 s.
	firstPause        = 100 * time.Millisecond
	replicationPauses = 6
)

func (b *backend) Issue(ctx context.Context, req backends.Request) (backends.Credential, error) {
	var s scope
	decodeErr := json.Unmarshal(req.Grant, &s)
	if err := cmp.Or(decodeErr, s.check()); err != nil {
		return backends.Credential{}, refused("the grant is not one for GitHub: %v", err)
	}
	select {
	case b.mintSlots <- struct{}{}:
		defer func() { <-b.mintSlots }()
	case <-ctx.Done():
		return backends.Credential{}, fmt.Errorf("waiting behind %d other requests to GitHub: %w",
			concurrentMints, ctx.Err())
	}
	r, id, err := b.mint(ctx, s)
	if err != nil {
		return backends.Credential{}, err
	}
	h, err := b.newHandle(r, id)
	if err != nil {
		return backends.Credential{}, err
	}
	stored, err := b.record(ctx, req, h)
	if err == nil {
		err = b.verifyScope(r, s, req.Lease)
	}
	if err == nil {
		err = b.awaitReplication(ctx, h)
	}
	if err != nil {
		return backends.Credential{}, err
	}
	hash := sha256.Sum256([]byte(h.Token))
	return backends.Credential{
		Fields:     map[string]secret.Value{"token": h.token()},
		Connection: map[string]string{"url": b.api, "host": b.host},
		Name:       base64.StdEncoding.EncodeToString(hash[:]),
		Handle:     stored,
		ValidUntil: h.ValidUntil,
	}, nil
}

// mint returns GitHub's 201 for s, and the installation that gave it.
func (b *backend) mint(ctx context.Context, s scope) (*reply, int64, error) {
	cached, _ := b.installations.Load(s.owner())
	id, known := cached.(int64)
	var r *reply
	var err error
	if known {
		if r, err = b.requestToken(ctx, id, s); err != nil {
			return nil, 0, err
		}
	}
	// Look up the installation after a refusal too. GitHub's refusals do not name their cause, but the
	// installation's settings usually show it, and a reinstalled app has a new id.
	if !known || r.refusesMint() {
		found, err := b.findInstallation(ctx, s)
		if err != nil {
			return nil, 0, err
		}
		if !known || found != id {
			id = found
			if r, err = b.requestToken(ctx, id, s); err != nil {
				return nil, 0, err
			}
		}
	}
	switch r.status {
	case http.StatusCreated:
		return r, id, nil
	case http.StatusUnprocessableEntity:
		return nil, 0, refused("GitHub refused a token for %.500s with %v; "+
			"check that each repository has that name and is in the app's installation",
			strings.Join(s.Repositories, ", "), s.Permissions)
	case http.StatusForbidden:
		return nil, 0, refused("GitHub forbids the app a token on %s; "+
			"check that account's IP allow list, and that the app is not suspended", s.owner())
	default:
		return nil, 0, r.unexpected("mint a token")
	}
}

func (r *reply) refusesMint() bool {
	return r.status == http.StatusForbidden || r.status == http.StatusNotFound || r.status == http.StatusUnprocessableEntity
}

// requestToken is not repeated after a failure in transit: GitHub may have minted
// a token that nobody can revoke.
func (b *backend) requestToken(ctx context.Context, installation int64, s scope) (*reply, error) {
	if err := b.cooldowns.checkMint(installation, b.env.Now()); err != nil {
		return nil, err
	}
	body, err := json.Marshal(struct {
		Repositories []string    `json:"repositories,omitzero"`
		Permissions  permissions `json:"permissions"`
	}{s.bareNames(), s.Permissions})
	if err != nil {
		return nil, err
	}
	return b.asApp(ctx, http.MethodPost, fmt.Sprintf("/app/installations/%d/access_tokens", installation), body)
}

// record stores the token's handle, so that the token can be revoked after a crash. If that fails, it tries once to
// revoke the token now.
func (b *backend) record(ctx context.Context, req backends.Request, h handle) ([]byte, error) {
	detached := context.WithoutCancel(ctx)
	ctx, cancel := context.WithTimeout(detached, cleanupTimeout)
	defer cancel()
	stored, err := json.Marshal(h)
	if err == nil {
		err = req.Record(ctx, stored)
	}
	if err == nil {
		return stored, nil
	}
	ctx, cancel = context.WithTimeout(detached, cleanupTimeout)
	defer cancel()
	if _, err := b.revoke(ctx, h); err != nil {
		b.env.Log.Warn("a GitHub token that nobody holds is left to lapse",
			"lease", req.Lease, "valid_until", h.ValidUntil, "error", err)
	}
	return nil, fmt.Errorf("recording the token: %w", err)
}

// repositoryList is the list of repositories in the reply to a mint, and in the reply to probe.
type repositoryList struct {
	Repositories []struct {
		FullName string `json:"full_name"`
	} `json:"repositories"`
}

func (l repositoryList) names() []string {
	var names []string
	for _, repository := range l.Repositories {
		names = append(names, strings.ToLower(repository.FullName))
	}
	slices.Sort(names)
	return names
}

// verifyScope requires that GitHub minted exactly s. What it minted instead goes to the log and not to the agent,
// which may not be allowed to know those repositories' names.
func (b *backend) verifyScope(r *reply, s scope, lease string) error {
	var got struct {
		repositoryList
		Permissions permissions `json:"permissions"`
		Selection   string      `json:"repository_selection"`
	}
	if err := r.decode(&got); err != nil {
		return err
	}
	var fault string
	switch dropped := s.Permissions.beyond(got.Permissions); {
	case got.Selection == "all" || !slices.Equal(got.names(), s.Repositories):
		// The owner's name may have passed to another account.
		b.installations.Delete(s.owner())
		fault = "for other repositories than were requested"
	case len(got.Permissions) == 0 || len(got.Permissions.beyond(s.Permissions)) > 0:
		fault = "with other permissions than were requested"
	case len(dropped) > 0:
		fault = fmt.Sprintf("without %v, which an account of this kind may not have", dropped)
	default:
		return nil
	}
	b.env.Log.Warn("GitHub's token differs from the request", "lease", lease, "selection", got.Selection,
		"repositories", fmt.Sprintf("%.1000s", strings.Join(got.names(), ", ")),
		"permissions", fmt.Sprintf("%.1000s", got.Permissions))
	return refused("GitHub minted a token %s, so it is withheld and revoked", fault)
}

// awaitReplication waits until GitHub knows the token, so that a tool's first use
// of it is not refused. It gives up only on a token that stays refused.
func (b *backend) awaitReplication(ctx context.Context, h handle) error {
	for attempt := 0; ; attempt++ {
		r, err := b.probe(ctx, h)
		if err != nil {
			return ctx.Err() // A failed probe says nothing against the token.
		}
		limited := b.cooldowns.observe(tokenUse(h.Installation), r) != nil
		if limited || r.status != http.StatusUnauthorized && r.status != http.StatusForbidden {
			return nil
		}
		if attempt == replicationPauses {
			return r.unexpected("accept the token that it had just minted")
		}
		if err := b.pause(ctx, firstPause<<attempt); err != nil {
			return fmt.Errorf("waiting for GitHub to accept its new token: %w", err)
		}
	}
}
