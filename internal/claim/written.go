package claim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/binding"
)

// ParsePairs reads claims from a command line, where each is NAME=VALUE, repeated for each item of a list.
func ParsePairs(pairs []string) (map[string]any, error) {
	written := map[string]any{}
	for _, pair := range pairs {
		name, text, _ := strings.Cut(pair, "=")
		if text == "" {
			return nil, fmt.Errorf("%.80q is not a claim with a value; write NAME=VALUE", pair)
		}
		switch earlier := written[name].(type) {
		case string:
			written[name] = []string{earlier, text}
		case []string:
			written[name] = append(earlier, text)
		default:
			written[name] = text
		}
	}
	return written, nil
}

// ReadWritten is Read for claims that a person wrote by their names, on behalf of the provider that has specs.
func ReadWritten(provider string, specs []Spec, written map[string]any) (binding.Args, error) {
	encoded := map[string]jsontext.Value{}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if _, found := Find(specs, name); !found {
			return nil, fmt.Errorf("provider %s supplies no claim %.80q; %s", provider, name, suggest(name, specs))
		}
		var err error
		if encoded[name], err = json.Marshal(written[name]); err != nil {
			return nil, fmt.Errorf("claim %s must be UTF-8 text", name)
		}
	}
	return Read(specs, func(s Spec) jsontext.Value { return encoded[s.Name] })
}

// Payload returns the members of a token from which Read would take claims.
func Payload(specs []Spec, claims binding.Args) map[string]any {
	payload := map[string]any{}
	for _, s := range specs {
		if claims[s.Name] == nil {
			continue
		}
		path := []string{s.Claim}
		if strings.HasPrefix(s.Claim, "/") {
			path = slices.Collect(jsontext.Pointer(s.Claim).Tokens())
		}
		object := payload
		for _, member := range path[:len(path)-1] {
			inner, exists := object[member].(map[string]any)
			if !exists {
				inner = map[string]any{}
				object[member] = inner
			}
			object = inner
		}
		object[path[len(path)-1]] = claims[s.Name]
	}
	return payload
}
