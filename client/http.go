package client

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

// HTTPClient returns a client for the service at Connection["url"], to give to that service's SDK. It sets each
// request's Authorization to the lease's token, with a new proof if the service is a gateway that has dpop set. A
// request or a redirect that leads outside that URL fails, unsent.
//
// The client's Transport does all this, on top of that of [Config.HTTPClient]. It has no timeout, since replies may stream.
func (l *Lease) HTTPClient() (*http.Client, error) {
	base, err := url.Parse(l.Connection["url"])
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || l.Token.IsZero() || l.client == nil {
		return nil, errors.New("this lease has no token for an HTTP service; use its credential with that backend's client")
	}
	transport := leaseTransport{next: l.client.http.Transport, base: base, token: l.Token}
	if transport.next == nil {
		transport.next = http.DefaultTransport
	}
	if l.Connection["scheme"] == "DPoP" {
		if l.client.key == nil {
			return nil, errors.New("this lease's gateway has dpop set; take the lease with a key, and not as a bearer")
		}
		transport.key = l.client.key
	}
	return &http.Client{Transport: transport}, nil
}

// leaseTransport adds the token to a copy of each request, so a client that follows a redirect has none to pass on.
type leaseTransport struct {
	next  http.RoundTripper
	base  *url.URL
	token secret.Value
	// key is nil if the service takes no proof.
	key *tokens.Key
}

func (t leaseTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if err := t.authorize(r); err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // A RoundTripper must, and nothing was read.
		}
		return nil, err
	}
	return t.next.RoundTrip(r)
}

func (t leaseTransport) authorize(r *http.Request) error {
	address := r.URL.Scheme + "://" + r.URL.Host + r.URL.EscapedPath()
	if !isWithin(r.URL, t.base) || r.Host != "" && !strings.EqualFold(r.Host, r.URL.Host) {
		return fmt.Errorf("the request is outside %s, so it is not sent the lease's token", t.base)
	}
	if t.key == nil {
		r.Header.Set("Authorization", "Bearer "+t.token.Reveal())
		return nil
	}
	proof, err := t.key.Proof(cmp.Or(r.Method, http.MethodGet), address, t.token.Reveal(), time.Now())
	r.Header.Set("Authorization", "DPoP "+t.token.Reveal())
	r.Header.Set("DPoP", proof)
	return err
}

// isWithin refuses ".." in any spelling that a server on the way might resolve.
func isWithin(u, base *url.URL) bool {
	segments := strings.FieldsFunc(u.Path, func(c rune) bool { return c == '/' || c == '\\' || c == ';' })
	return origin(u) == origin(base) && u.Opaque == "" && !slices.Contains(segments, "..") &&
		strings.HasPrefix(u.EscapedPath()+"/", strings.TrimSuffix(base.EscapedPath(), "/")+"/")
}

func origin(u *url.URL) [3]string {
	return [3]string{u.Scheme, strings.ToLower(u.Hostname()), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])}
}
