package binding

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	// maxLineBytes bounds every type whose value is one line of text.
	maxLineBytes = 1024
	// maxTextBytes bounds the type Text. It is less than a list of lines may hold.
	maxTextBytes = 16 << 10
	maxListItems = 100
	// Above maxInt, a JSON reader that uses floats would read two different integers as the same.
	maxInt = 1<<53 - 1
)

// ArgType names the values that an argument takes. Backends trust some types to hold no separator or wildcard, so for a
// new one, review each place that names String or Path.
type ArgType string

// The types of argument.
const (
	String ArgType = "string"
	Int    ArgType = "int"
	Bool   ArgType = "bool"
	Enum   ArgType = "enum"
	// Path is a relative path with no wildcard, and no empty or dot segment. It may end in a slash.
	Path ArgType = "path"
	// Repo is owner/name, in lower case.
	Repo ArgType = "repo"
	// Text may have several lines, and tabs. No Template takes it, so a backend places it only where it says so.
	Text ArgType = "text"
)

var (
	argNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)
	repoPattern    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,38}/[A-Za-z0-9._-]{1,100}$`)
)

// Arg declares one argument of an action.
type Arg struct {
	Name        string   `yaml:"name" doc:"The argument's name."`
	Type        ArgType  `yaml:"type" doc:"string, text, int, bool, enum, path or repo."`
	Description string   `yaml:"description" doc:"A sentence for the model."`
	List        bool     `yaml:"list" doc:"Take 1 to 100 values of the type, as a set."`
	Values      []string `yaml:"values" doc:"The values of an enum."`
	Pattern     string   `yaml:"pattern" doc:"A regular expression that the whole canonical text must match."`
	Min         *int64   `yaml:"min" doc:"The least value of an int."`
	Max         *int64   `yaml:"max" doc:"The greatest value of an int."`
	Advisory    bool     `yaml:"advisory" doc:"The grant does not use this argument, so the credential is not narrowed by it."`
	Example     string   `yaml:"example" doc:"A value that issuer check may mint a credential for."`
	FromClaim   string   `yaml:"from_claim" doc:"The principal's claim that gives the value, so that the agent cannot choose it."`

	pattern *regexp.Regexp
}

// Validate checks the declaration and compiles its pattern.
func (a *Arg) Validate() error {
	switch {
	case !argNamePattern.MatchString(a.Name):
		return setting.Errorf("name", "%q is not an argument name; use letters, digits and '_', and start with a letter", a.Name)
	case !slices.Contains([]ArgType{String, Text, Int, Bool, Enum, Path, Repo}, a.Type):
		return setting.Errorf("type", "%q is not a type; write string, text, int, bool, enum, path or repo, with list: true for a list", a.Type)
	case a.Type == Text && a.List:
		return setting.Errorf("list", "does not apply to text; use string, or several arguments")
	case (a.Type == Enum) != (len(a.Values) > 0):
		return setting.Errorf("values", "an enum needs values, and no other type takes them")
	case a.Type != Int && (a.Min != nil || a.Max != nil):
		return setting.Errorf("type", "only an int takes min and max")
	case a.Min != nil && a.Max != nil && *a.Min > *a.Max:
		return setting.Errorf("min", "is greater than max")
	case a.Pattern != "" && (a.Type == Int || a.Type == Bool):
		return setting.Errorf("pattern", "applies to text, not to %s", a.Type)
	}
	if err := a.compilePattern(); err != nil {
		return setting.Errorf("pattern", "%v", err)
	}
	for i, value := range a.Values {
		if _, err := a.canonicalItem(value); err != nil {
			return setting.Errorf(fmt.Sprintf("values[%d]", i), "%v", err)
		}
	}
	if _, err := a.Parse(a.Example); a.Example != "" && err != nil {
		return setting.Errorf("example", "%v", err)
	}
	return nil
}

func (a *Arg) compilePattern() error {
	if a.Pattern == "" {
		return nil
	}
	// Compiled alone first: "a)|(b" is valid once wrapped, and escapes the anchors.
	_, err := regexp.Compile(a.Pattern)
	if err == nil {
		a.pattern, err = regexp.Compile(a.anchoredPattern())
	}
	return err
}

// Parse returns the canonical value for text that a person wrote, such as
// Example. For a list, that is a list of one.
func (a *Arg) Parse(text string) (any, error) {
	var value any = text
	if n, err := strconv.ParseInt(text, 10, 64); a.Type == Int && err == nil {
		value = n
	}
	if a.Type == Bool && (text == "true" || text == "false") {
		value = text == "true"
	}
	if a.List {
		value = []any{value}
	}
	return a.canonical(value)
}

func (a *Arg) anchoredPattern() string { return "^(?:" + a.Pattern + ")$" }

func (a *Arg) canonical(value any) (any, error) {
	if !a.List {
		return a.canonicalItem(value)
	}
	items, ok := asList(value)
	if !ok || len(items) == 0 || len(items) > maxListItems {
		return nil, fmt.Errorf("must be a list of 1 to %d values", maxListItems)
	}
	return a.canonicalSet(items)
}

func (a *Arg) canonicalSet(items []any) ([]any, error) {
	set := make([]any, len(items))
	for i, item := range items {
		var err error
		if set[i], err = a.canonicalItem(item); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(set, compareItems)
	return slices.Compact(set), nil
}

func compareItems(a, b any) int {
	x, isInt := a.(int64)
	if y, ok := b.(int64); isInt && ok {
		return cmp.Compare(x, y)
	}
	return cmp.Compare(text(a), text(b))
}

func (a *Arg) canonicalItem(value any) (any, error) {
	switch a.Type {
	case Bool:
		if _, ok := value.(bool); !ok {
			return nil, errors.New("must be true or false")
		}
		return value, nil
	case Int:
		return a.canonicalInt(value)
	default:
		return a.canonicalText(value)
	}
}

func (a *Arg) canonicalInt(value any) (any, error) {
	n, ok := value.(int64)
	if small, isInt := value.(int); isInt {
		n, ok = int64(small), true
	}
	switch {
	case !ok || n > maxInt || n < -maxInt:
		return nil, errors.New("must be a whole number below 2^53")
	case a.Min != nil && n < *a.Min:
		return nil, fmt.Errorf("must be at least %d", *a.Min)
	case a.Max != nil && n > *a.Max:
		return nil, fmt.Errorf("must be at most %d", *a.Max)
	}
	return n, nil
}

func (a *Arg) canonicalText(value any) (any, error) {
	s, ok := value.(string)
	switch {
	case !ok:
		return nil, errors.New("must be a string")
	case s == "":
		return nil, errors.New("must not be empty")
	case len(s) > a.maxBytes():
		return nil, fmt.Errorf("must be at most %d bytes", a.maxBytes())
	case a.Type == Text:
		if !utf8.ValidString(s) || strings.ContainsFunc(strings.ReplaceAll(s, "\r\n", "\n"), isControlInText) {
			return nil, errors.New("must be UTF-8 text, with no control characters but line breaks and tabs")
		}
	case !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl):
		return nil, errors.New("must be one line of UTF-8 text, with no control characters")
	}
	var err error
	switch a.Type {
	case Enum:
		if !slices.Contains(a.Values, s) {
			err = fmt.Errorf("must be one of %s", strings.Join(a.Values, ", "))
		}
	case Path:
		err = checkPath(s)
	case Repo:
		if !repoPattern.MatchString(s) || checkPath(s) != nil {
			err = errors.New("must be a repository, written owner/name")
		}
		s = strings.ToLower(s)
	}
	if err == nil && a.Pattern != "" && (a.pattern == nil || !a.pattern.MatchString(s)) {
		err = fmt.Errorf("must match %s", a.Pattern)
	}
	return s, err
}

func (a *Arg) maxBytes() int {
	if a.Type == Text {
		return maxTextBytes
	}
	return maxLineBytes
}

func isControlInText(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }

func checkPath(path string) error {
	if strings.ContainsAny(path, `*?\`) || strings.Contains(path, "${") {
		return errors.New("must be an exact path, without *, ?, ${ or a backslash")
	}
	for segment := range strings.SplitSeq(strings.TrimSuffix(path, "/"), "/") {
		if segment == "" || segment == "." || segment == ".." {
			return errors.New("must be a relative path with no empty, . or .. segment")
		}
	}
	return nil
}

func (a *Arg) schema() map[string]any {
	s := map[string]any{"type": "string", "minLength": 1, "maxLength": a.maxBytes()}
	switch a.Type {
	case Bool:
		s = map[string]any{"type": "boolean"}
	case Int:
		s = map[string]any{"type": "integer"}
		if a.Min != nil {
			s["minimum"] = *a.Min
		}
		if a.Max != nil {
			s["maximum"] = *a.Max
		}
	case Enum:
		s = map[string]any{"type": "string", "enum": a.Values}
	case Repo:
		s["pattern"] = repoPattern.String()
	}
	if a.Pattern != "" {
		s["pattern"] = a.anchoredPattern()
	}
	if a.List {
		s = map[string]any{"type": "array", "items": s, "minItems": 1, "maxItems": maxListItems}
	}
	if a.Description != "" {
		s["description"] = a.Description
	}
	return s
}
