package harness

import "strings"

// ShellQuote quotes text so that sh reads it as one word.
func ShellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
