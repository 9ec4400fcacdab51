package binding

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var twoArgs = &Action{Name: "act", Args: []Arg{{Name: "a"}, {Name: "b"}}}

func asIs(value string) (string, error) { return value, nil }

func expand(text string, args Args, encode func(string) (string, error)) ([]string, error) {
	template, err := ParseTemplate(text, twoArgs)
	if err != nil {
		return nil, err
	}
	return template.Expand(args, encode)
}

func TestExpand(t *testing.T) {
	args := Args{"a": []any{"x", "y"}, "b": []any{int64(1), int64(2)}}
	for text, want := range map[string][]string{
		"":        {""},
		"{{a}}":   {"{a}"},
		"{{{a}}}": {"{X}", "{Y}"},
		"{a}/{b}": {"X/1", "Y/1", "X/2", "Y/2"},
		// X/Y would be a place that neither item names.
		"{a}/{a}": {"X/X", "Y/Y"},
	} {
		got, err := expand(text, args, func(s string) (string, error) { return strings.ToUpper(s), nil })
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}

func TestExpandRefuses(t *testing.T) {
	for _, c := range []struct {
		text string
		args Args
		want string
	}{
		{"{c}", nil, "not an argument of act"},
		{"{a", nil, "not an argument of act"},
		{"a}", nil, "stray }"},
		{"{a}", nil, "argument a is missing"},
		{"{a}", Args{"a": "*"}, "argument a is a wildcard"},
		{"{a}{b}", Args{"a": make([]int, 23), "b": make([]int, 22)}, "more than 500 combinations"},
	} {
		_, err := expand(c.text, c.args, func(s string) (string, error) {
			if s == "*" {
				return "", errors.New("is a wildcard")
			}
			return s, nil
		})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v", c.text, err)
		}
	}
}

func TestAValueIsNeverReadAsATemplate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`(\{a\}|\{b\}|[{}ab]){1,4}`)
		a, b := value.Draw(t, "a"), value.Draw(t, "b")
		if got, err := expand("{a}/{b}", Args{"a": a, "b": b}, asIs); err != nil || !slices.Equal(got, []string{a + "/" + b}) {
			t.Fatal(got, err)
		}
	})
}

func FuzzParseTemplate(f *testing.F) {
	for _, text := range []string{"x/{a}/{b}", "{{{a}}}", "{", "}}}", "{a{b}}"} {
		f.Add(text)
	}
	escape := strings.NewReplacer("{", "{{", "}", "}}").Replace
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := expand(escape(text), nil, asIs); err != nil || got[0] != text {
			t.Fatalf("escaped, it became %q: %v", got, err)
		}
		template, err := ParseTemplate(text, twoArgs)
		if err != nil {
			return
		}
		written := escape(template.Literals()[0])
		for i, name := range template.Names() {
			written += "{" + name + "}" + escape(template.Literals()[i+1])
		}
		if written != text {
			t.Fatalf("written again as %q", written)
		}
	})
}

// Every backend places its arguments through a template, and none of their languages is safe from a line break.
func TestNoTemplateTakesSeveralLines(t *testing.T) {
	if _, err := ParseTemplate("{x}", taking(t, Arg{Type: Text})); err == nil {
		t.Error("a text was placed")
	}
	if _, err := ParseTemplate("{x}", taking(t, Arg{Type: String})); err != nil {
		t.Error(err)
	}
}
