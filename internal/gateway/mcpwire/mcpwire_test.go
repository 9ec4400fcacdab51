package mcpwire

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

const events = "text/event-stream; charset=utf-8"

// shout puts each message into capitals on one line, and drops one.
func shout(message []byte) ([]byte, error) {
	if string(message) == "drop" {
		return nil, nil
	}
	return bytes.ToUpper(bytes.Join(bytes.Fields(message), []byte(" "))), nil
}

func TestEditing(t *testing.T) {
	long := strings.Repeat("x", 100)
	for _, c := range []struct{ kind, from, want, fault string }{
		{"lines", "\ufeffa\r\n\ndrop\nb", "A\nB\n", ""},
		{"lines", "a\n" + long + "\nb\n", "A\n", "too large"},
		{"application/json", "{\n\na}\n", "{ A}\n", ""},
		{events, ": hello\r\n\r\nid: 1\r\ndata: a\r\ndata:b\r\n\r\ndata: drop\n\nevent: message\ndata: c", ": hello\n\nid: 1\ndata: A B\n\n\nevent: message\ndata: C\n\n", ""},
		{events, strings.Repeat("data: a\n", 20), "", "too large"},
	} {
		editor, from := Editor{Edit: shout, Limit: 64}, iotest.OneByteReader(strings.NewReader(c.from))
		edited := editor.Body(from, c.kind)
		if c.kind == "lines" {
			edited = editor.Lines(from)
		}
		if got, err := io.ReadAll(edited); string(got) != c.want || errors.Is(err, ErrTooLarge) != (c.fault != "") {
			t.Errorf("%q: got %q, %v; want %q", c.from, got, err, c.want)
		}
	}
}

func TestLargeMessages(t *testing.T) {
	large := "data: " + strings.Repeat("x", 2*SmallMessage) + "\n\n"
	passed := false
	got, err := io.ReadAll(Editor{Edit: shout, Limit: 64, PassLarge: func() { passed = true }}.Body(strings.NewReader("data: a\n\n"+large), events))
	if err != nil || !passed || string(got) != "data: A\n\n"+large {
		t.Errorf("got %.40q, %v", got, err)
	}
	noRoom := errors.New("no room")
	got, err = io.ReadAll(Editor{Edit: shout, Limit: len(large), Grow: func() error { return noRoom }}.Body(strings.NewReader("data: a\n\n"+large), events))
	if !errors.Is(err, noRoom) || string(got) != "data: A\n\n" {
		t.Errorf("got %.40q, %v", got, err)
	}
}

// FuzzEvents requires that no data passes but what Edit has returned.
func FuzzEvents(f *testing.F) {
	f.Add("id: 1\ndata: a\ndata\n\n: x\r\ndata:b\r\n\r\n")
	f.Add("event: a\rdata: b\n\n")
	f.Fuzz(func(t *testing.T, stream string) {
		got, _ := io.ReadAll(Editor{Edit: func([]byte) ([]byte, error) { return []byte("edited"), nil }, Limit: 1 << 10}.Body(strings.NewReader(stream), events))
		for line := range strings.FieldsFuncSeq(string(got), func(r rune) bool { return r == '\n' || r == '\r' }) {
			if strings.HasPrefix(line, "data:") && line != "data: edited" {
				t.Errorf("%q passed", line)
			}
		}
	})
}
