package gateway

import (
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// takeTokenAsSecret finds a lease's token where the upstream takes its secret, which is where that API's own SDK puts
// it. It removes the token from the request, and returns nothing if there is none.
func (c *Config) takeTokenAsSecret(r *http.Request) (scheme, token string) {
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
