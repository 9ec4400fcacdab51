package rest

import (
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

var testAction = &binding.Action{Name: "test", Args: []binding.Arg{
	{Name: "repo", Type: binding.Repo}, {Name: "file", Type: binding.Path}, {Name: "name", Type: binding.String},
	{Name: "labels", Type: binding.String, List: true}, {Name: "text", Type: binding.Text},
}}

var testArgs = binding.Args{"repo": "acme/helpdesk", "file": "docs/C# notes.md", "name": "a.txt", "labels": []any{"a", "b"}, "text": "one\n\"two\""}

func compiled(t testing.TB, grant string) *Grant {
	t.Helper()
	var g Grant
	expect.OK(t, yaml.Unmarshal([]byte("{"+grant+"}"), &g))
	_, err := g.Compile(testAction, "Authorization")
	expect.OK(t, err)
	return &g
}

// scopeOf returns what a grant allows for testArgs, as it is read from a lease's handle.
func scopeOf(t testing.TB, grant string) (stored *Scope) {
	t.Helper()
	s, err := compiled(t, grant).Render(testArgs)
	expect.OK(t, err)
	text, err := encode(s)
	expect.OK(t, err)
	expect.OK(t, json.Unmarshal(text, &stored))
	return stored
}

// requestOf reads a line such as `POST /a?b=c {"d":1}`.
func requestOf(line string) request {
	method, rest, _ := strings.Cut(line, " ")
	target, body, _ := strings.Cut(rest, " ")
	path, query, _ := strings.Cut(target, "?")
	contentType := "application/json"
	if !strings.HasPrefix(body, "{") && !strings.HasPrefix(body, "[") {
		contentType = urlEncodedType
	}
	return request{method, path, query, http.Header{"Content-Type": {contentType}}, []byte(body)}
}

func (r request) String() string {
	return strings.TrimSpace(r.method + " " + strings.TrimSuffix(r.path+"?"+r.query, "?") + " " + string(r.body))
}

// outcomes checks what goes upstream for each request. In place of that, a text after "!" must be in the refusal, and
// an empty one means that the request goes as it came.
func outcomes(t *testing.T, grant string, cases map[string]string) {
	t.Helper()
	s := scopeOf(t, grant)
	for line, want := range cases {
		m, err := s.match(requestOf(line), nil)
		if want == "" {
			want = line
		}
		phrase, refused := strings.CutPrefix(want, "!")
		if refused && (err == nil || !strings.Contains(err.Error(), phrase)) || !refused && (err != nil || m.out.String() != want) {
			t.Errorf("%s\n%s gave %q, %v; want %s", grant, line, m.out, err, want)
		}
	}
}
