package setting

import "strings"

// The lengths of a secret that the gateway sends upstream. Masking a shorter one would damage ordinary replies, and so
// give it away.
const (
	ShortestSecret = 8
	LongestSecret  = 16 << 10
)

// IsSendable reports whether a secret fits in a header, and can be masked in a reply.
func IsSendable(secret string) bool {
	return len(secret) >= ShortestSecret && len(secret) <= LongestSecret &&
		!strings.ContainsFunc(secret, func(r rune) bool { return r <= ' ' || r > '~' })
}
