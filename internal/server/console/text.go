package console

import (
	"fmt"
	"html/template"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

// shortTextRunes is how many characters of one text a list shows.
const shortTextRunes = 140

// safeHTML escapes untrusted text. It shows each hidden character as its code in a <mark> element, which the text
// itself cannot imitate, and wraps the whole in <bdi>, so that right-to-left text cannot reorder what is around it.
func safeHTML(s string) template.HTML {
	var b strings.Builder
	b.WriteString(`<bdi dir="ltr">`)
	start := 0
	for i, r := range s {
		if printable.IsHidden(r) {
			fmt.Fprintf(&b, `%s<mark title="A character that does not show">U+%04X</mark>`, template.HTMLEscapeString(s[start:i]), r)
			start = i + len(string(r))
		}
	}
	b.WriteString(template.HTMLEscapeString(s[start:]) + `</bdi>`)
	return template.HTML(b.String()) //nolint:gosec // Every part of s was escaped.
}

// safeLines is safeHTML for an argument that is shown whole. It breaks the line where the text does, after a mark.
func safeLines(s string) template.HTML {
	var lines []string
	for line := range strings.SplitSeq(strings.ReplaceAll(s, "\r\n", "\n"), "\n") {
		// A carriage return by itself may end a comment, as a line break does.
		lines = append(lines, strings.ReplaceAll(string(safeHTML(line)), "U+000D</mark>", "U+000D</mark><br>"))
	}
	return template.HTML(strings.Join(lines, `<mark title="A line break">↵</mark><br>`)) //nolint:gosec // Every line was escaped.
}

// withoutLayout removes the line breaks and tabs that an argument of type text may rightly hold.
var withoutLayout = strings.NewReplacer("\r\n", "", "\n", "", "\t", "")

// shortSafeHTML is safeHTML of the text's first shortTextRunes characters.
func shortSafeHTML(s string) template.HTML {
	if start := fmt.Sprintf("%.*s", shortTextRunes, s); start != s {
		return safeHTML(start + "…")
	}
	return safeHTML(s)
}

// spellOutHidden writes each hidden character as <U+XXXX>, for output that is not HTML.
func spellOutHidden(s string) string {
	var b strings.Builder
	for _, r := range s {
		if printable.IsHidden(r) {
			fmt.Fprintf(&b, "<U+%04X>", r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}
