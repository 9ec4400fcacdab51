package rest

import (
	"bytes"
	stdjson "encoding/json"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"runtime"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/jitissuer/jit-issuer/binding"
)

var asJSON = http.Header{"Content-Type": {"application/json"}}

func seed(t *testing.T) {
	if f := flag.Lookup("rapid.seed"); f.Value.String() == "0" && f.Value.Set("1") != nil {
		t.Fatal("cannot seed rapid")
	}
}

// forwarding renders a grant that places an argument in the path, the query and the body.
func forwarding(thread, text string) (s Scope, err error) {
	action := &binding.Action{Name: "forward", Args: []binding.Arg{{Name: "thread", Type: binding.String}, {Name: "text", Type: binding.String}}}
	g := &Grant{Request: Request{
		Method: "post", Path: "/threads/{thread}/forward", Query: map[string]string{"as": "{text}"},
		Body: map[string]any{"to": "{text}", "options": map[string]any{"copies": int64(1)}}, Free: []string{"query.page", "body.options.note"},
	}}
	if _, err := g.Compile(action, "Authorization"); err != nil {
		panic(err)
	}
	args, err := action.Canonical(binding.Args{"thread": thread, "text": text})
	if err != nil {
		return s, err
	}
	return g.Render(args)
}

// staysInside reads a forwarded request as a lenient server would.
func staysInside(out request, thread, text string) bool {
	u, err := url.Parse("http://upstream" + out.path + "?" + out.query)
	if err != nil {
		return false
	}
	twice, _ := url.PathUnescape(u.Path)
	query := u.Query()
	query.Del("page")
	var body struct {
		To      string
		Options struct {
			Copies int
			Note   stdjson.RawMessage
		}
	}
	dec := stdjson.NewDecoder(bytes.NewReader(out.body))
	dec.DisallowUnknownFields()
	segments := strings.FieldsFunc(path.Clean(twice), func(r rune) bool { return strings.ContainsRune(`/\;:`, r) })
	return out.method == "POST" && len(segments) == 3 && segments[0] == "threads" && segments[1] == thread && segments[2] == "forward" &&
		query.Encode() == "as="+url.QueryEscape(text) && dec.Decode(&body) == nil && !dec.More() && body.To == text && body.Options.Copies == 1
}

const (
	goodPath  = "/threads/42/forward"
	goodQuery = "as=bob"
	goodBody  = `{"to":"bob","options":{"copies":1}}`
)

var (
	badPaths = []string{
		"/threads/43/forward", "/threads/42/forward/", "/threads/42/forward/x", "//threads/42/forward", "/threads%2f42/forward", "/threads/43/../42/forward",
		"/threads/43/%2e%2e/42/forward", "/threads/./42/forward", "/threads/42;x=1/forward", "/threads/%2534%2532/forward", "/Threads/42/forward",
		"/threads/42/forward%00", `/threads\42/forward`, "/threads/42/forward%", "threads/42/forward", "",
	}
	badQueries = []string{"", "as=eve", "as=bob&as=eve", "as=bob&as=bob", "as=bob&AS=eve", "as=bob&as[]=eve", "as=bob;as=eve", "as=bob&_method=DELETE", "as=bob&page=1&page=2", "as=bob&%zz"}
	badBodies  = []string{
		"", "null", `{"to":"eve","options":{"copies":1}}`, `{"to":"bob"}`, `{"to":["bob"],"options":{"copies":1}}`, `{"to":"bob","options":{"copies":"1"}}`,
		`{"to":"bob","options":{"copies":1.0}}`, `{"to":"bob","options":null}`, `{"to":"eve","to":"bob","options":{"copies":1}}`,
		`{"to":"bob","t\u006f":"eve","options":{"copies":1}}`, `{"to":"bob","To":"eve","options":{"copies":1}}`, `{"to":"bob","options":{"copies":1},"options.note":1}`,
		`{"to":"bob","options":{"copies":1},"note":1}`, "[" + goodBody + "]", goodBody + goodBody, goodBody + "x", "\ufeff" + goodBody,
		`{"to":"bob","options":{"copies":1,"note":"` + "\xff" + `"}}`, `{"to":"bob","options":{"copies":1,"note":{"a":1,"a":2}}}`,
		`{"to":"bob","options":{"copies":1,"note":` + strings.Repeat("[", 70) + strings.Repeat("]", 70) + `}}`,
	}
)

