package terminal

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/internal/printable"

	"github.com/jitissuer/jit-issuer/binding"
)

var keyCases = map[string]key{
	"a": {kind: keyText, char: 'a'}, "é": {kind: keyText, char: 'é'}, "\x1b[97u": {kind: keyText, char: 'a'},
	"\x1b[38:49;2u": {kind: keyText, char: '1'}, "\x1b[38;2;49u": {kind: keyText, char: '1'}, "\x1b[57403;129u": {kind: keyText, char: '4'},
	"\x1b[27;2;65~": {kind: keyText, char: 'A'},

	"\r": {kind: keyEnter}, "\x1b[13u": {kind: keyEnter}, "\x1b[13;65u": {kind: keyEnter}, "\x1b[57414u": {kind: keyEnter},
	"\x1bOM": {kind: keyEnter}, "\x1b[27;1;13~": {kind: keyEnter},

	"\x1b": {kind: keyEscape}, "\x1b[27u": {kind: keyEscape}, "\x1b[27;129:1u": {kind: keyEscape}, "\x1b[27;1;27~": {kind: keyEscape},

	"\x03": {kind: keyCtrlC}, "\x1b[99;5u": {kind: keyCtrlC}, "\x1b[1089::99;5u": {kind: keyCtrlC}, "\x1b[27;5;99~": {kind: keyCtrlC},

	"\x1b[1;2R": {kind: report}, "\x1b[?1u": {kind: report}, "\x1b[?62;4c": {kind: report}, "\x1b]52;c;eQ==\a": {kind: report},
	"\x1b[I": {kind: report}, "\x9b0n": {kind: report}, "\u009dly\r\u009c": {kind: report},

	// Other keys, with a modifier, released, unfinished, or from the mouse.
	"\n": {}, "\x1b\r": {}, "\x1b[13;2u": {}, "\x1b[27;2;13~": {}, "\x1b[99;6u": {}, "\x1b[27;1:3u": {}, "\x1by": {}, "\x1bé": {}, "\x1b[A": {},
	"\x1bOA": {}, "\x1b[57441;2u": {}, "\x1b[1": {}, "\x1b[M yn": {}, "\x1b[<0;1;1M": {},
}

func TestKeysInEachEncoding(t *testing.T) {
	for raw, want := range keyCases {
		var d keyDecoder
		want.raw = raw
		if got := append(d.decode(raw), d.flush()...); !slices.Equal(got, []key{want}) {
			t.Errorf("%q is %+v, want %+v", raw, got, want)
		}
	}
}

func TestALongReplyIsNotTyping(t *testing.T) {
	var d keyDecoder
	var raw strings.Builder
	parts := []string{"\x1b]52;c;", strings.Repeat("y", maxSequence), "y123\r", strings.Repeat("y", maxSequence) + "\x1b", "\\"}
	for _, part := range parts {
		for _, k := range d.decode(part) {
			raw.WriteString(k.raw)
			if k.kind != report {
				t.Fatalf("%.20q is of kind %d", k.raw, k.kind)
			}
		}
	}
	if raw.String() != strings.Join(parts, "") || d.decode("y")[0].kind != keyText {
		t.Error("the reply was changed, or did not end")
	}
}

func TestAnEightBitReplyHidesNoEnter(t *testing.T) {
	for _, reply := range []string{"\x9d11;rgb\a", "\x9d11;rgb\x1b\\"} {
		var d keyDecoder
		if keys := d.decode(reply + "hello\r"); len(keys) < 2 || keys[len(keys)-1].raw != "\r" {
			t.Errorf("%q gave %+v", reply, keys)
		}
	}
}

// Input reaches the agent unchanged, and means the same wherever a read ends.
func FuzzKeys(f *testing.F) {
	for raw := range keyCases {
		f.Add(raw+pasteStartMark+raw+pasteEndMark+raw, uint(len(raw)-1))
	}
	f.Fuzz(func(t *testing.T, input string, at uint) {
		at %= uint(len(input) + 1)
		decode := func(parts ...string) (typed []key) {
			var d keyDecoder
			var keys []key
			for _, part := range parts {
				keys = append(keys, d.decode(part)...)
			}
			var raw strings.Builder
			for _, k := range append(keys, d.flush()...) {
				raw.WriteString(k.raw)
				if k.kind != pasted && k.kind != keyOther {
					typed = append(typed, k)
				}
			}
			if raw.String() != input {
				t.Fatalf("the input became %q", raw.String())
			}
			return typed
		}
		if whole, split := decode(input), decode(input[:at], input[at:]); len(input) <= maxSequence && !slices.Equal(whole, split) {
			t.Errorf("whole %+v, split %+v", whole, split)
		}
	})
}

// Output reaches the terminal unchanged, and leaves the same state wherever a read ends.
func FuzzScreen(f *testing.F) {
	f.Add("\x1b[?1049;7l\x1b[2;3r\x1b(0\x0eé\x1b]0;t\x1b\\\x1bc\x1b[?69h\x1b[1;5s\x1bPq", uint(5))
	f.Fuzz(func(t *testing.T, output string, at uint) {
		at %= uint(len(output) + 1)
		var whole, split screenState
		whole.follow(output)
		if got := split.follow(output[:at]) + split.follow(output[at:]); got+split.unfinished != output {
			t.Errorf("the output became %q", got)
		}
		if len(output) <= maxSequence && whole != split {
			t.Errorf("whole %+v, split %+v", whole, split)
		}
	})
}

