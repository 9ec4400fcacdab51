package gateway

import (
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

const refusalHeader = "Gateway-Refusal"

var (
	headerName = lazy.Regexp(`^[A-Za-z][A-Za-z0-9-]{0,99}$`)

	// requestHeaders are forwarded upstream under every grant, because none of them can change what a request does.
	requestHeaders = []string{"Accept", "Accept-Language", "If-Match", "If-Modified-Since", "If-None-Match", "If-Unmodified-Since", "User-Agent"}

	// replyHeaders are passed on to the agent, as are the headers about rate limits.
	replyHeaders = []string{
		"Content-Disposition", "Content-Language", "Content-Type", "Etag", "Last-Modified", "Link", "Location",
		"Mcp-Session-Id", "Request-Id", "Retry-After", "X-Request-Id",
	}

	// overrideHeaders make some servers act on another method or path than the request's.
	overrideHeaders = []string{"X-Http-Method", "X-Http-Method-Override", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url"}

	// ownHeaders are controlled by the gateway alone. Among them, Range could split the secret between two replies,
	// and an encoding could hide it from the redactor.
	ownHeaders = []string{
		"Accept-Encoding", "Authorization", "Connection", "Content-Encoding", "Content-Length", "Cookie", "Dpop", "Expect", "Forwarded", refusalHeader,
		"Host", "If-Range", "Keep-Alive", "Range", "Set-Cookie", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
	}
)

// reserved reports whether a header is one that neither the config nor a grant may name. name must be in canonical
// form.
func reserved(name string) bool {
	return slices.Contains(ownHeaders, name) || slices.Contains(overrideHeaders, name) ||
		strings.HasPrefix(name, "Proxy-") || strings.HasPrefix(name, "X-Forwarded-")
}

func (c *Config) forwardsReplyHeader(name string) bool {
	return slices.Contains(replyHeaders, name) || slices.Contains(c.ReplyHeaders, name) ||
		strings.HasPrefix(strings.TrimPrefix(name, "X-"), "Ratelimit")
}
