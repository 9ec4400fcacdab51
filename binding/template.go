package binding

import (
	"fmt"
	"strings"
)

const maxExpansions = 500

// Template is text in a grant with placeholders for arguments: "reports/{key}". Write {{ and }} for a literal brace.
type Template struct {
	// There is one more literal than there are names; they alternate.
	literals []string
	names    []string
}

// ParseTemplate reads text whose placeholders must all name arguments of action, and none of type Text.
func ParseTemplate(text string, action *Action) (Template, error) {
	var t Template
	var literal strings.Builder
	for rest := text; rest != ""; {
		switch {
		case strings.HasPrefix(rest, "{{"), strings.HasPrefix(rest, "}}"):
			literal.WriteByte(rest[0])
			rest = rest[2:]
		case rest[0] == '{':
			name, after, closed := strings.Cut(rest[1:], "}")
			if !closed || action.Arg(name) == nil {
				return Template{}, fmt.Errorf("{%s} in %q is not an argument of %s; declare it, or write {{ and }} for literal braces", name, text, action.Name)
			}
			if action.Arg(name).Type == Text {
				return Template{}, fmt.Errorf("{%s} may have several lines, so it can only be a whole value in a gateway's body or form; here, make it a string", name)
			}
			t.literals, t.names = append(t.literals, literal.String()), append(t.names, name)
			literal.Reset()
			rest = after
		case rest[0] == '}':
			return Template{}, fmt.Errorf("%q has a stray }; write }} for a literal brace", text)
		default:
			literal.WriteByte(rest[0])
			rest = rest[1:]
		}
	}
	t.literals = append(t.literals, literal.String())
	return t, nil
}

// Names returns the arguments that the placeholders name, in order.
func (t Template) Names() []string { return t.names }

// Literals returns the text before, between and after the placeholders.
func (t Template) Literals() []string { return t.literals }

// Expand fills the placeholders with canonical arguments. Each value goes through encode, which must escape or refuse
// anything that the destination would read as syntax. Expand returns one string, or with list arguments one for each
// combination of their items. An argument that appears twice has the same item both times.
func (t Template) Expand(args Args, encode func(value string) (string, error)) ([]string, error) {
	if len(t.literals) == 0 {
		return []string{""}, nil
	}
	// Result number n takes item n/stride, modulo their count, of each argument.
	type choices struct {
		items  []string
		stride int
	}
	byName, count := map[string]choices{}, 1
	for _, name := range t.names {
		if _, placed := byName[name]; placed {
			continue
		}
		items := args.Texts(name)
		if len(items) == 0 {
			return nil, fmt.Errorf("argument %s is missing", name)
		}
		byName[name] = choices{items, count}
		count *= len(items)
		if count > maxExpansions {
			return nil, fmt.Errorf("the lists give more than %d combinations; ask for fewer at once", maxExpansions)
		}
		for i := range items {
			var err error
			if items[i], err = encode(items[i]); err != nil {
				return nil, fmt.Errorf("argument %s %w", name, err)
			}
		}
	}
	results := make([]string, count)
	for n := range results {
		var b strings.Builder
		b.WriteString(t.literals[0])
		for i, name := range t.names {
			c := byName[name]
			b.WriteString(c.items[n/c.stride%len(c.items)])
			b.WriteString(t.literals[i+1])
		}
		results[n] = b.String()
	}
	return results, nil
}