func TestAmbiguityIsRefused(t *testing.T) {
	s, _ := forwarding("42", "bob")
	if out, _, err := s.allow(request{"POST", goodPath, goodQuery + "&page=2", asJSON, []byte(" " + goodBody + "\r\n")}, nil); err != nil || !staysInside(out, "42", "bob") {
		t.Fatal(out, err)
	}
	bad := []request{{"DELETE", goodPath, goodQuery, asJSON, []byte(goodBody)}, {"post", goodPath, goodQuery, asJSON, []byte(goodBody)}}
	for _, p := range badPaths {
		bad = append(bad, request{"POST", p, goodQuery, asJSON, []byte(goodBody)})
	}
	for _, query := range badQueries {
		bad = append(bad, request{"POST", goodPath, query, asJSON, []byte(goodBody)})
	}
	for _, body := range badBodies {
		bad = append(bad, request{"POST", goodPath, goodQuery, asJSON, []byte(body)})
	}
	for _, change := range []http.Header{
		{"X-Http-Method-Override": {"DELETE"}}, {"X-Original-Url": {"/admin"}}, {"Content-Encoding": {"gzip"}}, {"Content-Type": nil},
		{"Content-Type": {"application/x-www-form-urlencoded"}}, {"Content-Type": {"application/json; charset=utf-7"}}, {"Content-Type": {"application/json", "text/xml"}},
	} {
		header := asJSON.Clone()
		maps.Copy(header, change)
		bad = append(bad, request{"POST", goodPath, goodQuery, header, []byte(goodBody)})
	}
	for _, in := range bad {
		if _, _, err := s.allow(in, nil); err == nil || strings.Contains(err.Error(), "eve") {
			t.Errorf("%s %s?%s %v %s gave %v", in.method, in.path, in.query, in.header, in.body, err)
		}
	}
}

func TestFreeParts(t *testing.T) {
	below := rule{Method: "PUT", Paths: []string{"/files/a", "/files/b/"}, Query: map[string][]string{"owner_id": {"7"}}, Free: []string{"path", "body"}}
	for p, want := range map[string]bool{
		"/files/a": true, "/files/a/x/y.txt": true, "/files/b/x/": true, "/files/ab": false, "/files/c/x": false, "/files/a/../c": false, "/files/a/..;/c": false,
		"/files/a/%2e%2e": false, "/files/a/..%2fc": false, "/files/a/%252e%252e/c": false, "/files/a/..%20/c": false, "/files/a/．．/c": false, "/files/a/..／c": false,
	} {
		if _, err := below.match(request{method: "PUT", path: p, query: "owner_id=7"}); (err == nil) != want {
			t.Errorf("%s gave %v", p, err)
		}
	}
	for body, want := range map[string]bool{`{"any":[1]}`: true, `{"ownerId":8}`: false, `{"_method":"DELETE"}`: false, `a=b`: false} {
		if _, err := below.match(request{"PUT", "/files/a", "owner_id=7", asJSON, []byte(body)}); (err == nil) != want {
			t.Errorf("%s gave %v", body, err)
		}
	}
	lists := rule{Method: "PUT", Paths: []string{"/"}, Body: []byte(`{"m":[{"role":"user"}],"to":["a","b"]}`), Free: []string{"body.m.0.text"}}
	for body, want := range map[string]bool{
		`{"m":[{"role":"user","text":"x"}],"to":["b","a"]}`: true, `{"m":[{"role":"user"},{}],"to":["a","b"]}`: false,
		`{"m":[{"role":"user"}],"to":["a","a"]}`: false, `{"m":[{"role":"user"}],"to":["a"]}`: false, `{"m":[{"role":"root"}],"to":["a","b"]}`: false,
	} {
		if _, err := lists.match(request{"PUT", "/", "", asJSON, []byte(body)}); (err == nil) != want {
			t.Errorf("%s gave %v", body, err)
		}
	}
}

