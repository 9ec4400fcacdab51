package gateway

import (
	"bytes"
	"encoding/base64"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	// A reply's buffer starts at firstRead, and grows until it has room for a read of readSize.
	firstRead = 4 << 10
	readSize  = 32 << 10
	// An echo that is split between reads is found if it takes up to bytesPerChar for each character of the secret,
	// and longestEcho in all.
	bytesPerChar = 64
	longestEcho  = 8 * setting.LongestSecret
)

// redactor overwrites each echo of a secret with as many asterisks, so that Content-Length stays correct. Any of the
// secret's characters may be escaped, each in its own way (see unescaper). Each place in a reply is tried once as an
// echo's start, so the time is linear in the reply's length however it is cut into reads. It is for one goroutine.
type redactor struct {
	// forms are the secret and its parts, each as it is and in base64. None holds a space or a control character.
	forms []string
	// firsts and seconds say which bytes can be an echo's first and second. Each form has a bit, and escapes have one
	// more. So most places in a reply cost two look-ups.
	firsts, seconds [256]uint16
	// window is the length of the longest echo that is found across reads.
	window int

	unescaper
	ends, nextEnds []int
}

// redactor returns the redactor for the secret as it was sent. The user that the gateway adds for git is no secret,
// and masking it would damage a ref or a pack that has that text.
func (b *Backend) redactor(sent secret.Value) *redactor { return newRedactor(sent, b.config.Git.User) }

// newRedactor returns a redactor for a secret of two characters or more. public lists parts of it that are not masked.
func newRedactor(value secret.Value, public ...string) *redactor {
	r := &redactor{}
	parts := slices.DeleteFunc(basicParts(value.Reveal()), func(part string) bool { return slices.Contains(public, part) })
	for _, text := range append(parts, value.Reveal()) {
		raw := []byte(text)
		r.forms = append(r.forms, text, base64.RawStdEncoding.EncodeToString(raw), base64.RawURLEncoding.EncodeToString(raw))
	}
	r.forms = slices.Compact(r.forms)
	const escapeBit = 1 << 15
	for _, c := range allEscapes().edges {
		r.firsts[c], r.seconds[c] = escapeBit, math.MaxUint16
		edges := allEscapes().child(c).edges
		for _, second := range slices.Concat(edges, bytes.ToUpper(edges)) {
			r.seconds[second] |= escapeBit
		}
	}
	for i, form := range r.forms {
		r.firsts[form[0]] |= 1 << i
		r.seconds[form[1]] |= 1 << i
		r.window = max(r.window, min(bytesPerChar*len(form), longestEcho))
	}
	return r
}

// basicParts returns the user name and the password if the secret is a Basic auth value, since either may be the API
// key. Short ones are left out, because masking them would also mask ordinary words.
func basicParts(text string) []string {
	plain, err := base64.StdEncoding.DecodeString(text)
	user, password, isBasic := strings.Cut(string(plain), ":")
	if err != nil || !isBasic {
		return nil
	}
	return slices.DeleteFunc([]string{user, password}, func(part string) bool {
		return len(part) < 8 || strings.ContainsFunc(part, func(r rune) bool { return r <= ' ' || r > '~' })
	})
}

// mask overwrites the secret in p, and returns p.
func (r *redactor) mask(p []byte) []byte {
	r.maskStart(p, len(p), 0)
	return p
}

func (r *redactor) maskHeader(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			values[i] = string(r.mask([]byte(value)))
		}
	}
}

// maskStart masks text[:n], and only reads the rest. The first covered bytes belong to an echo that began earlier. It
// returns the same count for text[n:].
func (r *redactor) maskStart(text []byte, n, covered int) int {
	r.nextText()
	for i, c := range text[:n] {
		if i+1 < len(text) && r.firsts[c]&r.seconds[text[i+1]] != 0 {
			covered = max(covered, r.echoEnd(text, i))
		}
		if i < covered {
			text[i] = '*'
		}
	}
	return max(covered-n, 0)
}

// echoEnd returns the end of the longest echo that starts at text[at], or 0.
func (r *redactor) echoEnd(text []byte, at int) (end int) {
	var forms uint16
	for _, first := range r.readings(text, at) {
		forms |= r.firsts[first.char]
	}
	for i, form := range r.forms {
		if forms&(1<<i) != 0 {
			end = max(end, r.formEnd(text, at, form))
		}
	}
	return end
}

// formEnd is echoEnd for one form. It follows all readings at once: r.ends holds each place up to which the text can
// be read as the characters so far.
func (r *redactor) formEnd(text []byte, at int, form string) int {
	r.ends = append(r.ends[:0], at)
	for i := range len(form) {
		r.nextEnds = r.nextEnds[:0]
		for _, end := range r.ends {
			for _, next := range r.readings(text, end) {
				if next.char == form[i] && !slices.Contains(r.nextEnds, next.end) {
					r.nextEnds = append(r.nextEnds, next.end)
				}
			}
		}
		if len(r.nextEnds) == 0 {
			return 0
		}
		r.ends, r.nextEnds = r.nextEnds, r.ends
	}
	return slices.Max(r.ends)
}

// copy streams from to write, masking as it goes. An echo may be split between two reads, so the last, unfinished
// word of each read is kept back until the next; a complete line or event is never delayed. What is kept back does
// not depend on the secret's characters, or an agent could guess them one at a time by watching for the delay.
func (r *redactor) copy(write func([]byte) error, from io.Reader) error {
	buffer := make([]byte, firstRead)
	// buffer[start:end] has been read and not yet written.
	for start, end, covered := 0, 0, 0; ; {
		if end == len(buffer) {
			pending := buffer[start:end]
			if size := min(2*len(buffer), readSize+r.window); size > len(buffer) {
				buffer = make([]byte, size)
			}
			start, end = 0, copy(buffer, pending)
		}
		n, readErr := from.Read(buffer[end:])
		end += n
		text := buffer[start:end]
		ready := len(text)
		if readErr != io.EOF {
			ready = max(endOfWords(text, n), len(text)-r.window)
		}
		if ready > 0 {
			covered = r.maskStart(text, ready, covered)
			if err := write(text[:ready]); err != nil {
				return err
			}
			start += ready
		}
		if readErr == io.EOF {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}

// endOfWords returns the place after the last space or control character among the last n bytes of text, or 0.
func endOfWords(text []byte, n int) int {
	for i := len(text); i > len(text)-n; i-- {
		if text[i-1] <= ' ' {
			return i
		}
	}
	return 0
}
