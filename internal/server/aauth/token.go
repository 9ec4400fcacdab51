package aauth

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"errors"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/jwks"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	agentTyp  = "aa-agent+jwt"
	personTyp = "aa-person+jwt"

	maxPersonTokenLifetime = time.Hour
)

var (
	typOf           = map[tokens.Role]string{tokens.Agent: agentTyp, tokens.Principal: personTyp}
	discoveryNameOf = map[string]string{agentTyp: "aauth-agent.json", personTyp: "aauth-person.json"}
	algorithms      = []jose.SignatureAlgorithm{"Ed25519", jose.ES256}

	// Both are printable ASCII, so a name cannot forge a line of a log.
	agentSubject  = lazy.Regexp(`^aauth:[!-?A-~]{1,255}@[!-?A-~]{1,250}$`)
	personSubject = lazy.Regexp(`^[!-~]{1,512}$`)
)

// token is a verified agent token or person token.
type token struct {
	typ      string
	identity binding.Identity
	key      holderKey
}

type claims struct {
	jwt.Claims
	Metadata     string `json:"dwk"`
	Confirmation struct {
		JWK jsontext.Value `json:"jwk"`
	} `json:"cnf"`
	Scope       jsontext.Value `json:"scope"`
	ParentAgent jsontext.Value `json:"parent_agent"`
}

func (v *Verifier) verifyToken(ctx context.Context, text string) (token, error) {
	parsed, c, err := readToken(text)
	if err != nil {
		return token{}, err
	}
	typ := parsed.Type
	server, listed := v.servers[serverID{typ, c.Issuer}]
	if !listed {
		return token{}, errorf(invalidJWT, "the token's iss is not listed in the issuer's config for tokens of typ %s", typ)
	}
	switch err := server.keys.Verify(ctx, parsed); {
	case errors.Is(err, jwks.ErrUnavailable):
		return token{}, fmt.Errorf("%s: %w", server.Name, err)
	case errors.Is(err, jwks.ErrNoSuchKey):
		return token{}, errorf("unknown_key", "%s: %v", server.Name, err)
	case err != nil:
		return token{}, errorf(invalidJWT, "%s: %v", server.Name, err)
	}
	if err := c.check(typ, v.resource, v.now()); err != nil {
		return token{}, err
	}
	if !server.Admits(c.Subject) {
		return token{}, errorf(invalidJWT, "the token's sub is not among the subjects of %s in the issuer's config", server.Name)
	}
	key, err := readHolderKey(c.Confirmation.JWK)
	return token{typ, binding.Identity{Name: server.Name + ":" + c.Subject}, key}, err
}

// readToken parses a token and checks its header. It does not verify the signature.
func readToken(text string) (parsed *jwks.Token, c claims, err error) {
	if len(text) > maxFieldBytes {
		return nil, c, errorf(invalidJWT, "the token is longer than %d KiB", maxFieldBytes>>10)
	}
	parsed, err = jwks.Parse(text, algorithms, &c)
	switch {
	case errors.Is(err, jwks.ErrAlgorithm):
		err = errorf("unsupported_algorithm", "the token's alg must be Ed25519 or ES256")
	case err != nil:
		err = errorf(invalidJWT, "%v", err)
	case discoveryNameOf[parsed.Type] == "":
		err = errorf(invalidJWT, "the token's typ must be %s or %s", agentTyp, personTyp)
	case parsed.KeyID == "":
		err = errorf(invalidJWT, "the token's header needs a kid")
	}
	return parsed, c, err
}

func (c claims) check(typ, resource string, now time.Time) error {
	latestStart := now.Add(maxClockSkew)
	switch person := typ == personTyp; {
	case c.Metadata != discoveryNameOf[typ]:
		return errorf(invalidJWT, "the token's dwk must be %s", discoveryNameOf[typ])
	case c.ID == "" || c.IssuedAt == nil || c.Expiry == nil:
		return errorf(invalidJWT, "the token needs jti, iat and exp")
	case !now.Before(c.Expiry.Time()):
		return errorf("expired_jwt", "the token has expired; get a new one")
	case c.IssuedAt.Time().After(latestStart) || c.NotBefore.Time().After(latestStart):
		return errorf(invalidJWT, "the token's iat or nbf is more than 60 s in the future; check the clocks")
	case (person || c.Audience != nil) && !c.Audience.Contains(resource):
		return errorf(invalidJWT, "the token's aud must be %s", resource)
	case person && c.Expiry.Time().Sub(c.IssuedAt.Time()) > maxPersonTokenLifetime:
		return errorf(invalidJWT, "a person token may last one hour at most")
	case person && c.Scope != nil:
		return errorf(invalidJWT, "a person token must have no scope")
	case person && !personSubject().MatchString(c.Subject):
		return errorf(invalidJWT, "the token's sub must be 1 to 512 characters of printable ASCII")
	case !person && !agentSubject().MatchString(c.Subject):
		return errorf(invalidJWT, "the token's sub must have the form aauth:local@domain")
	case c.ParentAgent != nil:
		// A session of its own would put it outside its parent's limits and blocks.
		return errorf(invalidJWT, "the token has parent_agent, and a sub-agent cannot open a session of its own")
	}
	return nil
}

// holderKey is a token's cnf.jwk: an Ed25519 or a P-256 key.
type holderKey struct {
	Alg        string `json:"alg"`
	public     crypto.PublicKey
	thumbprint string
}

func readHolderKey(jwk jsontext.Value) (holderKey, error) {
	key := holderKey{public: jwks.PublicKey(jwk)}
	var wantAlg string
	switch public := key.public.(type) {
	case ed25519.PublicKey:
		wantAlg = "Ed25519"
	case *ecdsa.PublicKey:
		if public.Curve == elliptic.P256() {
			wantAlg = "ES256"
		}
	}
	var err error
	key.thumbprint, err = jwks.Thumbprint(key.public)
	if err != nil || wantAlg == "" || json.Unmarshal(jwk, &key) != nil || key.Alg != wantAlg {
		return holderKey{}, errorf("invalid_key", "the token's cnf.jwk must be a public key, with the alg Ed25519 or ES256 to match")
	}
	return key, nil
}
