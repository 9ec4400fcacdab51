package git

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	branches    = "refs/heads/"
	tags        = "refs/tags/"
	maxRefBytes = 255
)

// isRefName applies the rules of git check-ref-format to a full name. It also refuses characters that do not print,
// since the name is shown to people.
func isRefName(name string) bool {
	if !strings.HasPrefix(name, "refs/") || len(name) > maxRefBytes || !utf8.ValidString(name) || strings.HasSuffix(name, ".") ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.ContainsAny(name, ` ~^:?*[\`) ||
		strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

func checkRefPattern(pattern string) error {
	if !isRefName(strings.Replace(pattern, "*", "x", 1)) {
		return fmt.Errorf("%.80q is not the name of a ref, with at most one *", pattern)
	}
	return nil
}

// matchesAny reports whether text fits one of the patterns. As in a refspec, a pattern's one * stands for any text,
// slashes included.
func matchesAny(patterns []string, text string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		before, after, wild := strings.Cut(pattern, "*")
		rest, starts := strings.CutPrefix(text, before)
		return pattern == text || wild && starts && strings.HasSuffix(rest, after)
	})
}
