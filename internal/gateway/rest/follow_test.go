package rest

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestAMoveThatTheAgentMayHaveSteeredIsNotFollowed(t *testing.T) {
	withHeader := requestOf("POST /")
	withHeader.header.Set("X-Repo", "99")
	for _, c := range []struct {
		free string
		in   request
	}{
		{"body.repo", requestOf(`POST / {"repo":99}`)},
		{"body", requestOf(`POST / {"a":[{"b":"ids/\u00399"}]}`)},
		{"form.repo", requestOf("POST / repo=ids%2F99")},
		{"form.repo", multipartOf(part(`name="repo"`, "99") + "--b--")},
		{"file.doc", multipartOf(part(`name="doc"; filename="99"`, "77") + "--b--")},
		{"header.X-Repo", withHeader},
	} {
		s := scopeOf(t, `method: POST, path: /, follow: {paths: ["/ids/*"]}, free: [`+c.free+`]`)
		m, err := s.match(c.in, nil)
		expect.OK(t, err)
		for path, want := range map[string]bool{"/ids/99": false, "/ids/77": true} {
			if _, moved := s.Requests[0].movedTo(m.out, http.StatusTemporaryRedirect, &url.URL{Path: path}); moved != want {
				t.Errorf("%s: followed to %s is %v", c.in, path, moved)
			}
		}
	}
}

// The upstream of this test copies what it was asked into its links without escaping it.
func TestNoArgumentOrPathGetsACursorSigned(t *testing.T) {
	g := compiled(t, `method: GET, path: /a, query: {q: "{labels}"}, free: [path], path_escapes: "?", follow: {query: [after]}`)
	for _, c := range []struct {
		path, q, link string
		signed        bool
	}{
		{"/a", "x>, <?after=mine", "?after=mine", false},
		{"/a", "x&after=mine", "?q=x&after=mine", false},
		{"/a/b%3E,%3C%3Fafter=mine", "x", "?after=mine", false},
		{"/a", "R&D", "?after=1", true},
		{"/a", "a<b", "?q=a%3Cb&after=1", true},
		{"/a/b", "x", "?after=1", true},
	} {
		s, err := g.Render(binding.Args{"labels": []any{"x", c.q}})
		expect.OK(t, err)
		m, err := s.match(requestOf("GET "+c.path+"?q="+url.QueryEscape(c.q)), nil)
		expect.OK(t, err)
		l := links{call: &protocol.Call{Upstream: "https://api.example.com", LinkKey: []byte("k")}, rule: &s.Requests[0].rule, sent: m.out, path: m.out.path}
		if page, ok := l.pageLink(c.link); !ok || strings.Contains(page, signatureParameter) != c.signed {
			t.Errorf("%+v gave %q", c, page)
		}
	}
}
