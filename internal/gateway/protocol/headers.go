package protocol

import (
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// RefusalHeader holds the reason of a refusal. It is never passed on from the upstream, so a client can tell the
// gateway's refusals from the upstream's.
const RefusalHeader = "Gateway-Refusal"

// ConnectHeader holds the link of a refusal that asks for an account. It too is never the upstream's.
const ConnectHeader = "Gateway-Connect-Url"

var (
	headerName = lazy.Regexp(`^[A-Za-z][A-Za-z0-9-]{0,99}$`)

	// overrideHeaders make some servers act on another method or path than the request's.
	overrideHeaders = []string{"X-Http-Method", "X-Http-Method-Override", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url"}

	// ownHeaders are controlled by the gateway alone. Among them, Range could split the secret between two replies,
	// and an encoding could hide it from the redactor.
	ownHeaders = []string{
		"Accept-Encoding", "Authorization", "Connection", "Content-Encoding", "Content-Length", "Cookie", "Dpop", "Expect",
		"Forwarded", "Host", "If-Range", "Keep-Alive", "Range", "Set-Cookie", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
		RefusalHeader, ConnectHeader,
	}
)

// IsHeaderName reports whether text is a plain name for a header.
func IsHeaderName(text string) bool { return headerName().MatchString(text) }

// IsOverride reports whether a header could change a request's method or path. name must be in canonical form.
func IsOverride(name string) bool { return slices.Contains(overrideHeaders, name) }

// IsReserved reports whether a header is one that neither the config nor a grant may name. name must be in canonical
// form.
func IsReserved(name string) bool {
	return slices.Contains(ownHeaders, name) || IsOverride(name) ||
		strings.HasPrefix(name, "Proxy-") || strings.HasPrefix(name, "X-Forwarded-")
}
