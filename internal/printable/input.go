package printable

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Member is one part of a tool call's input. Its texts are the agent's, and are not yet printable.
type Member struct {
	Name string
	// Value is the text itself if IsText, and otherwise JSON.
	Value  string
	IsText bool
}

// Members returns all of a tool call's input, which is a JSON object. The shortest come first, so that a long one
// pushes no other out of sight.
func Members(input string) (members []Member) {
	var values map[string]jsontext.Value
	if input != "" && json.Unmarshal([]byte(input), &values) != nil {
		return []Member{{Name: "input", Value: input}}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		m := Member{Name: name, Value: string(values[name])}
		m.IsText = values[name].Kind() == '"' && json.Unmarshal(values[name], &m.Value) == nil
		members = append(members, m)
	}
	slices.SortStableFunc(members, func(a, b Member) int { return cmp.Compare(len(a.Name)+len(a.Value), len(b.Name)+len(b.Value)) })
	return members
}

// ShortestFirst returns a tool call's input as JSON with its members in the order of Members, for a place that cuts it.
func ShortestFirst(input string) string {
	var members []string
	for _, m := range Members(input) {
		if m.IsText {
			m.Value = quote(m.Value)
		}
		members = append(members, quote(m.Name)+":"+m.Value)
	}
	return "{" + strings.Join(members, ",") + "}"
}

func quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // It was decoded from JSON.
	return string(quoted)
}

var breakAfterReturns = strings.NewReplacer("\r\n", "\r\n", "\r", "\r\n")

// Input returns all of a tool call's input as printable lines. Each line of a value starts with a mark, so that none
// can pass for a name or for the program's own words: '|' for text, and '=' for other JSON. If wrap is not nil, it
// breaks a printable line into several, of which the later ones are indented.
func Input(input string, wrap func(line string) []string) (lines []string) {
	add := func(first, rest, line string) {
		parts := []string{Line(line)}
		if wrap != nil && line != "" {
			parts = wrap(parts[0])
		}
		for _, part := range parts {
			lines, first = append(lines, first+part), rest
		}
	}
	for _, m := range Members(input) {
		add("", "  ", quote(m.Name)+":")
		if !m.IsText {
			add("= ", "  ", m.Value)
			continue
		}
		// Only a real line break gets a mark, since it may end a comment. So may a carriage return by itself.
		for line := range strings.SplitSeq(breakAfterReturns.Replace(m.Value), "\n") {
			add("| ", "  ", line)
		}
	}
	return lines
}
