package binding

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"pgregory.net/rapid"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// taking returns an action with one argument, x.
func taking(t interface{ Fatal(...any) }, arg Arg) *Action {
	arg.Name = "x"
	if err := arg.Validate(); err != nil {
		t.Fatal(err)
	}
	return &Action{Name: "act", Args: []Arg{arg}}
}

func fitsSchema(t *testing.T, action *Action, args Args) error {
	var schema, value any
	schemaText, schemaErr := json.Marshal(action.Schema())
	valueText, valueErr := json.Marshal(args)
	compiler := jsonschema.NewCompiler()
	if err := errors.Join(schemaErr, valueErr, json.Unmarshal(schemaText, &schema), json.Unmarshal(valueText, &value)); err != nil {
		t.Fatal(err)
	}
	if err := compiler.AddResource("mem:///args", schema); err != nil {
		t.Fatal(err)
	}
	return compiler.MustCompile("mem:///args").Validate(value)
}

func TestCanonical(t *testing.T) {
	for _, c := range []struct {
		arg        Arg
		give, want any
		refused    []any
	}{
		{Arg{Type: String}, " é*", " é*", []any{5, "", nil, "a\nb", "a\x00", "a\u0085", "\xff", strings.Repeat("a", 1025), []any{"a"}}},
		{Arg{Type: String, Pattern: "a|b"}, "b", "b", []any{"ax", "xb", "A"}},
		{Arg{Type: Text}, "a\r\n\tb\n", "a\r\n\tb\n", []any{5, "", "a\rb", "a\x1b[2J", "a\u0085", "\xff", strings.Repeat("a", 16<<10+1)}},
		{Arg{Type: Text, Pattern: "a"}, "a", "a", []any{"a\nb", "b\na"}},
		{Arg{Type: Int}, 5, int64(5), []any{"5", 5.0, true, int64(1 << 53), int64(-1 << 53)}},
		{Arg{Type: Int, Min: new(int64(1)), Max: new(int64(1))}, int64(1), int64(1), []any{0, 2}},
		{Arg{Type: Bool}, false, false, []any{"true", 1}},
		{Arg{Type: Enum, Values: []string{"a"}}, "a", "a", []any{"A", "b"}},
		{Arg{Type: Path}, "a/..b/", "a/..b/", []any{"", "/", "/a", "a//b", "a//", "..", "a/../b", "a/.", "a*", "a?", `a\b`, "${aws:userid}"}},
		{Arg{Type: Repo, Pattern: "acme/.*"}, "Acme/Api", "acme/api", []any{"acme", "acme/a/b", "acme/..", "acme/*", "other/api", "acme/\u212a"}},
		{Arg{Type: Int, List: true}, []int{10, 9, 10}, []any{int64(9), int64(10)}, []any{9, []any{}, []any{1, "2"}, make([]int, 101)}},
		{Arg{Type: Repo, List: true}, []string{"b/b", "A/a", "a/A"}, []any{"a/a", "b/b"}, []any{[]any{[]any{"a/a"}}}},
	} {
		action := taking(t, c.arg)
		got, err := action.Canonical(Args{"x": c.give})
		if err != nil || !got.Equal(Args{"x": c.want}) {
			t.Errorf("%s %v: got %v, %v", c.arg.Type, c.give, got, err)
		}
		if err := fitsSchema(t, action, got); err != nil || fitsSchema(t, action, Args{"x": c.refused[0]}) == nil {
			t.Errorf("%s: the schema differs from Canonical: %v", c.arg.Type, err)
		}
		for _, value := range c.refused {
			if _, err := action.Canonical(Args{"x": value}); err == nil || !strings.HasPrefix(err.Error(), "argument x of act must") {
				t.Errorf("%s %q: got %v", c.arg.Type, value, err)
			}
		}
	}
	for want, args := range map[string]Args{"needs the argument x": nil, `no argument "X"; it takes [x]`: {"x": "a", "X": "a"}} {
		if _, err := taking(t, Arg{Type: String}).Canonical(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v", args, err)
		}
	}
}

