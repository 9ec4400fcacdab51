package rest

import (
	"fmt"
	"net/url"
	"path"
	"reflect"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestNamesInAPath(t *testing.T) {
	const notes = "GET /repos/acme/helpdesk/contents/docs/C%23%20notes.md"
	outcomes(t, `method: GET, path: "/repos/{repo}/contents/{file}", path_escapes: "/#", any_case: [repo]`, map[string]string{
		notes: "",
		"GET /repos/Acme/HelpDesk/contents/docs%2fC%23%20notes.md":   notes,
		"GET /repos/acme/helpdesk/contents/DOCS/C%23%20notes.md":     "!the path must be",
		"GET /Repos/acme/helpdesk/contents/docs/C%23%20notes.md":     "!the path must be",
		"GET /repos/acme/helpdesk/contents/docs%252FC%23%20notes.md": "!'%'",
	})
	outcomes(t, `method: GET, path: "/repos/{repo}"`, map[string]string{
		"GET /repos/acme/helpdesk": "", "GET /repos/Acme/HelpDesk": "!the path must be", "GET /repos/acme%2Fhelpdesk": "!encoded slash",
	})
	const project = "GET /projects/acme%2Fhelpdesk/issues"
	outcomes(t, `method: GET, path: "/projects/{repo}/issues", one_segment: [repo], any_case: [repo], free: [path]`, map[string]string{
		project: "", "GET /projects/Acme%2fHelpDesk/issues": project, project + "/1": "",
		"GET /projects/acme/helpdesk/issues": "!the path must be", project + "/a%2Fb": "!the path must be",
	})
	outcomes(t, `method: GET, path: /projects/acme%2Fhelpdesk/issues`, map[string]string{project: ""})
	outcomes(t, `method: GET, path: /files/a, free: [path], path_escapes: "/#?;%"`, map[string]string{
		"GET /files/a/b%2Fc": "", "GET /files/a%2Fb": "GET /files/a/b", "GET /files/a/100%25%3F%3B%23": "", "GET /files/a/b;c": "GET /files/a/b%3Bc",
		"GET /files/a/..%2Fb": "!dots", "GET /files/a/..;x/b": "!dots", "GET /files/a/%252e%252e": "!percent-encoded",
		"GET /files/a/%25u002e": "!percent-encoded", "GET /files/a/b%2F%2Fc": "!empty", "GET /files/ab": "!the path must be",
	})
	_, err := compiled(t, `method: GET, path: "/{file}"`).Render(testArgs)
	expect.Error(t, err, "'#'", "path_escapes")
	for _, name := range []string{"a/../b", "a%2Fb", "/", "a//b"} {
		_, err = compiled(t, `method: GET, path: "/x/{name}/y", one_segment: [name], path_escapes: "%"`).Render(binding.Args{"name": name})
		expect.Error(t, err, "the path must")
	}
}

func FuzzAPathStaysBelowItsGrant(f *testing.F) {
	for _, seed := range []string{"/p/Acme%2FHelpDesk/x", "/p/acme/helpdesk%2Fx%2F..%2F..", "/p/acme/helpdes%E2%84%AA/%25%32e", "/p/acme/helpdesk/"} {
		f.Add(seed)
	}
	s := scopeOf(f, `method: GET, path: "/p/{repo}", one_segment: [repo], any_case: [repo], free: [path], path_escapes: "/#?;%"`)
	f.Fuzz(func(t *testing.T, written string) {
		m, err := s.match(request{method: "GET", path: written}, nil)
		if err != nil {
			return
		}
		once, _ := url.PathUnescape(m.out.path)
		twice, err := url.PathUnescape(once)
		if !strings.HasPrefix(m.out.path+"/", "/p/acme%2Fhelpdesk/") || !strings.HasPrefix(path.Clean(once)+"/", "/p/acme/helpdesk/") ||
			err == nil && twice != once || strings.ContainsAny(m.out.path, "?#;") {
			t.Errorf("%q went as %q", written, m.out.path)
		}
	})
}

func TestRepeatsCaseAndEmptyParts(t *testing.T) {
	outcomes(t, `method: GET, path: /, query: {label: "{labels}", repo: "{repo}"}, free: [query.id, query.page], any_case: [repo],
		repeat: [query.label, query.id], ignore_empty: [query.type]`, map[string]string{
		"GET /?repo=Acme/HelpDesk&label=b&type=&label=a&id=2&id=1": "GET /?id=2&id=1&label=b&label=a&repo=acme%2Fhelpdesk",
		"GET /?repo=acme/helpdesk&label=a&label=c":                 "!query.label must be a or b",
		"GET /?repo=acme/helpdesk&label=a&label=a":                 "!query.label must be",
		"GET /?repo=acme/helpdesk&label=A":                         "!query.label must be",
		"GET /?repo=acme/helpdesk&label=a&page=1&page=2":           "!query.page must be given once",
		"GET /?repo=acme/helpdesk&label=a&type=&type=pulls":        "!query.type must be empty",
		"GET /?label=a" + strings.Repeat("&id=1", 101):             "!at most 100 times",
	})
	const closed = `PATCH / {"repo":"acme/helpdesk","state":"closed","text":"one\n\"two\""}`
	cases := map[string]string{closed: "", strings.Replace(closed, "acme", "ACME", 1): closed, strings.Replace(closed, `\n`, " ", 1): "!body.text must be"}
	for _, empty := range []string{`""`, "null", "0", "false", "[ ]", "{}"} {
		cases[strings.Replace(closed, "{", `{"title":`+empty+",", 1)] = closed
	}
	for _, value := range []string{`"x"`, `" "`, "1", "true", "[null]", `{"a":0}`, `"","title":"x"`} {
		cases[strings.Replace(closed, "{", `{"title":`+value+",", 1)] = "!body.title must be empty or left out"
	}
	outcomes(t, `method: PATCH, path: /, body: {state: closed, text: "{text}", repo: "{repo}"}, ignore_empty: [body.title], any_case: [repo]`, cases)
}

func TestSeveralLinesGoOnlyWhereTheyAreWhole(t *testing.T) {
	for _, request := range []Request{
		{Path: "/{text}"}, {Path: "/", Query: map[string]string{"q": "{text}"}}, {Path: "/", Body: "Bot: {text}"}, {Path: "/", Files: map[string]string{"f": "{text}"}},
	} {
		request.Method = "POST"
		_, err := (&Grant{Request: request}).Compile(testAction, "")
		expect.Error(t, err, "several lines")
	}
}

func TestARefusalNamesThePartOfTheNearestRequest(t *testing.T) {
	const grant = `requests: [{method: GET, path: /version}, {method: GET, path: /issues/1, free: [query.page]},
		{method: PATCH, path: /issues/1, body: {state: closed}}, {method: PATCH, path: /issues/1, body: {labels: [bug]}, free: [body.note]},
		{method: POST, path: /issues/1/comments, free: [body.body]}]`
	outcomes(t, grant, map[string]string{
		"GET /version": "", `PATCH /issues/1 {"labels":["bug"]}`: "",
		"GET /issues/1?sudo=root":                        "!number 2, GET /issues/1, where query.sudo is not allowed; query may have only [page]",
		`PATCH /issues/1 {"state":"open"}`:               `!number 3, PATCH /issues/1, where body.state must be "closed"`,
		`PATCH /issues/1 {"labels":["bug"],"title":"x"}`: "!number 4, PATCH /issues/1, where body.title is not allowed; body may have only [labels, note]",
		`POST /issues/2/comments {}`:                     "!number 5, POST /issues/1/comments, where the path must be",
		"DELETE /issues/1/comments":                      "!number 5, POST /issues/1/comments, where the method must be POST",
	})
	s, name := scopeOf(t, grant), "\x1b[2J\u202e\n"+strings.Repeat("é", 5000)
	member, _ := json.Marshal(map[string]string{name: "private"})
	for _, line := range []string{"GET /version?" + url.QueryEscape(name) + "=private", "PATCH /issues/1 " + string(member), `PATCH /issues/1 {"state":"private"}`} {
		_, err := s.match(requestOf(line), nil)
		if text := fmt.Sprint(err); err == nil || len(text) > 500 || text != printable.Line(text) || strings.Contains(text, "private") {
			t.Errorf("the refusal is %q", text)
		}
	}
}

func TestGraphQL(t *testing.T) {
	const query = `query Q($repo: ID, $after: ID) { a(r: $repo, s: \"x  y\", after: $after) }`
	post := func(query, rest string) string { return `POST /graphql {"query":"` + query + `",` + rest + `}` }
	const variables = `"variables":{"repo":"acme/helpdesk"}`
	good := post(query, variables)
	grant := `path: /graphql, graphql: {query: "` + query + `", variables: {repo: "{repo}"}}, free: [body.variables.after]`
	outcomes(t, grant, map[string]string{
		good: "", post(query, `"variables":{"after":"c","repo":"acme/helpdesk"}`): "", post(query, `"operationName":null,`+variables): good,
		post(`# note\nquery Q($repo:ID $after:ID){a(r:$repo,s:\"x  y\",after:$after)}\n`, variables): good,
		post(strings.Replace(query, "x  y", "x y", 1), variables):                                    "!body.query must be",
		post(query+" mutation { b }", variables):                                                     "!body.query must be",
		post(strings.Replace(query, "{ a", "{ b a", 1), variables):                                   `!goes on with "a(r:`,
		post(query+strings.Repeat(" ", 5000), variables):                                             "!far longer",
		post(query, `"variables":{"repo":"acme/other"}`):                                             "!body.variables.repo must be",
		post(query, `"variables":null`):                                                              "!body.variables.repo must be",
		post(query, `"variables":{"repo":"acme/helpdesk","x":1}`):                                    "!body.variables.x is not allowed",
		post(query, `"operationName":"M",`+variables):                                                "!body.operationName must be empty",
		post(query, `"extensions":{"persistedQuery":1},`+variables):                                  "!body.extensions is not allowed",
		strings.Replace(good, "/graphql", "/graphql?query=x", 1):                                     "!query.query is not allowed",
		"POST /graphql [" + strings.TrimPrefix(good, "POST /graphql ") + "]":                         "!must be an object",
		`POST /graphql {` + variables + `}`:                                                          "!body.query must be",
	})
	const named = `POST / {"operationName":"A","query":"query A {a} mutation B {b}","variables":{}}`
	outcomes(t, `path: /, graphql: {query: "query A {a} mutation B {b}", operation_name: A}`, map[string]string{
		named: "", strings.Replace(named, "{}}", "null}", 1): named, strings.Replace(named, `"A"`, `"B"`, 1): `!body.operationName must be "A"`,
	})
}

func FuzzOnlyTheGrantsQueryGoesUpstream(f *testing.F) {
	for _, seed := range []string{`{ a(s: """x\"""y""") }`, "{a(s:\"\"\"x", "#\n\ufeff,", `"\`} {
		f.Add(seed)
	}
	s := scopeOf(f, `path: /, graphql: {query: '{a(s: """x\"""y""")}'}`)
	f.Fuzz(func(t *testing.T, query string) {
		body, _ := json.Marshal(map[string]string{"query": query})
		if m, err := s.match(request{"POST", "/", "", asJSON, body}, nil); err == nil && string(m.out.body) != string(s.Requests[0].Body) {
			t.Errorf("%q went as %s", query, m.out.body)
		}
	})
}

func TestTheStoredFormOfAnOlderGrantIsUnchanged(t *testing.T) {
	const stored = `{"method":"POST","paths":["/repos/acme/helpdesk"],"query":{"l":["a","b"]},"headers":{"V":"2"},"body":{"n":"a.txt"},"free":["body.x"]}`
	s := scopeOf(t, `method: POST, path: "/repos/{repo}", query: {l: "{labels}"}, headers: {v: "2"}, body: {n: "{name}"}, free: [body.x]`)
	if text, _ := encode(s); string(text) != stored {
		t.Errorf("got %s", text)
	}
	// An older replica would serve this one without its form.
	if s := scopeOf(t, `method: POST, path: /, form: {a: b}`); s.Paths != nil || s.IsZero() {
		t.Errorf("got %+v", s)
	}
}

func TestFreePartsCanBeListed(t *testing.T) {
	g := compiled(t, `requests: [{path: /, mcp: {tool: t}, free: [body.params.arguments.x]},
		{method: POST, path: /, files: {f: "{name}"}, free: [path, query.id, header.x-a], repeat: [query.id], ignore_empty: [form.x]}]`)
	got := [][]freePart{g.All()[0].freeParts(), g.All()[1].freeParts()}
	want := [][]freePart{{{"body", "params.arguments.x", false}}, {{"path", "", false}, {"query", "id", true}, {"header", "X-A", false}, {"file", "f", false}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAnyCaseCannotTellItemsApartByCase(t *testing.T) {
	g := compiled(t, `method: DELETE, path: "/{labels}", any_case: [labels]`)
	_, err := g.Render(binding.Args{"labels": []any{"Bug", "bug"}})
	expect.Error(t, err, "letter case")
	_, err = g.Render(binding.Args{"labels": []any{"Bug", "docs"}})
	expect.OK(t, err)
}

// The agent chooses the items of a list, and a path is matched under no limit but the rate of requests.
func BenchmarkAPathAmongMany(b *testing.B) {
	r := rule{PathEscapes: "/"}
	for i := range 100 {
		name := strings.Repeat("a/", 500) + fmt.Sprint(i)
		r.Paths, r.AnyCase = append(r.Paths, "/"+name), append(r.AnyCase, name)
	}
	for name, path := range map[string]string{"last": r.Paths[99], "long": "/" + strings.Repeat("a", 60<<10)} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = r.matchPath(path)
			}
		})
	}
}
