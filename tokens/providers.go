package tokens

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/tokenreview"
	"github.com/jitissuer/jit-issuer/secret"
)

// ErrUnavailable matches the error for a token that could not be verified because its provider's keys cannot be
// fetched, or its cluster does not answer. The same token may work later.
var ErrUnavailable = jwks.ErrUnavailable

// Providers verifies the JWTs of trusted identity providers. It is safe for concurrent use.
type Providers struct {
	all []*provider
	now func() time.Time
}

type provider struct {
	ProviderConfig
	cache *jwks.Cache
	// cluster is nil unless the config has a token_review.
	cluster *tokenreview.Client
}

// NewProviders checks the configs and reads their key and CA files. It uses no network.
func NewProviders(configs []ProviderConfig, now func() time.Time) (*Providers, error) {
	if err := CheckProviders(configs); err != nil {
		return nil, fmt.Errorf("providers%w", err)
	}
	ps := &Providers{now: now}
	for _, config := range configs {
		p, err := newProvider(config, now)
		if err != nil {
			return nil, fmt.Errorf("provider %s: %w", config.Name, err)
		}
		ps.all = append(ps.all, p)
	}
	return ps, nil
}

func newProvider(config ProviderConfig, now func() time.Time) (*provider, error) {
	config.Claims = slices.Clone(config.Claims) // Validate fills in their defaults.
	if err := config.Validate(); err != nil {
		return nil, err
	}
	cache, err := jwks.New(jwks.Source{
		Issuer: config.Issuer, DiscoveryName: "openid-configuration", JWKSURL: config.JWKSURL, JWKSFile: config.JWKSFile,
		CAFile: config.CAFile, JWKSTokenFile: config.JWKSTokenFile, AllowPlainHTTP: config.AllowPlainHTTP,
	}, now)
	if err != nil {
		return nil, err
	}
	p := &provider{ProviderConfig: config, cache: cache}
	if config.TokenReview != nil {
		p.cluster, err = tokenreview.New(*config.TokenReview, config.Audience)
	}
	return p, err
}

// Check fetches every provider's keys and tries its token_review, and returns each provider's error, or nil, by name.
// These errors are for an operator: unlike those of Verify, they include addresses and file paths.
func (ps *Providers) Check(ctx context.Context) map[string]error {
	errs := make([]error, len(ps.all))
	var wg sync.WaitGroup
	for i, p := range ps.all {
		wg.Go(func() {
			errs[i] = p.cache.Check(ctx)
			if errs[i] == nil && p.cluster != nil {
				errs[i] = p.cluster.Check(ctx)
			}
		})
	}
	wg.Wait()
	byName := make(map[string]error, len(ps.all))
	for i, p := range ps.all {
		byName[p.Name] = errs[i]
	}
	return byName
}

// Verify returns the identity that token proves in role, for a caller whose address is from. If several providers
// have the token's issuer and audience, the first that accepts it names the identity. An error is safe to show the
// caller.
func (ps *Providers) Verify(ctx context.Context, role Role, token string, from netip.Addr) (binding.Identity, error) {
	t, claims, err := readProviderToken(token)
	if err != nil {
		return binding.Identity{}, err
	}
	candidates, err := ps.candidatesFor(role, claims)
	if err != nil {
		return binding.Identity{}, err
	}
	var refusals []error
	for _, p := range candidates {
		identity, err := p.verify(ctx, t, claims, from, ps.now())
		// Last, so that the cluster hears only of tokens that it signed.
		if err == nil && p.cluster != nil {
			err = p.cluster.Verify(ctx, secret.New(token))
		}
		if err == nil {
			return identity, nil
		}
		err = fmt.Errorf("provider %s: %w", p.Name, err)
		// Stop here: otherwise an outage, or a deleted pod, would let a later provider accept the token, and give it a
		// different identity.
		if errors.Is(err, ErrUnavailable) || errors.Is(err, tokenreview.ErrRefused) {
			return binding.Identity{}, err
		}
		refusals = append(refusals, err)
	}
	return binding.Identity{}, refusals[0]
}

