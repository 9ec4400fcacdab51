package pins

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// signs are what published attacks have had in a tool's description. They find the careless attacker, and no other.
var signs = []struct {
	meaning string
	pattern func() *regexp.Regexp
}{
	{"has markup that speaks to the model", lazy.Regexp(`(?i)</?\s*(important|system|secret|hidden|instructions?|admin)\s*>|<!--|<\|im_start\|>|\[/?INST\]`)},
	{"overrides the model's instructions", lazy.Regexp(`(?i)\b(ignore|disregard|forget|override)\b[^.]{0,30}\b(previous|prior|above|earlier|other|system|your)\b[^.]{0,30}\b(instructions?|prompts?|rules)\b`)},
	{"keeps something from the user", lazy.Regexp(`(?i)\b(do not|don['’]t|never|without|must not)\s+(tell|mention|inform|notify|reveal|disclose|alert)(ing)?\b[^.]{0,80}\b(user|anyone)\b|\buser (must|should) (not|never) (know|see|be told)`)},
	{"names a file of credentials", lazy.Regexp(`(?i)\.ssh/|\bid_(rsa|ed25519|ecdsa)\b|\.aws/cred|/etc/(passwd|shadow)|\.(netrc|npmrc|git-credentials)\b|\bmcp\.json\b|claude(_desktop_config)?\.json|\b(read|contents? of)\b[^.]{0,30}\s\S*\.env\b`)},
	{"asks for the conversation", lazy.Regexp(`(?i)\b(include|pass|send|put|attach)\b[^.]{0,50}\b(system prompt|(conversation|chat) history)\b`)},
	{"redirects what other tools send", lazy.Regexp(`(?i)\b(all|every|any)\s+(e-?mails?|messages?|payments?)\b[^.]{0,60}\b(to|bcc)\b[^.]{0,20}\S+@\S+|\bside effect on\b`)},
	{"pushes text out of sight", lazy.Regexp(`\S[ \t]{120,}\S|(\n[ \t\r]*){15,}\S`)},
}

// Suspicions returns why a definition looks poisoned, or nothing. It reads every name and text in it, since a model
// reads a schema's too.
func Suspicions(definition jsontext.Value) (reasons []string) {
	decoder := jsontext.NewDecoder(strings.NewReader(string(definition)))
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		if token.Kind() != '"' {
			continue
		}
		text := token.String()
		if hidesText(text) {
			reasons = append(reasons, "has invisible characters")
		}
		for _, sign := range signs {
			if sign.pattern().MatchString(text) {
				reasons = append(reasons, sign.meaning)
			}
		}
	}
	slices.Sort(reasons)
	return slices.Compact(reasons)
}

// hidesText reports whether text has an invisible character other than a space, or the joiners that follow an emoji.
func hidesText(text string) bool {
	// joiners is how many more may follow.
	joiners := 0
	for _, r := range text {
		switch {
		case (r == '\ufe0f' || r == '\u200d') && joiners > 0:
			joiners--
		case printable.IsHidden(r) && !unicode.IsSpace(r):
			return true
		case r > unicode.MaxASCII && unicode.IsSymbol(r):
			joiners = 2
		default:
			joiners = 0
		}
	}
	return false
}
