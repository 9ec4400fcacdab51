package rest

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/unicode/norm"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// requestHeaders are forwarded upstream under every grant, because none of them can change what a request does.
var requestHeaders = []string{"Accept", "Accept-Language", "If-Match", "If-Modified-Since", "If-None-Match", "If-Unmodified-Since", "User-Agent"}

// Scope is the requests that one lease allows. It is a protocol.Scope.
type Scope struct {
	rule
	// Tool is set if the rule is an MCP tools/call. The messages of MCP's handshake are then allowed too.
	Tool string `json:"mcp_tool,omitempty"`
}

// rule describes the allowed requests. Every part is fixed, except those that Free names, which the agent may
// choose. Paths and each entry of Query list alternatives, which come from list arguments.
type rule struct {
	Method  string              `json:"method,omitempty"`
	Paths   []string            `json:"paths,omitempty"`
	Query   map[string][]string `json:"query,omitempty"`
	Headers map[string]string   `json:"headers,omitempty"`
	Body    jsontext.Value      `json:"body,omitzero"`
	Free    []string            `json:"free,omitempty"`
}

// request is an HTTP request, from the agent or for the upstream. Its path and query are percent-encoded.
type request struct {
	method, path, query string
	header              http.Header
	body                []byte
}

func encode(value any) ([]byte, error) { return json.Marshal(value, json.Deterministic(true)) }

// match returns the request to send upstream, and whether it counts as a use. An
// error goes into the audit log, so it quotes the grant and never the request.
func (s *Scope) match(in request) (out request, countsAsUse bool, err error) {
	if s.Tool != "" {
		return s.matchMCP(in)
	}
	out, err = s.rule.match(in)
	return out, true, err
}

func (r *rule) match(in request) (out request, err error) {
	out.method = r.Method
	if in.method != r.Method {
		return out, fmt.Errorf("the method must be %s", r.Method)
	}
	if out.path, err = r.matchPath(in.path); err != nil {
		return out, err
	}
	if out.query, err = r.matchQuery(in.query); err != nil {
		return out, err
	}
	if out.header, err = r.matchHeaders(in.header); err != nil {
		return out, err
	}
	out.body, err = r.matchBody(in)
	if len(out.body) > 0 && out.header.Get("Content-Type") == "" {
		out.header.Set("Content-Type", "application/json")
	}
	return out, err
}

// isFree reports whether the agent may choose a part of the request, such as "query.page".
func (r *rule) isFree(part string) bool { return slices.Contains(r.Free, part) }

func (r *rule) matchPath(escaped string) (string, error) {
	path, err := url.PathUnescape(escaped)
	if err != nil || strings.Count(path, "/") != strings.Count(escaped, "/") {
		return "", errors.New("the path must not hold an encoded slash or a broken escape")
	}
	if err := checkPath(path); err != nil {
		return "", fmt.Errorf("the path %w", err)
	}
	if !slices.ContainsFunc(r.Paths, func(granted string) bool {
		return path == granted || r.isFree("path") && strings.HasPrefix(path, strings.TrimSuffix(granted, "/")+"/")
	}) {
		return "", fmt.Errorf("the path must be %.300s", strings.Join(r.Paths, " or "))
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		segments[i] = strings.ReplaceAll(url.PathEscape(segment), "+", "%2B")
	}
	return strings.Join(segments, "/"), nil
}

// checkPath refuses a decoded path that some server or proxy could read as a different path: by decoding it a second
// time, cutting it at a delimiter, resolving its dot segments or applying Unicode normalisation.
func checkPath(path string) error {
	plain := norm.NFKC.String(path)
	if !utf8.ValidString(path) || strings.ContainsFunc(plain, unicode.IsControl) || strings.ContainsAny(plain, `\;%?#`) ||
		strings.Count(plain, "/") != strings.Count(path, "/") {
		return errors.New("must be UTF-8 with no control character, backslash, semicolon, %, ? or #")
	}
	segments := strings.Split(strings.TrimSuffix(plain, "/"), "/")
	if segments[0] != "" || slices.ContainsFunc(segments[1:], func(s string) bool { return strings.Trim(s, ". ") == "" }) {
		return errors.New("must have no segment that is empty, or only dots and spaces")
	}
	return nil
}

func (r *rule) matchQuery(raw string) (string, error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return "", errors.New("the query must not hold a semicolon or a broken escape")
	}
	for name, values := range query {
		if r.Query[name] == nil && !r.isFree("query."+name) {
			return "", fmt.Errorf("the query may have only [%s]", r.names("query", slices.Collect(maps.Keys(r.Query))))
		}
		if len(values) > 1 {
			return "", fmt.Errorf("query.%s must be given once", name)
		}
	}
	for name, granted := range r.Query {
		if !query.Has(name) || !slices.Contains(granted, query.Get(name)) {
			return "", fmt.Errorf("query.%s must be %.300s", name, strings.Join(granted, " or "))
		}
	}
	// Not every server reads + as a space.
	return strings.ReplaceAll(query.Encode(), "+", "%20"), nil
}

// names lists, for an error message, the names that are allowed at a location: the fixed ones and the free ones.
func (r *rule) names(location string, fixed []string) string {
	for _, part := range r.Free {
		if name, ok := strings.CutPrefix(part, location+"."); ok && (location == "query" || !strings.Contains(name, ".")) {
			fixed = append(fixed, name)
		}
	}
	slices.Sort(fixed)
	return strings.Join(fixed, ", ")
}

// matchHeaders returns the headers to send upstream. It drops unknown ones silently, because SDKs add headers of
// their own. It refuses a request only if dropping the header would change what the request means.
func (r *rule) matchHeaders(in http.Header) (http.Header, error) {
	out := http.Header{}
	for name, values := range in {
		switch {
		case protocol.IsOverride(name) || name == "Content-Encoding":
			return nil, fmt.Errorf("the request must not have the header %s", name)
		case slices.Contains(requestHeaders, name) || r.isFree("header."+name):
			out.Set(name, strings.Join(values, ", "))
		}
	}
	for name, value := range r.Headers {
		out.Set(name, value)
	}
	return out, nil
}

// mayAlias reports whether a lenient server could take name for one of the fixed names, or for the _method override.
// Such servers ignore case and punctuation, and read to[] as to.
func mayAlias[V any](name string, fixed map[string]V) bool {
	loose := func(name string) string {
		name, _, _ = strings.Cut(name, "[")
		return strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || unicode.IsDigit(r) {
				return r
			}
			return -1
		}, name)
	}
	for other := range fixed {
		// filter[a] and filter[b] are two names, but to[] may replace to.
		apart := strings.Contains(name, "[") && strings.Contains(other, "[") && !strings.EqualFold(name, other)
		if !apart && strings.EqualFold(loose(name), loose(other)) {
			return true
		}
	}
	return strings.EqualFold(name, "_method")
}
