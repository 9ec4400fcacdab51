package gateway

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

// chunks is a reply that arrives in reads of one size.
type chunks struct {
	text string
	size int
}

func (c *chunks) Read(p []byte) (int, error) {
	if c.text == "" {
		return 0, io.EOF
	}
	n := copy(p, c.text[:min(c.size, len(c.text))])
	c.text = c.text[n:]
	return n, nil
}

func redact(t testing.TB, value, text string, chunk int) string {
	t.Helper()
	var got strings.Builder
	if err := newRedactor(secret.New(value)).copy(func(p []byte) error { got.Write(p); return nil }, &chunks{text, chunk}); err != nil {
		t.Fatal(err)
	}
	return got.String()
}

func stars(text string) string { return strings.Repeat("*", len(text)) }

func TestAnEchoIsMaskedHoweverItIsEscapedAndCut(t *testing.T) {
	const value = `ab/c+"d<k??>=`
	inJSON := func(text string) string {
		quoted, _ := json.Marshal(text)
		return string(quoted[1 : len(quoted)-1])
	}
	for echo, masked := range map[string]bool{
		value: true, inJSON(value): true, url.QueryEscape(value): true, url.PathEscape(value): true, html.EscapeString(value): true,
		`ab\/c+\"d<k??>\u003d`: true, `ab/c&#43;"d<k??>=`: true, `ab/c%2B"d<k??>%3d`: true, `\x61b\057c\u{2B}"d<k??>=3D`: true,
		`ab&sol;c&plus;&QUOT;d&lt;k&#x3F;&#0063;&gt&equals;`: true, "YWIvYysiZDxrPz8+PQ": true, "YWIvYysiZDxrPz8-PQ": true, "YWIvYysiZDxrPz8%2BPQ": true,
		inJSON(inJSON(inJSON(value))): true, url.QueryEscape(url.QueryEscape(value)): true, inJSON(html.EscapeString(url.PathEscape(value))): true,

		`ab/c+"d<k??>`: false, `Ab/c+"d<k??>=`: false, `ab/c%2C"d<k??>=`: false, `ab/c&#44;"d<k??>=`: false, `ab/c+"d< k??>=`: false,
	} {
		// The word before the echo is longer than the buffer, and ends like the start of an escape.
		before := strings.Repeat("y", readSize+5000) + "%"
		want := before + echo + "x\n"
		if masked {
			want = before + stars(echo) + "x\n"
		}
		for _, chunk := range []int{1, 7, 1000, 1 << 20} {
			if got := redact(t, value, before+echo+"x\n", chunk); got != want {
				t.Errorf("%s in reads of %d became %s", echo, chunk, got[len(before):])
			}
		}
	}
}

func TestTheLongestSecretIsMaskedWithEveryCharacterEscaped(t *testing.T) {
	var value, echo strings.Builder
	for random := rand.New(rand.NewPCG(1, 1)); value.Len() < setting.LongestSecret; { //nolint:gosec // A repeatable test.
		c := '!' + random.Int32N(94)
		value.WriteRune(c)
		fmt.Fprintf(&echo, `\u%04x`, c)
	}
	if got := redact(t, value.String(), "("+echo.String()+")", 1000); got != "("+stars(echo.String())+")" {
		t.Errorf("%d bytes are masked, of %d", strings.Count(got, "*"), echo.Len())
	}
}

// escapeSome escapes about a third of the characters of text, each in a way of its own.
func escapeSome(random *rand.Rand, text string) string {
	formats := []string{`%%%02X`, `%%%02x`, `\u%04x`, `\u%04X`, `\x%02x`, `&#%d;`, `&#%03d;`, `&#x%X;`}
	var out strings.Builder
	for _, c := range text {
		if random.IntN(3) == 0 {
			fmt.Fprintf(&out, formats[random.IntN(len(formats))], c)
		} else {
			out.WriteRune(c)
		}
	}
	return out.String()
}

func FuzzRedactor(f *testing.F) {
	for seed := range uint64(40) {
		f.Add("the-real/mail+secret=", "key=", "&next", seed, uint8(seed))
		f.Add(`41%41\\&amp;\`, `%`, `"`, seed, uint8(seed))
		f.Add("abababab", "ab", "ab ab", seed, uint8(seed))
	}
	f.Fuzz(func(t *testing.T, value, before, after string, seed uint64, chunk uint8) {
		if len(value) < setting.ShortestSecret || len(value) > 200 || strings.ContainsFunc(value, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return
		}
		random, echo := rand.New(rand.NewPCG(seed, 0)), value //nolint:gosec // A repeatable test.
		for range seed % (maxLayers + 1) {
			echo = escapeSome(random, echo)
		}
		if len(echo) > bytesPerChar*len(value) {
			return
		}
		text := before + echo + after
		got := redact(t, value, text, int(chunk)+1)
		if len(got) != len(text) || got[len(before):][:len(echo)] != stars(echo) {
			t.Fatalf("%q became %q", text, got)
		}
		if whole := newRedactor(secret.New(value)).mask([]byte(text)); string(whole) != got {
			t.Fatalf("%q became %q in a body, and %q in a header", text, got, whole)
		}
	})
}

// BenchmarkRedactor shows that the rate does not fall with the reply's length.
func BenchmarkRedactor(b *testing.B) {
	const value = "the-real/mail+secret="
	for name, piece := range map[string]string{
		"JSON":        `{"id":42,"title":"A thread about the weather","url":"https://example.com/t?id=42&x=a%20b"},`,
		"near misses": value[:len(value)-1], "backslashes": `\`, "nested escapes": "%25%32%35",
	} {
		for _, size := range []int{64 << 10, 640 << 10} {
			for _, chunk := range []int{1, readSize} {
				text := strings.Repeat(piece, size/len(piece))
				b.Run(fmt.Sprintf("%s/%dKiB/reads of %d", name, size>>10, chunk), func(b *testing.B) {
					b.SetBytes(int64(len(text)))
					for b.Loop() {
						redact(b, value, text, chunk)
					}
				})
			}
		}
	}
}
