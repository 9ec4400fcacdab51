package gateway

import (
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/tokens"
)

// credentials returns the request's token and its scheme in lower case, or nothing. GitHub's SDKs say token where
// others say Bearer, and git sends the token as a password.
func credentials(r *http.Request) (scheme, token string) {
	if len(r.Header["Authorization"]) != 1 {
		return "", ""
	}
	if _, password, ok := r.BasicAuth(); ok && strings.HasPrefix(password, gitPrefix) {
		return "basic", password
	}
	scheme, token, _ = strings.Cut(r.Header.Get("Authorization"), " ")
	scheme = strings.ToLower(scheme)
	if scheme != "bearer" && scheme != "dpop" && scheme != "token" {
		return "", ""
	}
	return scheme, strings.TrimSpace(token)
}

// takeTokenFromSecretPlace finds a lease's token where the upstream takes its secret, which is where that API's own
// SDK puts it. It removes the token from the request, and returns nothing if there is none.
func (c *Config) takeTokenFromSecretPlace(r *http.Request) (scheme, token string) {
	if c.SecretQuery != "" {
		token = r.URL.Query().Get(c.SecretQuery)
	} else {
		token = strings.TrimPrefix(r.Header.Get(c.SecretHeader), c.scheme()+" ")
	}
	if user, password, ok := r.BasicAuth(); ok && strings.EqualFold(c.scheme(), "Basic") {
		token = password
		if strings.HasPrefix(user, httpPrefix) {
			token = user
		}
	}
	if !strings.HasPrefix(token, httpPrefix) || len(r.Header[c.SecretHeader]) > 1 {
		return "", ""
	}
	r.Header.Del(c.SecretHeader)
	if c.SecretQuery != "" {
		r.URL.RawQuery = protocol.WithoutParameter(r.URL.RawQuery, c.SecretQuery)
	}
	return "bearer", token
}

// proof verifies the request's DPoP proof, which must be made with the key that took the lease.
func (b *Backend) proof(r *http.Request, l *store.Lease, usesDPoP bool, token string) (binding.Proof, *refusal.Error) {
	switch {
	case l.Holder == "":
		return binding.Proof{}, refusal.New(refusal.InvalidProof,
			"This lease was taken without a key, so no DPoP proof fits it; take one with a key.")
	case !usesDPoP || len(r.Header["Dpop"]) != 1:
		return binding.Proof{}, refusal.New(refusal.InvalidProof,
			"Send Authorization: DPoP TOKEN, and one DPoP header made with the key that took the lease.")
	}
	proof, err := tokens.VerifyProof(r.Header.Get("Dpop"), r.Method, b.env.URL+r.URL.EscapedPath(), token, b.env.Now())
	switch {
	case err != nil:
		return binding.Proof{}, refusal.New(refusal.InvalidProof,
			"The DPoP proof is not valid: %.400s.", protocol.WithoutTokens(err.Error()))
	case proof.Key != l.Holder:
		return binding.Proof{}, refusal.New(refusal.InvalidProof,
			"This token is bound to another key than the one that made the DPoP proof.")
	}
	return proof, nil
}
