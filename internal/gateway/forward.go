package gateway

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/secret"
)

var errNoReply = errors.New("the connection closed, timed out, or did not carry the expected reply")

// Send implements protocol.Core.
func (c *call) Send(out protocol.Request) (*http.Response, error) {
	// A counted request must reach the upstream at most once.
	out.Once = out.Once || c.counted
	reply, err := c.roundTrip(c.backend.transport, out)
	if err != nil {
		return nil, err
	}
	return withPlainBody(reply)
}

// roundTrip sends a request with the secret, while the serving lock is valid. The reply's body is closed when the call
// finishes, at the latest.
func (c *call) roundTrip(transport *http.Transport, out protocol.Request) (*http.Response, error) {
	b, control := c.backend, http.NewResponseController(c.Writer)
	if c.lock == nil || !c.lock.valid() {
		return nil, errCut()
	}
	if !c.ownsDeadlines {
		// Clear the server's deadlines while the upstream works. That fails only for a writer that has none.
		_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{})
		defer func() { _ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) }()
	}
	req, sent, err := b.upstreamRequest(c.ctx, out, c.secret)
	var reply *http.Response
	if err == nil {
		c.sent = sent
		reply, err = transport.RoundTrip(req)
	}
	if err == nil {
		raw := reply.Body
		c.cleanups = append(c.cleanups, func() { _ = raw.Close() })
	}
	switch {
	case !c.lock.valid():
		return nil, errCut()
	case err != nil:
		if c.ctx.Err() == nil {
			b.env.Log.Warn("the upstream did not answer", "lease", c.Lease.ID, "error", describeNetworkError(err))
		}
		return nil, refusal.New(protocol.UpstreamFailed, "The upstream did not answer; the request may have taken effect.")
	case reply.StatusCode == http.StatusUnauthorized && !out.Anonymous:
		if why := b.secretRefused(c.ctx, c.Lease.Principal, c.secret); why != nil {
			return nil, why
		}
	}
	if reply.Header["Location"] != nil {
		b.redactor(sent).maskHeader(reply.Header) // A protocol may follow it, and then quote where it went.
	}
	return reply, nil
}

func errCut() error {
	return refusal.New(protocol.UpstreamFailed,
		"The request was cut, as its lease ended or the issuer is stopping; it may have taken effect.")
}

// upstreamRequest builds a request that carries the secret, and returns the form in which it does.
func (b *Backend) upstreamRequest(
	ctx context.Context, out protocol.Request, value secret.Value,
) (_ *http.Request, sent secret.Value, err error) {
	body := out.Stream
	if body == nil {
		body = bytes.NewReader(out.Body)
	}
	target := cmp.Or(out.Base, b.config.Upstream) + out.Path
	req, err := http.NewRequestWithContext(ctx, out.Method, target, body) //nolint:gosec // The host is the config's.
	if err != nil {
		return nil, sent, err
	}
	req.URL.RawQuery = out.Query
	maps.Copy(req.Header, out.Header)
	req.Header.Set("Accept-Encoding", "identity")
	if out.Once && out.Stream == nil {
		// net/http resends a request if a reused connection closes, so give it a body that it cannot rewind. The
		// transfer encoding "identity" keeps an empty body from being sent as chunks.
		req.Body, req.GetBody = io.NopCloser(body), nil
		if len(out.Body) == 0 {
			req.TransferEncoding = []string{"identity"}
		}
	}
	switch c := &b.config; {
	case out.Anonymous:
	case out.BasicUser != "" && !strings.EqualFold(c.scheme(), "Basic"):
		value = secret.New(base64.StdEncoding.EncodeToString([]byte(out.BasicUser + ":" + value.Reveal())))
		req.Header.Set("Authorization", "Basic "+value.Reveal())
	case c.SecretQuery != "":
		// It is added only here, after parsing, so that no error quotes it.
		others := protocol.WithoutParameter(out.Query, c.SecretQuery)
		req.URL.RawQuery = strings.TrimPrefix(others+"&"+c.SecretQuery+"="+url.QueryEscape(value.Reveal()), "&")
	default:
		req.Header.Set(c.SecretHeader, strings.TrimSpace(c.scheme()+" "+value.Reveal()))
	}
	return req, value, nil
}

// describeNetworkError says why a request got no reply, without quoting anything that the server sent.
func describeNetworkError(err error) string {
	return cmp.Or(printable.NetworkCause(err), errNoReply).Error()
}

// wideCharset matches the character sets that do not encode ASCII text as ASCII bytes. The redactor would miss the
// secret in them.
var wideCharset = regexp.MustCompile(`(?i)charset\s*=\s*"?\s*(x-)?(cs)?(utf-?(7|16|32)|(iso-10646-)?ucs|unicode|ebcdic|ibm|cp0|cp[45]|cp1[01])`)

// withPlainBody returns the reply with its plainBody. If there is none, it closes the reply.
func withPlainBody(reply *http.Response) (*http.Response, error) {
	body, err := plainBody(reply)
	if err != nil {
		_ = reply.Body.Close() // Nothing of it is read.
		return nil, err
	}
	reply.Body = readCloser{body, reply.Body}
	return reply, nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// plainBody returns the reply's body as plain bytes, in which the redactor can find the secret. It refuses a reply for
// which that is not possible.
func plainBody(reply *http.Response) (io.Reader, error) {
	switch encoding := strings.ToLower(strings.Join(reply.Header["Content-Encoding"], ",")); {
	case reply.StatusCode < http.StatusOK || reply.StatusCode == http.StatusPartialContent:
		return nil, refusal.New(protocol.UpstreamFailed,
			"The upstream switched protocols or sent a range, which the gateway cannot redact.")
	case wideCharset.MatchString(strings.Join(reply.Header["Content-Type"], ",")):
	case encoding == "" || encoding == "identity":
		return reply.Body, nil
	case reply.ContentLength == 0 || reply.Request.Method == http.MethodHead || reply.StatusCode == http.StatusNotModified:
		reply.ContentLength = -1
		return http.NoBody, nil
	case encoding == "gzip":
		if body, err := gzip.NewReader(reply.Body); err == nil {
			reply.ContentLength = -1
			return body, nil
		}
	}
	return nil, refusal.New(protocol.UpstreamFailed, "The upstream's reply is in an encoding that the gateway cannot redact.")
}
