package vaultclient

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/secret"
)

// failure is an error whose message is our own sentence. Vault's text can quote SQL and connection strings, so it is
// kept as a secret, only for Mentions to search.
type failure struct {
	status   int
	sentence string
	text     secret.Value
	cause    error
}

func (f *failure) Error() string { return f.sentence }
func (f *failure) Unwrap() error { return f.cause }

// Status returns the HTTP status with which Vault refused a request, or else 0.
func Status(err error) int {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.status
	}
	return 0
}

// NoReply reports whether a request failed without a whole answer from Vault.
func NoReply(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.status == 0
}

// Mentions reports whether Vault's own text for err contains phrase.
func Mentions(err error, phrase string) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && strings.Contains(f.text.Reveal(), phrase)
}

// Denied reports whether Vault refused because the token's policy lacks the path, and not because the token is
// invalid.
func Denied(err error) bool { return Status(err) == http.StatusForbidden && !invalidToken(err) }

func invalidToken(err error) bool {
	return Status(err) == http.StatusForbidden && Mentions(err, "invalid token")
}

// refused reports whether Vault rejected the request itself, so that repeating it with the same token cannot help.
func refused(err error) bool {
	return Status(err) == http.StatusBadRequest || Status(err) == http.StatusForbidden
}

func explain(err error, path string) error {
	reply, ok := errors.AsType[*api.ResponseError](err)
	if !ok {
		return explainTransport(err)
	}
	f := &failure{status: reply.StatusCode, text: secret.New(strings.Join(reply.Errors, "\n"))}
	switch {
	case Mentions(f, "Vault is sealed"):
		f.sentence = "Vault is sealed; unseal it"
	case Mentions(f, "HTTP request to an HTTPS server"):
		f.sentence = "Vault expects TLS; write address with https"
	case invalidToken(f):
		f.sentence = "the issuer's Vault token is wrong, expired or revoked; give it a new one, and check namespace"
	case f.status == http.StatusForbidden:
		f.sentence = fmt.Sprintf("Vault denied %s; allow it in the token's policy, as `issuer setup vault` prints it", path)
	case f.status == http.StatusNotFound:
		f.sentence = fmt.Sprintf("Vault has nothing at %s; check the mount and namespace", path)
	case f.status == http.StatusTooManyRequests:
		f.sentence = "Vault is limiting requests; try again, or raise its quota"
	default:
		f.sentence = fmt.Sprintf("Vault answered %s with status %d; its log has the cause", path, f.status)
	}
	return f
}

// explainTransport describes a request that got no reply.
func explainTransport(err error) error {
	cause := printable.NetworkCause(err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](cause)
	op, _ := errors.AsType[*net.OpError](cause)
	switch {
	case untrusted:
		return &failure{sentence: "Vault's certificate is not trusted for this address; " +
			"set ca_file, and check the host name"}
	case op != nil && op.Op == "dial":
		return &failure{sentence: "Vault cannot be reached; check address, and that Vault is running", cause: op}
	case errors.Is(cause, context.Canceled), errors.Is(cause, context.DeadlineExceeded):
		return &failure{sentence: "Vault did not answer in time; check its health and its database's", cause: cause}
	}
	return &failure{sentence: "the connection to Vault broke before a reply; check address, and any proxy before Vault"}
}