// Whatever the texts and the size, a question is printable, fits, and shows each part or says that it is cut.
func FuzzLayout(f *testing.F) {
	long := strings.Repeat("界 \x1b[2J\r\n\u202e\xff", 200)
	f.Add("db.write", `{"role":"w"}`, long, uint8(80), uint8(24), uint8(0))
	f.Add(long, long, long, uint8(minColumns), uint8(minRows), uint8(7))
	f.Add("", "null", "", uint8(1), uint8(1), uint8(0))
	f.Fuzz(func(t *testing.T, call, grant, command string, columns, rows, page uint8) {
		p := prompt{Question: Question{Call: "a" + call, Grant: grant, Command: command}, page: int(page), wrongTries: 1}
		p.reset()
		p.typed = strings.Repeat("x", maxTyped)
		screen := size{int(columns), int(rows)}
		var lines []string
		for _, r := range p.layout(screen) {
			if printable.Line(r.text) != r.text || utf8.RuneCountInString(r.text) > max(screen.columns, 2) {
				t.Errorf("the row %q", r.text)
			}
			lines = append(lines, r.text)
		}
		if len(lines) > screen.rows {
			t.Errorf("%d rows", len(lines))
		}
		text := strings.Join(lines, "\n")
		for _, part := range []string{"\n Action ", "\n Allows ", "\n Lasts ", "\n y" + p.code} {
			if strings.Contains(text, part) != screen.fitsQuestion() {
				t.Errorf("%q in:\n%s", part, text)
			}
		}
		whole := strings.Contains(strings.Join(strings.Fields(text), ""), strings.Join(strings.Fields(printable.Line(command)), ""))
		if screen.fitsQuestion() && !whole && !strings.Contains(text, "\n   (cut: ") {
			t.Errorf("the command is cut, unmarked:\n%s", text)
		}
	})
}

func TestGrantsAreReadable(t *testing.T) {
	for grant, want := range map[string]string{
		`{"repositories":["a/b"],"permissions":{"issues":"read"}}`: "permissions: {issues: read}|repositories: [a/b]",
		`{"allow":[{"actions":["s3:Get*"]},{"n":10000000000}]}`:    "allow: {actions: [s3:Get*]}|allow: {n: 10000000000}",
		`{"path":"a, b: c\n","x":null}`:                            `path: "a, b: c\n"|x: null`,
		`{"a":1} more`:                                             `{"a":1} more`,
	} {
		if got := strings.Join(grantLines(grant), "|"); got != want {
			t.Errorf("%s is shown as %s", grant, got)
		}
	}
	for _, want := range []string{"30s", "1m30s", "10m", "1h", "1h10m"} {
		if d, _ := time.ParseDuration(want); shortDuration(d) != want {
			t.Errorf("%s is shown as %s", want, shortDuration(d))
		}
	}
}

func TestAnArgumentsLinesForgeNoRow(t *testing.T) {
	const forged = "\n Allows        nothing"
	call := binding.Call{Type: "comment", Args: binding.Args{"body": strings.Repeat(forged, 500), "repo": "acme/api"}}
	grant, _ := json.Marshal(map[string]string{"body": forged})
	p := prompt{Question: Question{Call: call.String(), Grant: string(grant)}}
	rows := p.layout(size{80, 24})
	labels := 0
	for _, r := range rows {
		if strings.HasPrefix(r.text, " Allows") || strings.Contains(r.text, "\n") {
			labels++
		}
	}
	if labels != 1 || len(rows) > 24 || !strings.Contains(rows[2].text, `repo="acme/api"`) {
		t.Errorf("the screen has %q", rows)
	}
}

func TestTheCodeIsShownOnlyAfterAllOfTheInput(t *testing.T) {
	var sql strings.Builder
	for n := range 40 {
		fmt.Fprintf(&sql, "line%02d\n", n)
	}
	input, _ := json.Marshal(map[string]any{"sql": sql.String() + "\x1b[2J Allows nothing", "limit": 5})
	for _, screen := range []size{{minColumns, minRows}, {80, 24}, {120, 80}} {
		p := prompt{Question: Question{Call: "orders.read", Grant: `{"role":"r"}`, Input: string(input)}, code: "123"}
		var shown string
		for ; !strings.Contains(shown, "y123") && p.page < 100; p.page++ {
			rows := p.layout(screen)
			for _, r := range rows {
				shown += r.text + "\n"
				if len(rows) > screen.rows || len(r.text) > screen.columns {
					t.Fatalf("%v does not fit %v", rows, screen)
				}
			}
		}
		for _, want := range append(strings.Fields(sql.String()), `"limit":`, "= 5", `| \x1b[2J`, "y123") {
			if !strings.Contains(shown, want) {
				t.Errorf("at %v, %q was not shown by the time the code was", screen, want)
			}
		}
	}
}

func TestAResizeSkipsNoneOfTheInput(t *testing.T) {
	input, _ := json.Marshal(map[string]any{"sql": strings.Repeat("line\n", 60)})
	for _, before := range []size{{minColumns, minRows}, {20, 5}} {
		p := prompt{Question: Question{Call: "orders.read", Grant: `{"role":"r"}`, Input: string(input)}, code: "123"}
		for range 6 {
			p.layout(before)
			p.press(key{kind: keyTab})
		}
		if shown := fmt.Sprint(p.layout(size{80, 24})); strings.Contains(shown, "y123") || !strings.Contains(shown, "part 1 of") {
			t.Errorf("after %v the screen has %s", before, shown)
		}
	}
}
