package gateway

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// shortestPart is the length from which any word inside a longer secret is masked by itself.
const shortestPart = 16

// namedPart matches a word that follows a label such as Bearer or password=. It is masked even if it is short.
var namedPart = lazy.Regexp(`(?i)(?:\b(?:bearer|token) +|(?:password|pwd|secret|token|key)["']?\s*[:=]\s*["']?)([^\s"',;&]+)`)

// maskOf returns a function that masks the secrets of an MCP server. Unlike a gateway's own secret, those of variables
// and headers may be any text.
func maskOf(secrets []secret.Value) func([]byte) {
	var texts []string
	for _, value := range secrets {
		for _, part := range partsOf(value.Reveal()) {
			if len(part) >= setting.ShortestSecret {
				texts = append(texts, spellingsOf(part)...)
			}
		}
	}
	// Mask the longest first: once a part has been masked, the whole no longer matches.
	slices.SortFunc(texts, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	var redactors []*redactor
	for _, text := range slices.Compact(texts) {
		redactors = append(redactors, newRedactor(secret.New(text)))
	}
	return func(text []byte) {
		for _, r := range redactors {
			r.mask(text)
		}
	}
}

// partsOf returns a secret, and what a server may quote of it if it is a URL, a header or a key of several lines.
func partsOf(text string) []string {
	parts := []string{text}
	for _, match := range namedPart().FindAllStringSubmatch(text, -1) {
		parts = append(parts, match[1])
	}
	words := strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"',;&?`, r) })
	if address, err := url.Parse(text); err == nil {
		password, _ := address.User.Password()
		parts, words = append(parts, password), append(words, address.User.Username())
	}
	for _, word := range words {
		_, value, _ := strings.Cut(word, "=")
		parts = append(parts, slices.DeleteFunc([]string{word, value}, func(part string) bool { return len(part) < shortestPart })...)
	}
	return parts
}

// spellingsOf returns a text, and the usual escapes of it that a redactor cannot read: those of spaces, control
// characters and all beyond ASCII.
func spellingsOf(text string) []string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return []string{text}
	}
	quoted := strconv.Quote(text)
	quoted = quoted[1 : len(quoted)-1]
	var ascii strings.Builder
	for _, unit := range utf16.Encode([]rune(quoted)) {
		if unit <= unicode.MaxASCII {
			ascii.WriteRune(rune(unit))
		} else {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		}
	}
	inQuery := url.QueryEscape(text)
	return []string{text, quoted, ascii.String(), inQuery, strings.ReplaceAll(inQuery, "+", "%20")}
}
