package rest

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// These functions read an agent's JSON in place. Decoding it into maps and slices would take many times its size.

const maxDepth = 64

var errNotJSON = errors.New("the body must be one JSON value in UTF-8, with no member given twice")

// scanner reads text without copying it, and without remembering the names of members.
func scanner(text []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
}

// checkSyntax refuses all but one JSON value in valid UTF-8, with nothing after it. The other functions here take
// only text that has passed.
func checkSyntax(text []byte) error {
	dec := scanner(text)
	for {
		_, err := dec.ReadToken()
		switch depth := dec.StackDepth(); {
		case depth > maxDepth:
			return fmt.Errorf("the body must not be nested more than %d deep", maxDepth)
		case err != nil || depth == 0 && len(bytes.Trim(text[dec.InputOffset():], " \t\r\n")) > 0:
			return errNotJSON
		case depth == 0:
			return nil
		}
	}
}

// repeatsMember reports whether any object in text has a name twice, which parsers would read in different ways. It
// keeps 8 bytes for each name: a hash under a random seed, whose rare collision can only refuse a request.
func repeatsMember(text []byte) bool {
	dec, seed := scanner(text), maphash.MakeSeed()
	// hashes holds the names of the objects that are open, and starts says where each object's begin.
	hashes := make([]uint64, 0, min(bytes.Count(text, []byte(":")), len(text)/len(`"":0,`)))
	var starts []int
	var name []byte
	for {
		if kind, read := dec.StackIndex(dec.StackDepth()); kind == '{' && read%2 == 0 && dec.PeekKind() == '"' {
			quoted, _ := dec.ReadValue() // The syntax has been checked.
			name, _ = jsontext.AppendUnquote(name[:0], quoted)
			hashes = append(hashes, maphash.Bytes(seed, name))
		}
		token, err := dec.ReadToken()
		switch {
		case err != nil:
			return false
		case token.Kind() == '{':
			starts = append(starts, len(hashes))
		case token.Kind() == '}':
			start := starts[len(starts)-1]
			names := hashes[start:]
			slices.Sort(names)
			if len(slices.Compact(names)) < len(names) {
				return true
			}
			hashes, starts = hashes[:start], starts[:len(starts)-1]
		}
	}
}

// members yields the members of v if it is an object. Each value is a part of v.
func members(v jsontext.Value) iter.Seq2[string, jsontext.Value] {
	return func(yield func(string, jsontext.Value) bool) {
		dec := scanner(v)
		if open, _ := dec.ReadToken(); open.Kind() != '{' {
			return
		}
		for dec.PeekKind() == '"' {
			token, _ := dec.ReadToken() // The syntax has been checked.
			name := token.String()
			if !yield(name, nextValue(dec, v)) {
				return
			}
		}
	}
}

// eachScalar visits the strings and numbers of text, the names of members among them.
func eachScalar(text []byte, visit func(string)) {
	dec := scanner(text)
	for token, err := dec.ReadToken(); err == nil; token, err = dec.ReadToken() {
		if kind := token.Kind(); kind == '"' || kind == '0' {
			visit(token.String())
		}
	}
}

// firstItems returns up to n items of v if it is a list. Each is a part of v.
func firstItems(v jsontext.Value, n int) (items []jsontext.Value) {
	dec := scanner(v)
	if open, _ := dec.ReadToken(); open.Kind() != '[' {
		return nil
	}
	for len(items) < n && dec.PeekKind() != ']' {
		items = append(items, nextValue(dec, v))
	}
	return items
}

// nextValue returns the next value of dec as a part of text, which dec reads. What dec itself returns is valid only
// until its next call.
func nextValue(dec *jsontext.Decoder, text []byte) jsontext.Value {
	value, _ := dec.ReadValue() // The syntax has been checked.
	end := int(dec.InputOffset())
	return text[end-len(value) : end : end]
}
