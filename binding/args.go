package binding

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Args holds argument values by name. A canonical value is a string, an int64,
// a bool, or a sorted []any of one of those without repeats.
type Args map[string]any

// UnmarshalJSON keeps whole numbers exact, and refuses what no argument can be.
func (a *Args) UnmarshalJSON(data []byte) error {
	var raw map[string]jsontext.Value
	if err := json.Unmarshal(data, &raw); err != nil || raw == nil {
		return errors.New("must be an object that names each argument once")
	}
	*a = make(Args, len(raw))
	for name, value := range raw {
		decoded, err := decodeValue(value)
		if err != nil {
			return fmt.Errorf("%.80q must be a string, a whole number, true, false or a list of those", name)
		}
		(*a)[name] = decoded
	}
	return nil
}

func decodeValue(value jsontext.Value) (any, error) {
	if value.Kind() != '[' {
		return decodeItem(value)
	}
	var raw []jsontext.Value
	err := json.Unmarshal(value, &raw)
	items := make([]any, len(raw))
	for i := 0; i < len(raw) && err == nil; i++ {
		items[i], err = decodeItem(raw[i])
	}
	return items, err
}

func decodeItem(value jsontext.Value) (any, error) {
	switch value.Kind() {
	case '"':
		s, err := jsontext.AppendUnquote(nil, value)
		return string(s), err
	case 't', 'f':
		return value.Kind() == 't', nil
	default:
		return strconv.ParseInt(string(value), 10, 64)
	}
}

// Equal reports whether two sets of canonical arguments are the same.
func (a Args) Equal(b Args) bool { return maps.EqualFunc(a, b, reflect.DeepEqual) }

// Texts returns a canonical argument as text: one string, or one for each item of a list.
func (a Args) Texts(name string) []string {
	value, given := a[name]
	if !given {
		return nil
	}
	var texts []string
	for _, item := range items(value) {
		texts = append(texts, text(item))
	}
	return texts
}

// String writes the arguments for a person: `key="a b" n=2`. It is one line. Values that are long or have several lines
// come last, so that they push no other argument out of sight.
func (a Args) String() string {
	const maxShortBytes = 100
	var parts, long []string
	for _, name := range slices.Sorted(maps.Keys(a)) {
		value, _ := json.Marshal(a[name]) // What fails to encode shows as empty.
		if s, _ := a[name].(string); len(value) > maxShortBytes || strings.Contains(s, "\n") {
			long = append(long, name+"="+string(value))
		} else {
			parts = append(parts, name+"="+string(value))
		}
	}
	return strings.Join(append(parts, long...), " ")
}

func text(item any) string {
	if s, ok := item.(string); ok {
		return s
	}
	return fmt.Sprint(item)
}

// asList returns the items of any slice, so that Go callers may pass a []string.
func asList(value any) ([]any, bool) {
	if list, ok := value.([]any); ok {
		return list, true
	}
	v := reflect.ValueOf(value)
	if v.Kind() != reflect.Slice {
		return nil, false
	}
	list := make([]any, v.Len())
	for i := range list {
		list[i] = v.Index(i).Interface()
	}
	return list, true
}

// items treats a single value as a list of one.
func items(value any) []any {
	if list, ok := asList(value); ok {
		return list
	}
	return []any{value}
}
