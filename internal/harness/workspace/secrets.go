package workspace

import (
	"regexp"
	"slices"
	"strings"
)

const secretWords = `token|secret|passw(or)?d|passphrase|(api|access|private)[_-]?key|[_-](key|auth|pass|pat)\b|authident|authorization`

var (
	secretName = regexp.MustCompile(`(?i)` + secretWords)
	// secretText matches a value given to a secret's name, and the common ways to put one on a command line.
	secretText = regexp.MustCompile(`(?i)(` + secretWords + `)s?\w*["']?[ \t]*[=:][ \t]*\S|\bbearer\s+\S|--(token|password)\s+\S` +
		`|\s(-u|--user)\s*\S+:\S|\b(gh[pousr]_|github_pat_|glpat-|npm_)\w{16}`)
	// address matches a URL, and captures its scheme, its login and the rest.
	address = regexp.MustCompile(`(?i)\b([a-z][a-z0-9+.-]*://)(?:([^/\s"']*)@)?([^\s,|"']*)`)
	longHex = regexp.MustCompile(`^[0-9a-fA-F]{32,}$`)
)

// holdsSecret reports whether text seems to hold a secret. It cannot know one that has an innocent name.
func holdsSecret(text string) bool {
	public, ok := withoutLogins(text)
	return !ok || public != text
}

// withoutLogins takes the logins out of the URLs in text. It fails if text seems to hold a secret besides.
func withoutLogins(text string) (public string, ok bool) {
	ok = true
	public = address.ReplaceAllStringFunc(text, func(url string) string {
		parts := address.FindStringSubmatch(url)
		scheme, login, rest := parts[1], parts[2], parts[3]
		if !strings.EqualFold(scheme, "file://") {
			// An @ after a colon is left of a password that has a slash in it.
			host, _, _ := strings.Cut(rest, "/")
			ok = ok && !strings.Contains(rest, "?") && !slices.ContainsFunc(strings.Split(rest, "/"), looksRandom) &&
				(!strings.Contains(host, ":") || !strings.Contains(rest, "@"))
		}
		if strings.HasSuffix(scheme, "ssh://") && !strings.Contains(login, ":") {
			return url
		}
		return scheme + rest
	})
	return public, ok && !secretText.MatchString(public)
}

// looksRandom reports whether a part of a URL's path could be a token, which is where some registries want it.
func looksRandom(part string) bool {
	has := func(low, high rune) bool {
		return strings.ContainsFunc(part, func(r rune) bool { return low <= r && r <= high })
	}
	return longHex.MatchString(part) || len(part) >= 16 && has('a', 'z') && has('A', 'Z') && has('0', '9')
}
