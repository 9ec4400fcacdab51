package trace

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/store"
)

const (
	// MaxBytes bounds the text, and maxClues the ids, names and hashes in it.
	MaxBytes = 1 << 20
	maxClues = 1000
)

var (
	word       = regexp.MustCompile(`[0-9A-Za-z]+(\.[0-9]+\.[0-9a-z]{8})*`)
	leaseID    = regexp.MustCompile(`^l[0-9a-hjkmnp-tv-z]{19}$`)
	sessionID  = regexp.MustCompile(`^s[0-9a-hjkmnp-tv-z]{19}($|\.)`)
	base64Hash = regexp.MustCompile(`[0-9A-Za-z+/]{43,}=`)
	// unescape undoes the escapes that JSON and URLs put into base64.
	unescape = strings.NewReplacer(
		`\/`, "/", `\u002b`, "+", `\u002B`, "+", `\u003d`, "=", `\u003D`, "=",
		"%2B", "+", "%2F", "/", "%3D", "=",
	)
)

// clues holds the parts of a text that may identify a lease or a session: lease ids, session ids, token hashes (as
// store.TokenKey values in hex) and the names of credentials.
type clues struct{ leases, sessions, hashes, names []string }

func findClues(text string, drivers map[string]func() backends.Driver) (c clues, err error) {
	if len(text) > MaxBytes {
		return c, fmt.Errorf("the text is larger than %d MiB; give only the event or the line", MaxBytes>>20)
	}
	seen := map[string]bool{}
	add := func(list *[]string, clue string) {
		if !seen[clue] {
			seen[clue] = true
			*list = append(*list, clue)
		}
	}
	text = unescape.Replace(text)
	for _, w := range word.FindAllString(text, -1) {
		switch hash, err := hex.DecodeString(w); {
		case leaseID.MatchString(w):
			add(&c.leases, w)
		case sessionID.MatchString(w):
			add(&c.sessions, w)
		case err == nil && len(hash) == sha256.Size:
			add(&c.hashes, hex.EncodeToString(hash))
		}
	}
	for _, w := range base64Hash.FindAllString(text, -1) {
		// A few letters may stand directly before a hash, so only the end of the word is taken. A much longer word is
		// some other data, and is skipped because each unknown hash costs a search of the audit log.
		const hashLength, longest = 44, 60
		if hash, err := base64.StdEncoding.DecodeString(w[len(w)-hashLength:]); err == nil && len(w) <= longest {
			add(&c.hashes, hex.EncodeToString(hash))
		}
	}
	findAll := func(pattern *regexp.Regexp) []string {
		if pattern == nil {
			return nil
		}
		return pattern.FindAllString(text, -1)
	}
	for _, newDriver := range drivers {
		if describer, ok := newDriver().(backends.Describer); ok {
			for _, token := range findAll(describer.Traits().TokenPattern) {
				// A trailing dot ends the sentence, and is not part of the token.
				add(&c.hashes, hex.EncodeToString(store.KeyOf(strings.TrimRight(token, "."))))
			}
			for _, name := range findAll(describer.Traits().NamePattern) {
				add(&c.names, name)
			}
		}
	}
	if len(seen) > maxClues {
		return clues{}, fmt.Errorf("the text holds more than %d ids and hashes; give only the event or the line", maxClues)
	}
	return c, nil
}
