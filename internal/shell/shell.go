// Package shell writes words for a POSIX shell to read.
package shell

import (
	"regexp"
	"strings"
)

// plainWord leaves out "=": a command's first word that holds one is read as an assignment.
var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-]+$`)

// Quote returns word in a form that sh reads as that one word, with nothing expanded.
// A word that needs no quotes gets none.
func Quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
