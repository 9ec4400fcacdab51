package binding

import (
	"encoding/json"
	"strings"
	"testing"
)

var badArgs = []string{`null`, `[]`, `{"a":null}`, `{"a":1.0}`, `{"a":1e3}`, `{"a":{}}`, `{"a":[[1]]}`, `{"a":1,"a":2}`, `{"a":"\ud800"}`, `{"a":9223372036854775808}`}

func TestArgsFromJSON(t *testing.T) {
	var got Args
	err := got.UnmarshalJSON([]byte(`{"n": 9007199254740993, "s": "\u0061", "l": [true, "5", 5]}`))
	if want := (Args{"n": int64(9007199254740993), "s": "a", "l": []any{true, "5", int64(5)}}); err != nil || !got.Equal(want) {
		t.Error(got, err)
	}
	if text := (Call{Type: "act", Args: got}).String(); text != `act l=[true,"5",5] n=9007199254740993 s="a"` {
		t.Error(text)
	}
	for _, text := range badArgs {
		if err := got.UnmarshalJSON([]byte(text)); err == nil {
			t.Errorf("%s was read as %v", text, got)
		}
	}
}

func FuzzArgsFromJSON(f *testing.F) {
	for _, text := range append(badArgs, `{"a":["b",-1,true],"c":[]}`) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Args
		if first.UnmarshalJSON(data) != nil {
			return
		}
		text, err := json.Marshal(first)
		if err != nil || !json.Valid(data) || second.UnmarshalJSON(text) != nil || !first.Equal(second) {
			t.Fatalf("%s became %s, then %v: %v", data, text, second, err)
		}
	})
}

func TestSeveralLinesAreShownLastAndAsOne(t *testing.T) {
	if got, want := (Args{"body": "a\nrepo=\"x\"", "repo": "acme/api"}).String(), `repo="acme/api" body="a\nrepo=\"x\""`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestALongArgumentHidesNoShortOne(t *testing.T) {
	for _, body := range []string{strings.Repeat("x", 600), strings.Repeat("\t", 90)} {
		if got := (Args{"body": body, "to": "eve"}).String(); !strings.HasPrefix(got, `to="eve" body=`) {
			t.Errorf("got %.40s", got)
		}
	}
}
