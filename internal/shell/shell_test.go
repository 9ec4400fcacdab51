package shell_test

import (
	"os/exec"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/shell"
)

func TestQuote(t *testing.T) {
	for word, want := range map[string]string{
		"/usr/bin/issuer-1.2": "/usr/bin/issuer-1.2",
		"ana@example.com":     "ana@example.com",
		"":                    "''",
		"two words":           "'two words'",
		"it's":                `'it'\''s'`,
		"$HOME":               "'$HOME'",
		"`id`":                "'`id`'",
		"~":                   "'~'",
		"*":                   "'*'",
		"a=b":                 "'a=b'",
		"line\n":              "'line\n'",
		`a\b;"c"`:             `'a\b;"c"'`,
	} {
		got := shell.Quote(word)
		if got != want {
			t.Errorf("Quote(%q) = %s, want %s", word, got, want)
		}
		read, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '[%s]' "+got).Output() //nolint:gosec // Our own words.
		if err != nil || string(read) != "["+word+"]" {
			t.Errorf("sh read %s as %s (%v), want [%s]", got, read, err, word)
		}
	}
}
