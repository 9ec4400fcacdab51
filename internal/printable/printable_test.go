package printable

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		`résumé "日本語" שלום 👍`:       `résumé "日本語" שלום 👍`,
		"\x1b[2J\u009b2J\x7f":       `\x1b[2J\u009b2J\x7f`,
		"a\r\nb\tc\u2028":           `a\r\nb\tc\u2028`,
		"gpj\u202e.exe\u2066":       `gpj\u202e.exe\u2066`,
		"a\u200b\u00a0\u3164\u2800": `a\u200b\u00a0\u3164\u2800`,
		"x\U000e0041\ufe0f":         `x\U000e0041\ufe0f`,
		"\xff\ufffd":                `\xff` + "\ufffd",
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%+q) = %q, want %q", text, got, want)
		}
	}
	if got := Text("a\r\nb\x1b"); got != "a\\r\nb\\x1b" {
		t.Errorf("Text gave %q", got)
	}
}

func FuzzNothingStaysHidden(f *testing.F) {
	f.Add("plain é \x1b \x7f \u009b \u202e \U000e0041 \\ \n \xff")
	f.Fuzz(func(t *testing.T, text string) {
		if line := Line(text); strings.ContainsFunc(line, IsHidden) || !utf8.ValidString(line) {
			t.Errorf("Line left %+q", line)
		}
		encoded, err := json.Marshal(text)
		if err != nil {
			t.Fatal(err)
		}
		safe := JSON(string(encoded))
		var back string
		if err := json.Unmarshal([]byte(safe), &back); err != nil || back != string([]rune(text)) || strings.ContainsFunc(safe, IsHidden) {
			t.Errorf("JSON gave %+q for %+q: %v", safe, text, err)
		}
	})
}

func TestInputMarksEveryLineBreak(t *testing.T) {
	// PostgreSQL ends a comment at a carriage return too.
	got := strings.Join(Input(`{"sql":"a -- b\rc -- d\\re\r\nf\n"}`, nil), "\n")
	if want := `"sql":
| a -- b\r
| c -- d\re\r
| f
| `; got != want {
		t.Errorf("the lines are\n%s", got)
	}
}