func TestNoArgumentWidensAGrant(t *testing.T) {
	seed(t)
	piece := rapid.SampledFrom([]string{
		"a", "b", "42", "é", " ", "+", "=", "&as=x", "*", ",", `"`, `","bcc":"x`, "{text}", "}", ".", "..", "/", `\`, "%2f", "%", "?", "#", ";", ":", "／",
	})
	text := rapid.Custom(func(t *rapid.T) string { return strings.Join(rapid.SliceOfN(piece, 1, 3).Draw(t, "pieces"), "") })
	honest := func(thread, text string) request {
		body, _ := stdjson.Marshal(map[string]any{"to": text, "options": map[string]int{"copies": 1}})
		return request{"POST", "/threads/" + url.PathEscape(thread) + "/forward", "as=" + url.QueryEscape(text), asJSON, body}
	}
	rendered := 0
	rapid.Check(t, func(t *rapid.T) {
		thread, to, other := text.Draw(t, "thread"), text.Draw(t, "to"), text.Draw(t, "other")
		s, err := forwarding(thread, to)
		if err != nil {
			return
		}
		rendered++
		if out, _, err := s.allow(honest(thread, to), nil); err != nil || !staysInside(out, thread, to) {
			t.Fatalf("forwarded %s?%s %s, %v", out.path, out.query, out.body, err)
		}
		_, _, otherThread := s.allow(honest(other, to), nil)
		_, _, otherText := s.allow(honest(thread, other), nil)
		if (otherThread == nil) != (other == thread) || (otherText == nil) != (other == to) {
			t.Fatalf("another call gave %v and %v", otherThread, otherText)
		}
	})
	if rendered < 10 {
		t.Errorf("only %d grants were rendered", rendered)
	}
}

func FuzzMatch(f *testing.F) {
	f.Add(goodPath, goodQuery+"&page=a+b", `{"to":"bob","options":{"copies":1,"note":[{"a":1e3}]}}`)
	for i, body := range badBodies {
		f.Add(goodPath, goodQuery, body)
		f.Add(badPaths[i%len(badPaths)], goodQuery, goodBody)
		f.Add(goodPath, badQueries[i%len(badQueries)], goodBody)
	}
	s, _ := forwarding("42", "bob")
	f.Fuzz(func(t *testing.T, path, query, body string) {
		out, _, err := s.allow(request{"POST", path, query, asJSON, []byte(body)}, nil)
		if err != nil {
			return
		}
		again, _, err := s.allow(out, nil)
		if !staysInside(out, "42", "bob") || err != nil || again.query != out.query || !bytes.Equal(again.body, out.body) {
			t.Errorf("forwarded %s?%s %s, and then %v", out.path, out.query, out.body, err)
		}
	})
}

// manyMembers returns about 1 MiB of members, each with a comma before it.
func manyMembers() string {
	var text strings.Builder
	for i := 0; text.Len() < 1<<20-100; i++ {
		fmt.Fprintf(&text, `,"%d":0`, i)
	}
	return text.String()
}

func TestMatchingABodyTakesMemoryInProportionToIt(t *testing.T) {
	many := manyMembers()
	fixed := Scope{rule: rule{Method: "POST", Paths: []string{"/"}, Body: []byte(`{"to":["bob"]}`), Free: []string{"body.note"}}}
	free := Scope{rule: rule{Method: "POST", Paths: []string{"/"}, Free: []string{"body"}}}
	tool := fixed
	tool.Tool = "send"
	for name, c := range map[string]struct {
		grant   Scope
		body    string
		allowed bool
		// times is how many times its own size the body may cost, garbage included.
		times float64
	}{
		"unlisted members":  {fixed, `{"to":["bob"]` + many + `}`, false, 0.1},
		"a long list":       {fixed, `{"to":["bob"` + strings.Repeat(",0", 1<<19) + `]}`, false, 0.1},
		"a message for MCP": {tool, `{"method":"x"` + many + `}`, false, 0.1},
		"a free member":     {fixed, `{"to":["bob"],"note":{"a":0` + many + `}}`, true, 9},
		"a late repeat":     {fixed, `{"to":["bob"],"note":{"a":0` + many + `,"\u0061":0}}`, false, 9},
		"a free body":       {free, `{"a":0` + many + `}`, true, 9},
	} {
		in := request{"POST", "/", "", asJSON, []byte(c.body)}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := c.grant.allow(in, nil)
		runtime.ReadMemStats(&after)
		times := float64(after.TotalAlloc-before.TotalAlloc) / float64(len(c.body))
		t.Logf("%s: %.2f times the body", name, times)
		if (err == nil) != c.allowed || times > c.times {
			t.Errorf("%s gave %v, and took %.2f times the body", name, err, times)
		}
	}
}

func FuzzRepeatsMember(f *testing.F) {
	for _, body := range append(badBodies, `{"a":{"a":1,"b":"a"},"b":[{"a":1},{"a":1}]}`, `{"a":{"b":1},"a":2}`) {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if checkSyntax(body) == nil && repeatsMember(body) == jsontext.Value(body).IsValid() {
			t.Errorf("the library and repeatsMember disagree on %s", body)
		}
	})
}

func BenchmarkRefusingALargeBody(b *testing.B) {
	s, _ := forwarding("42", "bob")
	in := request{"POST", goodPath, goodQuery, asJSON, []byte(`{"to":"bob"` + manyMembers() + `}`)}
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := s.allow(in, nil); err == nil {
			b.Fatal("it was allowed")
		}
	}
}