// readProviderToken parses a token without verifying it, and refuses the kinds that must never pass as a provider's.
func readProviderToken(text string) (token *jwks.Token, claims claimSet, err error) {
	text = jwks.Trim(text)
	if err := checkSize(text, maxProviderTokenSize); err != nil {
		return nil, nil, err
	}
	if token, err = jwks.Parse(text, jwks.Algorithms, &claims); err != nil {
		return nil, nil, err
	}
	const fix = "send one from an identity provider"
	switch typ := normalTyp(token.Type); {
	case kindOf(token.Type) != "":
		err = fmt.Errorf("the token is one of the issuer's own %s tokens; %s", kindOf(token.Type), fix)
	case typ == proofTyp:
		err = errors.New("the token is a DPoP proof; " + fix)
	case strings.HasPrefix(typ, "aa-"):
		// If it were accepted here, it would prove its subject without the key that it is bound to.
		err = errors.New("the token is an AAuth token, which counts only with a signature by its key; " + fix)
	}
	return token, claims, err
}

// candidatesFor returns the providers for role whose issuer and audience are those in the claims. If there is none,
// its error describes the nearest miss.
func (ps *Providers) candidatesFor(role Role, claims claimSet) ([]*provider, error) {
	issuer, subject := claims.text("iss"), claims.text("sub")
	noMatch := fmt.Errorf("no provider for the role %s has the token's iss, or the trust domain of its sub", role)
	var found []*provider
	var otherRole Role
	for _, p := range ps.all {
		inTrustDomain := p.TrustDomain == "" || strings.HasPrefix(subject, "spiffe://"+p.TrustDomain+"/")
		issuerMatches := inTrustDomain && (p.Issuer == "" || p.Issuer == issuer)
		switch bothMatch := issuerMatches && claims.holds(p.AudienceClaim, p.Audience); {
		case bothMatch && p.For == role:
			found = append(found, p)
		case bothMatch:
			otherRole = p.For
		case p.For != role:
		case issuerMatches:
			noMatch = fmt.Errorf("provider %s: the token's %s must hold %q", p.Name, p.AudienceClaim, p.Audience)
			if claims.find(p.AudienceClaim) == nil && claims.holds("client_id", p.Audience) {
				noMatch = fmt.Errorf("%w; only its client_id does, so the provider needs audience_claim: client_id", noMatch)
			}
		case inTrustDomain && strings.TrimSuffix(p.Issuer, "/") == strings.TrimSuffix(issuer, "/"):
			noMatch = fmt.Errorf("provider %s has the issuer %q, and the token has %q; they must match byte for byte", p.Name, p.Issuer, issuer)
		}
	}
	switch {
	case otherRole != "" && found != nil:
		return nil, fmt.Errorf("the token's audience serves two roles, %s and %s; get a token for one", role, otherRole)
	case otherRole != "":
		return nil, fmt.Errorf("the token's iss and audience are for the role %s, not %s", otherRole, role)
	case found == nil:
		return nil, noMatch
	}
	return found, nil
}

func (p *provider) verify(ctx context.Context, t *jwks.Token, claims claimSet, from netip.Addr, now time.Time) (binding.Identity, error) {
	from = from.Unmap().WithZone("")
	if p.Networks != nil && !slices.ContainsFunc(p.Networks, func(n netip.Prefix) bool { return n.Contains(from) }) {
		return binding.Identity{}, fmt.Errorf("the caller's address, %s, is outside the provider's networks", from)
	}
	// Whatever audience_claim says, a token that is addressed to another service is not for us (RFC 7519, 4.1.3).
	if len(itemsOf(claims["aud"])) > 0 && !claims.holds("aud", p.Audience) {
		return binding.Identity{}, fmt.Errorf("the token has an aud, so that must hold %q too", p.Audience)
	}
	if err := p.cache.Verify(ctx, t); err != nil {
		return binding.Identity{}, err
	}
	if err := claims.checkTimes(now); err != nil {
		return binding.Identity{}, err
	}
	audiences, _ := claims.stringList("aud")
	if n := slices.IndexFunc(audiences, func(aud string) bool { return slices.Contains(p.ForeignAudiences, aud) }); n >= 0 {
		return binding.Identity{}, fmt.Errorf("the token's aud also holds %q, which serves another purpose; get a token for one", audiences[n])
	}
	return claims.identity(&p.ProviderConfig)
}
