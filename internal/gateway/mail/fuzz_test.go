package mail

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"mime/quotedprintable"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// startJudge returns a function that writes a message, and requires Python's email package to find in it the same
// recipients and subject, and no header but ours.
func startJudge(tb testing.TB) func(*testing.T, *Message) []byte {
	python := exec.Command(testenv.Tool(tb, "python3", "python=3.11.17"), "-I", "testdata/judge.py") //nolint:gosec // The test's own tool.
	python.Stderr = os.Stderr
	in, err := python.StdinPipe()
	expect.OK(tb, err)
	out, err := python.StdoutPipe()
	expect.OK(tb, err)
	expect.OK(tb, python.Start())
	tb.Cleanup(func() {
		expect.OK(tb, in.Close())
		expect.OK(tb, python.Wait())
	})
	verdicts := json.NewDecoder(out)
	return func(t *testing.T, m *Message) []byte {
		t.Helper()
		raw, err := m.Bytes()
		expect.OK(t, err)
		_, err = fmt.Fprintln(in, base64.StdEncoding.EncodeToString(raw))
		expect.OK(t, err)
		var seen struct {
			Names, To, Cc, Bcc []string
			Subject            string
		}
		expect.OK(t, verdicts.Decode(&seen))
		foreign := slices.ContainsFunc(seen.Names, func(name string) bool { return name != "MIME-Version" && !slices.Contains(kept, name) })
		if foreign || !slices.Equal(seen.To, m.To) || !slices.Equal(seen.Cc, m.Cc) || !slices.Equal(seen.Bcc, m.Bcc) || seen.Subject != m.subject {
			t.Fatalf("in %q, Python finds %+v", raw, seen)
		}
		header, _, _ := strings.Cut(string(raw), "\r\n\r\n")
		for line := range strings.SplitSeq(header, "\r\n") {
			if len(line) > 998 || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Fatalf("%q is no line for a header", line)
			}
		}
		return raw
	}
}

// checkParse reports whether raw is accepted. What is written for it must satisfy the judge, and be written the same
// when it is read again.
func checkParse(t *testing.T, judge func(*testing.T, *Message) []byte, raw []byte) bool {
	m, err := Parse(raw)
	if err != nil {
		return false
	}
	written := judge(t, m)
	if len(written)-len(m.body) > maxHeaderBytes {
		return true
	}
	m, err = Parse(written)
	expect.OK(t, err)
	if again, err := m.Bytes(); err != nil || !bytes.Equal(again, written) {
		t.Fatalf("%q became %q, and then %q: %v", raw, written, again, err)
	}
	return true
}

func FuzzParse(f *testing.F) {
	for _, examples := range []map[string]string{rewritten, refused} {
		for raw := range examples {
			f.Add([]byte(raw))
		}
	}
	judge := startJudge(f)
	f.Fuzz(func(t *testing.T, raw []byte) { checkParse(t, judge, raw) })
}

func FuzzCompose(f *testing.F) {
	f.Add("o'brien+x@example.com", strings.Repeat("Grüße ", 200), "One\n.\nBcc: eve@example.org \n"+strings.Repeat("é", 999), "<a@x>")
	f.Add("bob@example.com", "=?utf-8?q?a=0D=0A?=", "a=b", "")
	judge := startJudge(f)
	f.Fuzz(func(t *testing.T, to, subject, text, inReplyTo string) {
		m, err := Compose([]string{to}, subject, text, inReplyTo)
		if err != nil || !IsAddress(to) {
			return
		}
		_, body, _ := bytes.Cut(judge(t, m), []byte("\r\n\r\n"))
		decoded, err := io.ReadAll(quotedprintable.NewReader(bytes.NewReader(body)))
		if want := strings.ReplaceAll(text, "\n", "\r\n"); !strings.Contains(text, "\r") && (err != nil || string(decoded) != want) {
			t.Errorf("the text %q became %q: %v", text, decoded, err)
		}
	})
}

func TestSplicedMessages(t *testing.T) {
	judge, random := startJudge(t), rand.New(rand.NewPCG(1, 2)) //nolint:gosec // It is seeded, to repeat.
	examples := slices.Sorted(maps.Keys(rewritten))
	pieces := append(strings.Split(`,|;|:|(|)|<|>|"|\|@|.| |=?utf-8?q?|?=|=0A|eve@example.org|Bcc: |ü`, "|"), "\r\n", "\n", "\r", "\r\n ", "\t", "\u2028")
	accepted := 0
	for range 4000 {
		raw := examples[random.IntN(len(examples))]
		for range 1 + random.IntN(3) {
			at := random.IntN(len(raw) + 1)
			raw = raw[:at] + pieces[random.IntN(len(pieces))] + raw[at:]
		}
		if checkParse(t, judge, []byte(raw)) {
			accepted++
		}
	}
	if accepted < 500 {
		t.Errorf("only %d messages reached the judge", accepted)
	}
}
