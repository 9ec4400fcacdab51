package mcpimport

import (
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// shortestSecret is the length of the shortest secret that the gateway can redact.
const shortestSecret = 8

var (
	// secretName matches the names of variables, headers, parameters and flags that carry secrets.
	secretName = lazy.Regexp(`(?i)(token|secret|password|passwd|passphrase|credentials?|cookie|authorization|` +
		`(api|access|private)[_-]?key|(^|[_.-])(key|pat|pass|pwd|auth|dsn|sig))([_.-]?(id|value|\d+))?$`)
	// secretText matches the tokens of well-known services, and a secret that is named inside a longer text.
	secretText = lazy.Regexp(`\b(gh[pousr]_|github_pat_|glpat-|xox[a-z]-|sk-|[sr]k_(live|test)_|` +
		`lin_api_|ntn_|sbp_|figd_|AKIA|AIza|eyJ)[\w.-]{12,}|` +
		`-----BEGIN|(?i:\bbearer \S{8}|\b(password|pwd)=[^;& ])|` +
		`(?i:(token|secret|password|(api|access|private)[_-]?key)["']?\s*[:=]\s*["']?[^\s"',;&]{8})`)
	longWord = lazy.Regexp(`[A-Za-z0-9+_]{24,}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}`)
	// notASecret matches a switch, a scheme or a small number, which is no secret whatever its name says.
	notASecret = lazy.Regexp(`(?i)^(true|false|yes|no|on|off|none|basic|bearer|oauth2?|\d{0,5})$`)
)

// isSecret reports whether a named value should be kept as a secret. When in doubt it says yes: the only cost
// is that the value is masked in results.
func (x *expander) isSecret(name, value string) bool {
	switch {
	case slices.ContainsFunc(x.opts.Secrets, func(given string) bool { return strings.EqualFold(given, name) }):
		return true
	case notASecret().MatchString(value),
		filepath.IsAbs(value) && exists(filepath.Dir(value)) && (exists(value) || filepath.Dir(value) != "/"):
		return false
	case secretName().MatchString(name) || holdsSecret(value):
		return true
	}
	// An id looks as random as a token does.
	isID := strings.HasSuffix(strings.ToLower(name), "id")
	return !isID && (looksRandom(value) || x.refersToSecret(value))
}

// refersToSecret reports whether a text has the value of an input, or of a variable that is named like a secret.
func (x *expander) refersToSecret(text string) bool {
	values := slices.Clone(x.inputs)
	for name, value := range x.variables {
		if secretName().MatchString(name) && name != "PWD" {
			values = append(values, value)
		}
	}
	return slices.ContainsFunc(values, func(value string) bool {
		return len(value) >= shortestSecret && strings.Contains(text, value)
	})
}

// lostSecret names a secret that is written in the entry and that u does not have, or returns "". The import keeps no
// backup, so such a secret would be gone.
func (x *expander) lostSecret(u *upstream) string {
	isKept := func(text string) bool {
		return reference().MatchString(text) || slices.ContainsFunc(u.secretTexts(), func(moved string) bool {
			return strings.Contains(text, moved) || strings.Contains(moved, text)
		})
	}
	for _, key := range []string{"env", "headers", "http_headers"} {
		members, _ := x.entry.Keys[key].(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if text, _ := members[name].(string); x.isSecret(name, text) && !isKept(text) {
				return name
			}
		}
	}
	args, _ := x.entry.Keys["args"].([]any)
	for _, arg := range args {
		if text, _ := arg.(string); u.command == nil && holdsSecret(text) && !isKept(text) {
			return "args"
		}
	}
	return ""
}

// holdsSecret reports whether a text surely has a secret in it.
func holdsSecret(text string) bool {
	if address, err := url.Parse(text); err == nil && address.Host != "" {
		if _, hasPassword := address.User.Password(); hasPassword {
			return true
		}
		for name := range address.Query() {
			if secretName().MatchString(name) {
				return true
			}
		}
	}
	return secretText().MatchString(text)
}

func looksRandom(text string) bool {
	return slices.ContainsFunc(longWord().FindAllString(text, -1), func(word string) bool {
		return strings.ContainsAny(word, "0123456789") && strings.Trim(word, "0123456789") != ""
	})
}
