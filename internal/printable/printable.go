// Package printable makes text that others chose safe to show. In an agent's text, characters
// that control a terminal, are invisible or change the direction of writing become escapes, so
// that what a person reads is what was sent. Of a network error, it keeps only the part that
// cannot quote a server's reply.
package printable

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Line returns s as one line with nothing hidden in it.
func Line(s string) string {
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case IsHidden(r):
			out.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		default:
			out.WriteRune(r)
		}
		s = s[size:]
	}
	return out.String()
}

// Text is Line for each line of s. An agent's line breaks could forge a line of
// output, so use it only where the lines are the program's own.
func Text(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

// JSON returns an encoded document with its hidden characters escaped. It decodes
// to the same value.
func JSON(document string) string {
	var out strings.Builder
	for _, r := range document {
		// The JSON encoder has already escaped the control characters in strings. Any that remain are indentation.
		if r < unicode.MaxASCII || !IsHidden(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// IsHidden reports whether r is a control character, is drawn as nothing, passes for a space, or changes the
// direction of writing. That includes some letters, marks and symbols that unicode.IsPrint accepts.
func IsHidden(r rune) bool {
	const blankBraille = '\u2800'
	return !unicode.IsPrint(r) || r == blankBraille || unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
}

// Cut returns the first most bytes of text, without those that are not UTF-8, such as half of a last character.
func Cut(text string, most int) string {
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}
