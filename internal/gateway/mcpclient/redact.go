package mcpclient

import (
	"bytes"
	"encoding/base64"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// shortestBase64 is the length of the shortest secret in base64.
const shortestBase64 = 11

// redact copies a message with the secrets masked in each of its names and values, so that it stays valid JSON.
func redact(message []byte, mask func([]byte)) ([]byte, error) {
	var out bytes.Buffer
	out.Grow(len(message) + 1)
	lenient := []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
	from, to := jsontext.NewDecoder(bytes.NewBuffer(message), lenient...), jsontext.NewEncoder(&out, lenient...)
	for name := ""; ; {
		token, err := from.ReadToken()
		if err != nil {
			return nil, errNotJSON
		}
		// A member of a result itself is at depth 2.
		member := ""
		if kind, index := from.StackIndex(from.StackDepth()); kind == '{' && from.StackDepth() == 2 && index%2 == 1 {
			name = token.String()
		} else if kind == '{' && from.StackDepth() == 2 {
			member = name
		}
		switch kind := token.Kind(); {
		case kind == '"' && (member == "requestState" || member == "nextCursor") && from.StackPointer().Parent() == "/result":
			// These only go back to the server.
		case kind == '"':
			token = jsontext.String(maskText(token.String(), mask))
		case kind == '0' && member == "ttlMs":
			token = jsontext.Int(0) // The SDK would answer from its cache, for as long as the server likes.
		case kind == '0':
			digits := token.String()
			if masked := maskText(digits, mask); masked != digits {
				token = jsontext.String(masked)
			}
		}
		if err := to.WriteToken(token); err != nil {
			return nil, errNotJSON
		}
		if from.StackDepth() == 0 {
			return bytes.TrimSpace(out.Bytes()), nil
		}
	}
}

// maskText masks the secrets in a text, and in what it encodes if it is base64 or a data URL, as an image or a blob is.
func maskText(text string, mask func([]byte)) string {
	start := 0
	if i := strings.Index(text[:min(len(text), 200)], ";base64,"); i >= 0 {
		start = i + len(";base64,")
	}
	encoded := strings.TrimRight(text[start:], "=\r\n")
	if len(encoded) >= shortestBase64 && !strings.ContainsAny(encoded[:shortestBase64], ` .:{"`) {
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			decoded, err := encoding.DecodeString(encoded)
			if err != nil {
				continue
			}
			masked := bytes.Clone(decoded)
			mask(masked)
			if !bytes.Equal(masked, decoded) {
				text = text[:start] + encoding.WithPadding(base64.StdPadding).EncodeToString(masked)
			}
			break
		}
	}
	plain := []byte(text)
	mask(plain)
	return string(plain)
}
