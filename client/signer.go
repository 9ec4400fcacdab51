package client

import (
	"errors"
	"fmt"
	"time"

	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

const signedTokenLife = 5 * time.Minute

// Signer lets a program act as its own identity provider: a front end that has no JWT for its user, or an agent that
// has no workload identity. In the issuer's config, give a provider the same issuer and audience, and Key.JWKS() as its
// jwks_file.
type Signer struct {
	Key              *tokens.Key
	Issuer, Audience string
}

// Token returns a JWT, good for five minutes, that vouches for subject and its groups.
func (s Signer) Token(subject string, groups ...string) (secret.Value, error) {
	return s.TokenWithClaims(subject, nil, groups...)
}

// TokenWithClaims is Token with more members in the JWT, for the provider's claims to list.
func (s Signer) TokenWithClaims(subject string, more map[string]any, groups ...string) (secret.Value, error) {
	if s.Key == nil || s.Issuer == "" || s.Audience == "" || subject == "" {
		return secret.Value{}, errors.New("signing a token needs a key, an issuer, an audience and a subject")
	}
	now := time.Now()
	claims := map[string]any{"iss": s.Issuer, "aud": s.Audience, "sub": subject, "iat": now.Unix(), "exp": now.Add(signedTokenLife).Unix()}
	if len(groups) > 0 {
		claims["groups"] = groups
	}
	for name, value := range more {
		if claims[name] != nil {
			return secret.Value{}, fmt.Errorf("the signer sets the claim %s itself; leave it out", name)
		}
		claims[name] = value
	}
	return s.Key.Sign("JWT", claims)
}
