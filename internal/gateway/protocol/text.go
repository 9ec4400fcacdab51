package protocol

import (
	"net/url"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

var tokenPattern = lazy.Regexp(`gw_(?:git_|k8s_)?[A-Z2-7]{26,}`)

// WithoutTokens returns text with whatever looks like a gateway's token taken out, as the audit log gets it.
func WithoutTokens(text string) string { return tokenPattern().ReplaceAllString(text, "[redacted]") }

// WithoutParameter removes a parameter from a percent-encoded query, in any letter case, and leaves the rest as it is
// written.
func WithoutParameter(query, name string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		written, _, _ := strings.Cut(pair, "=")
		decoded, err := url.QueryUnescape(written)
		return err == nil && strings.EqualFold(decoded, name)
	}), "&")
}

// IsRequestPath reports whether text is a percent-encoded path, with or without a query.
func IsRequestPath(text string) bool {
	_, err := url.ParseRequestURI(text)
	return err == nil && text[0] == '/' && !strings.ContainsAny(text, "# ")
}
