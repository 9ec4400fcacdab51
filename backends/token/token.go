// Package token is the built-in backend, for the operator's own services. It mints signed RFC 9068 access tokens,
// each of which carries exactly one action and its arguments, and expires with its lease. A service that introspects
// tokens sees a revocation at once; one that only checks the signature does not.
package token

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// Config is the backend's section of the config file.
type Config struct {
	Audience                string       `yaml:"audience" doc:"The service that takes the tokens, as their aud; usually its URL."`
	IntrospectionSecretFile setting.File `yaml:"introspection_secret_file" doc:"The secret with which the service introspects tokens; without one it cannot."`
	Opaque                  bool         `yaml:"opaque" doc:"Issue random tokens in place of JWTs, so that the service can accept one only by introspecting it."`
}

// Validate checks the section.
func (c *Config) Validate() error {
	if c.Audience == "" {
		return setting.Errorf("audience", "is missing; write the URL of the service that takes the tokens")
	}
	if c.Opaque && c.IntrospectionSecretFile == "" {
		return setting.Errorf("opaque", "needs introspection_secret_file, since the service has no other way to check such a token")
	}
	return nil
}

// NewGrant returns a grant with no settings: the token carries the call itself.
func (c *Config) NewGrant() backends.Grant { return &grant{audience: c.Audience} }

// opaquePrefix starts an opaque token.
const opaquePrefix = "jit."

// tokenPattern matches a JWT or an opaque token. eyJ is {" in base64.
var tokenPattern = regexp.MustCompile(`\b(jit\.)?eyJ[\w.-]{20,}`)

// Traits implements backends.Describer.
func (c *Config) Traits() backends.Traits {
	traits := backends.Traits{TokenPattern: tokenPattern}
	if c.IntrospectionSecretFile == "" {
		traits.Caveat = "The token works until valid_until, " +
			"because without introspection_secret_file its service cannot learn of a revocation."
	}
	return traits
}

// Open reads the introspection secret, if there is one.
func (c *Config) Open(_ context.Context, env backends.Env) (backends.Backend, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	b := &backend{audience: c.Audience, opaque: c.Opaque, env: env}
	if c.IntrospectionSecretFile != "" {
		value, err := c.IntrospectionSecretFile.Secret()
		if err != nil {
			return nil, fmt.Errorf("introspection_secret_file: %w", err)
		}
		hash := sha256.Sum256([]byte(value.Reveal()))
		b.secretHash = secret.New(string(hash[:]))
	}
	return b, nil
}

type grant struct{ audience, action string }

func (g *grant) Compile(action *binding.Action) (used []string, err error) {
	g.action = action.Name
	for _, arg := range action.Args {
		used = append(used, arg.Name)
	}
	return used, nil
}

func (g *grant) Render(args binding.Args) (json.RawMessage, error) {
	return json.Marshal(struct {
		Audience string `json:"audience"`
		binding.Call
	}{g.audience, binding.Call{Type: g.action, Args: args}})
}

// backend is a backends.Local. It also authenticates the service that introspects its tokens.
type backend struct {
	audience   string
	opaque     bool
	secretHash secret.Value
	env        backends.Env
}

type claims struct {
	// Lease must be the first member, because store.KeyOf looks for it at the start of the token's payload.
	Lease     string         `json:"jti"`
	Issuer    string         `json:"iss"`
	Subject   string         `json:"sub"`
	Audience  string         `json:"aud"`
	ExpiresAt int64          `json:"exp"`
	IssuedAt  int64          `json:"iat"`
	ClientID  string         `json:"client_id"`
	Actor     *api.Actor     `json:"act"`
	Session   string         `json:"sid"`
	Turn      int            `json:"turn"`
	Details   []binding.Call `json:"authorization_details"`
}

// Issue makes the lease's token.
func (b *backend) Issue(_ context.Context, req backends.Request) (backends.Credential, error) {
	if len(req.Agents) == 0 {
		return backends.Credential{}, errors.New("the request names no agent")
	}
	// exp is in whole seconds. Rounding down would cut a short lease to nothing.
	validUntil := req.ExpiresAt.Add(time.Second - 1).Truncate(time.Second)
	token, err := b.token(req, validUntil)
	if err != nil {
		return backends.Credential{}, err
	}
	return backends.Credential{
		Fields:     map[string]secret.Value{"token": token},
		Connection: map[string]string{"url": b.audience},
		Name:       req.Lease,
		ValidUntil: validUntil,
	}, nil
}

func (b *backend) token(req backends.Request, validUntil time.Time) (secret.Value, error) {
	if b.opaque {
		// It starts as a JWT's payload does, so that store.KeyOf puts it beside the tokens of the same moment.
		payload := fmt.Appendf(nil, `{"jti":%q,"secret":%q}`, req.Lease, rand.Text())
		return secret.New(opaquePrefix + base64.RawURLEncoding.EncodeToString(payload)), nil
	}
	return b.env.Sign("at+jwt", claims{
		Issuer: b.env.URL, Subject: req.Principal, Audience: b.audience,
		ExpiresAt: validUntil.Unix(), IssuedAt: b.env.Now().Unix(), Lease: req.Lease,
		ClientID: req.Agents[0], Actor: api.NestActors(req.Agents), Session: req.Session, Turn: req.Turn,
		Details: []binding.Call{req.Call},
	})
}

// Revoke has nothing to do: introspection answers from the lease's own state.
func (*backend) Revoke(context.Context, backends.Revocation) (backends.How, error) {
	return backends.Accepted, nil
}

// Local marks the backend as a backends.Local.
func (*backend) Local() {}

// Close has nothing to stop.
func (*backend) Close() error { return nil }

// Audience returns the aud of the backend's tokens.
func (b *backend) Audience() string { return b.audience }

// Authenticate reports, in constant time, whether secret is the introspection
// secret. It is false if none is configured.
func (b *backend) Authenticate(secret string) bool {
	hash := sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(hash[:], []byte(b.secretHash.Reveal())) == 1
}
