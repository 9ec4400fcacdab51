package kubernetes

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
)

// What goes upstream must be read as what was decided, however the server decodes or cleans it.
func FuzzRequest(f *testing.F) {
	f.Add("GET", "/api/v1/watch/namespaces/a/pods/b", "watch=0")
	f.Add("GET", "/apis/apps/v1/namespaces/%61/deployments", "watch&fieldSelector=metadata.name%3Db")
	f.Add("POST", "/api/v1/namespaces/a/services/b:80/proxy/c/", "a=1&a=2")
	f.Add("DELETE", "/api/v1/namespaces/a/finalize", "")
	f.Add("GET", "/api/v1/namespaces/a/pods/..%2f", "")
	f.Fuzz(func(t *testing.T, method, escapedPath, query string) {
		r, err := parseRequest(method, escapedPath, query)
		if err != nil {
			return
		}
		sent, err := url.Parse("https://k8s.example.com" + r.path + "?" + r.query.Encode())
		if err != nil || sent.Host != "k8s.example.com" || path.Clean(sent.Path) != strings.TrimSuffix(sent.Path, "/") ||
			strings.Count(sent.Path, "/") != strings.Count(r.path, "/") || strings.Contains(sent.Path, "%") {
			t.Fatalf("%q goes upstream as %q: %v", escapedPath, r.path, err)
		}
		again, err := parseRequest(method, sent.EscapedPath(), sent.RawQuery)
		if err != nil || again.attributes != r.attributes || again.discovery != r.discovery {
			t.Fatalf("%v is then read as %v: %v", r, again, err)
		}
	})
}

// Kubernetes' own parser is the judge.
func FuzzSelectedName(f *testing.F) {
	for _, selector := range []string{
		"", "metadata.name=a", "metadata.name==a,b!=c", `metadata.name=a\,b\=\\`, `a=b\,metadata.name=c`, "metadata.name!=a", "metadata.name===a",
		"metadata.name!==a", "metadata.name=b,metadata.name==a", `metadata.name=a\`, `metadata.name=\a`, "a", ",,metadata.name=a", "metadata.name=!=a",
	} {
		f.Add(selector)
	}
	f.Fuzz(func(t *testing.T, selector string) {
		got, err := selectedName(selector)
		parsed, theirErr := fields.ParseSelector(selector)
		if (err == nil) != (theirErr == nil) {
			t.Fatalf("%q: got %v, and Kubernetes %v", selector, err, theirErr)
		}
		if err != nil {
			return
		}
		if want, _ := parsed.RequiresExactMatch("metadata.name"); got != want && (got != "" || isSegment(want)) {
			t.Fatalf("%q: got %q, want %q", selector, got, want)
		}
	})
}