func TestCanonicalFormIsUniqueAndSurvivesJSON(t *testing.T) {
	generators := map[ArgType]*rapid.Generator[any]{
		String: rapid.StringMatching(`[ -~é\x{2028}]{1,5}`).AsAny(),
		Int:    rapid.Int64Range(-maxInt, maxInt).AsAny(),
		Bool:   rapid.Bool().AsAny(),
		Repo:   rapid.StringMatching(`[aAbB]/[aAbB]`).AsAny(),
	}
	rapid.Check(t, func(t *rapid.T) {
		kind := rapid.SampledFrom([]ArgType{String, Int, Bool, Repo}).Draw(t, "type")
		action := taking(t, Arg{Type: kind, List: true})
		values := rapid.SliceOfN(generators[kind], 1, 10).Draw(t, "values")
		first, firstErr := action.Canonical(Args{"x": values})
		second, secondErr := action.Canonical(Args{"x": rapid.Permutation(slices.Concat(values, values)).Draw(t, "shuffled")})
		again, againErr := action.Canonical(first)
		text, textErr := json.Marshal(first)
		var read Args
		if err := errors.Join(firstErr, secondErr, againErr, textErr, json.Unmarshal(text, &read)); err != nil {
			t.Fatal(err)
		}
		if !first.Equal(second) || !first.Equal(again) || !first.Equal(read) {
			t.Fatal(first, second, again, read)
		}
	})
}

func TestAPathStaysUnderItsPrefix(t *testing.T) {
	action := taking(t, Arg{Type: Path})
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[a./]{1,6}`).Draw(t, "path")
		want := path.Clean("/root/"+text) == "/root/"+strings.TrimSuffix(text, "/")
		if _, err := action.Canonical(Args{"x": text}); (err == nil) != want {
			t.Fatal(text, err)
		}
	})
}

func TestValidateNamesTheKey(t *testing.T) {
	for _, c := range []struct {
		key   string
		entry interface{ Validate() error }
	}{
		{"name", &Arg{Name: "a-b", Type: String}},
		{"type", &Arg{Name: "a", Type: "prose"}},
		{"type", &Arg{Name: "a", Type: String, Min: new(int64(1))}},
		{"values", &Arg{Name: "a", Type: Enum}},
		{"values[1]", &Arg{Name: "a", Type: Enum, Values: []string{"a", ""}}},
		{"min", &Arg{Name: "a", Type: Int, Min: new(int64(2)), Max: new(int64(1))}},
		{"pattern", &Arg{Name: "a", Type: Int, Pattern: "1"}},
		{"pattern", &Arg{Name: "a", Type: String, Pattern: "a)|(b"}},
		{"example", &Arg{Name: "a", Type: Bool, Example: "1"}},
		{"name", &Action{Name: "a b", Backend: "b"}},
		{"backend", &Action{Name: "a"}},
		{"labels[0]", &Action{Name: "a", Backend: "b", Labels: []string{"a, b"}}},
		{"args[1].name", &Action{Name: "a", Backend: "b", Args: []Arg{{Name: "x"}, {Name: "x"}}}},
		{"max_ttl", &Action{Name: "a", Backend: "b", MaxTTL: 2 * time.Hour}},
		{"ttl", &Action{Name: "a", Backend: "b", TTL: time.Hour, MaxTTL: time.Minute}},
		{"ttl", &Action{Name: "a", Backend: "b", TTL: time.Millisecond}},
	} {
		if fault, ok := errors.AsType[*setting.Error](c.entry.Validate()); !ok || fault.Key != c.key {
			t.Errorf("%+v: got %v, want a fault in %s", c.entry, fault, c.key)
		}
	}
}

func TestDefaultTTL(t *testing.T) {
	for give, want := range map[[2]time.Duration][2]time.Duration{{0, 0}: {5, 15}, {30, 0}: {30, 30}, {0, 2}: {2, 2}, {1, 60}: {1, 60}} {
		a := Action{Name: "a", Backend: "b", TTL: give[0] * time.Minute, MaxTTL: give[1] * time.Minute}
		if err := a.Validate(); err != nil || a.TTL != want[0]*time.Minute || a.MaxTTL != want[1]*time.Minute {
			t.Errorf("%d: got %v, %v, %v", give, a.TTL, a.MaxTTL, err)
		}
	}
}

func TestParse(t *testing.T) {
	for text, c := range map[string]struct {
		arg  Arg
		want any
	}{"7": {Arg{Type: Int}, int64(7)}, "8": {Arg{Type: String}, "8"}, "false": {Arg{Type: Bool}, false}, "A/b": {Arg{Type: Repo, List: true}, []any{"a/b"}}} {
		if got, err := c.arg.Parse(text); err != nil || !cmp.Equal(got, c.want) {
			t.Errorf("%s: got %#v, %v", text, got, err)
		}
	}
}
