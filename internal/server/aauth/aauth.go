// Package aauth verifies requests of AAuth agents: an HTTP message signature
// (RFC 9421) by the key that an agent token or a person token is bound to. It follows
// the editor's draft of August 2026, and contacts only the servers in the config.
package aauth

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/tokens"
)

// maxClockSkew is how far a signature's time may be from ours.
const maxClockSkew = time.Minute

// Verifier is safe for concurrent use.
type Verifier struct {
	// resource is the issuer's configured URL. origin is the same URL as a signature covers it: in lower case, and
	// without a default port.
	resource string
	origin   url.URL
	servers  map[serverID]server
	// accessMode is the kind of token that the reply to an unsigned request asks for.
	accessMode string
	now        func() time.Time
}

type serverID struct{ typ, issuer string }

type server struct {
	config.AAuthServer
	keys *jwks.Cache
}

// Keys returns the keys of a server that vouches for a role. It uses no network.
func Keys(s config.AAuthServer, role tokens.Role, now func() time.Time) (*jwks.Cache, error) {
	return jwks.New(jwks.Source{
		Issuer: s.Issuer, DiscoveryName: discoveryNameOf[typOf[role]], JWKSURL: s.JWKSURL, CAFile: s.CAFile, SameOrigin: true,
		MinFetchInterval: time.Minute, // The draft allows one fetch a minute.
	}, now)
}

// New returns a Verifier for the AAuth servers in cfg, or nil if it lists none. It uses no network.
func New(cfg *config.Config, now func() time.Time) (*Verifier, error) {
	if len(cfg.AAuth.AgentProviders) == 0 {
		return nil, nil
	}
	origin, err := url.Parse(strings.ToLower(cfg.URL))
	if err != nil {
		return nil, err
	}
	origin.Host = strings.TrimSuffix(origin.Host, map[string]string{"http": ":80", "https": ":443"}[origin.Scheme])
	v := &Verifier{resource: cfg.URL, origin: *origin, servers: map[serverID]server{}, accessMode: "agent-token", now: now}
	if len(cfg.AAuth.PersonServers) > 0 {
		v.accessMode = "person-token"
	}
	for role, typ := range typOf {
		for _, s := range cfg.AAuth.Servers(role) {
			keys, err := Keys(s, role, now)
			if err != nil {
				return nil, fmt.Errorf("aauth server %s: %w", s.Name, err)
			}
			v.servers[serverID{typ, s.Issuer}] = server{s, keys}
		}
	}
	return v, nil
}

// Metadata is the document aauth-resource.json.
func (v *Verifier) Metadata() map[string]any {
	return map[string]any{
		"issuer": v.resource, "access_mode": v.accessMode,
		"additional_signature_components": bodyComponents, "signature_window": maxClockSkew.Seconds(),
	}
}

// Signer is who made a request. Its token names a person or an agent, never both.
type Signer struct {
	Person, Agent binding.Identity
	// Proof identifies the signing key and this request. The caller must refuse a Proof.ID that it has seen before.
	Proof binding.Proof
}

// Verify checks a request whose body has been read. Its error is safe to show, and
// is an *Error unless it matches jwks.ErrUnavailable.
func (v *Verifier) Verify(r *http.Request, body []byte) (Signer, error) {
	if len(r.Header.Values("Signature-Key")) == 0 {
		return Signer{}, &Error{
			Code: invalidRequest, requirement: v.accessMode,
			Detail: "the request has no Signature-Key; sign it with the key of an AAuth token",
		}
	}
	sig, err := readSignature(r, v.origin)
	if err != nil {
		return Signer{}, err
	}
	if err := sig.checkTimes(v.now()); err != nil {
		return Signer{}, err
	}
	t, err := v.verifyToken(r.Context(), sig.token)
	if err != nil {
		return Signer{}, err
	}
	if !jwks.VerifySignature(t.key.Alg, t.key.public, sig.base, sig.value) {
		return Signer{}, errorf(InvalidSignature, "the signature is not by the token's key, over this request to %s", v.origin.Host)
	}
	if err := checkDigest(r.Header, body); err != nil {
		return Signer{}, err
	}
	// A replay is recognised by the signed text, and not by the signature, since anyone can turn one valid ES256
	// signature into another. We accept it for one maxClockSkew, and a replica whose clock is behind accepts it for
	// one more.
	id := sha256.Sum256(sig.base)
	signer := Signer{Proof: binding.Proof{Key: t.key.thumbprint, ID: [16]byte(id[:16]), ForgetAt: sig.created.Add(2 * maxClockSkew)}}
	if t.typ == personTyp {
		signer.Person = t.identity
	} else {
		signer.Agent = t.identity
	}
	return signer, nil
}

// AgentOf returns the agent that an agent token names, if the token is bound to the
// signer's key. That one key is all that ties a person to an agent.
func (v *Verifier) AgentOf(ctx context.Context, signer Signer, agentToken string) (binding.Identity, error) {
	t, err := v.verifyToken(ctx, strings.TrimSpace(agentToken))
	switch {
	case err != nil:
		return binding.Identity{}, err
	case t.typ != agentTyp:
		return binding.Identity{}, errorf(invalidJWT, "the token's typ must be %s", agentTyp)
	case t.key.thumbprint != signer.Proof.Key:
		return binding.Identity{}, errorf(invalidJWT, "the token is bound to another key than the person token")
	}
	return t.identity, nil
}
