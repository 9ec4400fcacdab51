package claim

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
)

// maxBytes bounds all of a principal's claims, which go into the audit record of each decision.
const maxBytes = 4 << 10

// Read returns a principal's claims, or nil if there are none. find returns the JSON of one claim, or nil. Read fails
// rather than leave out a value that does not fit, since that could be the one that a forbid names. Its errors hold no
// value.
func Read(specs []Spec, find func(Spec) jsontext.Value) (binding.Args, error) {
	var claims binding.Args
	for _, s := range specs {
		value, err := s.read(find(s))
		if err != nil {
			return nil, err
		}
		if value == nil {
			continue
		}
		if claims == nil {
			claims = binding.Args{}
		}
		claims[s.Name] = value
	}
	if size := len(claims.String()); size > maxBytes {
		return nil, fmt.Errorf("claims come to %d bytes, and the most is %d; have the provider send fewer values", size, maxBytes)
	}
	return claims, nil
}

// read returns the claim's canonical value, or nil if it has none. Providers write an unset attribute as null or "",
// and a list of one as its item.
func (s Spec) read(raw jsontext.Value) (any, error) {
	if raw == nil || raw.Kind() == 'n' || string(raw) == `""` {
		return nil, nil
	}
	items := []jsontext.Value{raw}
	if raw.Kind() == '[' {
		if !s.List {
			return nil, fmt.Errorf("claim %s is a list; send one value, or declare it with list: true", s.Claim)
		}
		if err := json.Unmarshal(raw, &items); err != nil {
			return nil, fmt.Errorf("claim %s is not valid JSON", s.Claim)
		}
	}
	values := make([]any, len(items))
	for i, item := range items {
		var err error
		if values[i], err = s.readItem(item); err != nil {
			return nil, fmt.Errorf("claim %s %w", s.Claim, err)
		}
	}
	if len(values) == 0 {
		return values, nil
	}
	var value any = values
	if !s.List {
		value = values[0]
	}
	value, err := canonical(s.Arg(), value)
	if err != nil {
		return nil, fmt.Errorf("claim %s %w", s.Claim, err)
	}
	return value, nil
}

// readItem takes a whole number with or without quotes, for either type, since many providers keep every attribute as
// text. Only one spelling of a number is an int: "042" and "42" may be two tenants.
func (s Spec) readItem(item jsontext.Value) (any, error) {
	text := string(item)
	switch {
	case item.Kind() == '"':
		if err := json.Unmarshal(item, &text); err != nil {
			return nil, errors.New("must be UTF-8 text")
		}
	case item.Kind() != '0' || strings.ContainsAny(text, ".eE"):
		return nil, errors.New("must hold strings or whole numbers, not a boolean, a fraction, null, an object or a nested list")
	}
	if s.Type == binding.String {
		return text, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || strconv.FormatInt(n, 10) != text {
		return nil, errors.New("must be a whole number below 2^53, without leading zeros; " +
			"for other values, declare it with type: string")
	}
	return n, nil
}

// canonical checks one value as a call's argument is checked. Its error continues a sentence: "must be a string".
func canonical(arg binding.Arg, value any) (any, error) {
	action := binding.Action{Args: []binding.Arg{arg}}
	args, err := action.Canonical(binding.Args{arg.Name: value})
	if cause := errors.Unwrap(err); cause != nil {
		return nil, cause
	}
	return args[arg.Name], err
}
