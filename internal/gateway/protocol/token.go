package protocol

import "github.com/jitissuer/jit-issuer/internal/lazy"

var tokenPattern = lazy.Regexp(`gw_(?:git_|k8s_)?[A-Z2-7]{26,}`)

// WithoutTokens returns text with whatever looks like a gateway's token taken out, as the audit log gets it.
func WithoutTokens(text string) string { return tokenPattern().ReplaceAllString(text, "[redacted]") }
