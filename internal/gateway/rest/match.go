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

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// maxRepeats bounds the values of a part that may be given several times.
const maxRepeats = 100

// plainName matches the names that a refusal can show without quotes.
var plainName = lazy.Regexp(`^[\w$@\[\]-]{1,64}$`)

// requestHeaders are forwarded upstream under every grant, because none of them can change what a request does.
var requestHeaders = []string{
	"Accept", "Accept-Language", "If-Match", "If-Modified-Since", "If-None-Match", "If-Unmodified-Since", "User-Agent",
}

// rule describes the allowed requests. Every part is fixed, except those that Free names, which the agent may
// choose. Paths and each entry of Query list alternatives, which come from list arguments. Paths are not
// percent-encoded, but for encodedSlash.
type rule struct {
	Method  string              `json:"method,omitempty"`
	Paths   []string            `json:"paths,omitempty"`
	Query   map[string][]string `json:"query,omitempty"`
	Headers map[string]string   `json:"headers,omitempty"`
	Body    jsontext.Value      `json:"body,omitzero"`
	Free    []string            `json:"free,omitempty"`
	// Tool is set if the rule is an MCP tools/call. The messages of MCP's handshake are then allowed too.
	Tool string `json:"mcp_tool,omitempty"`

	// GraphQL says that the body's member query is compared as GraphQL, and not letter by letter.
	GraphQL bool `json:"graphql,omitzero"`
	// Form and Files list the allowed values of a form's fields, and the allowed names of its files.
	Form        map[string][]string `json:"form,omitempty"`
	Files       map[string][]string `json:"files,omitempty"`
	IgnoreEmpty []string            `json:"ignore_empty,omitempty"`
	Repeat      []string            `json:"repeat,omitempty"`
	PathEscapes string              `json:"path_escapes,omitempty"`
	// AnyCase holds the values that the agent may write in another letter case. They go upstream as they are here.
	AnyCase []string `json:"any_case,omitempty"`
	Follow  *Follow  `json:"follow,omitzero"`
	Mail    *Mail    `json:"mail,omitzero"`
}

// request is an HTTP request, from the agent or for the upstream. Its path and query are percent-encoded.
type request struct {
	method, path, query string
	header              http.Header
	body                []byte
}

func encode(value any) ([]byte, error) { return json.Marshal(value, json.Deterministic(true)) }

// match returns the request to send upstream. An error goes into the audit log, so it quotes the grant, and of the
// request only the name of a part.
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
	if r.takesForm() {
		out.body, err = r.matchForm(in, out.header)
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

func (r *rule) matchQuery(raw string) (string, error) {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return "", errors.New("the query must not hold a semicolon or a broken escape")
	}
	if err := r.matchFields("query", r.Query, query); err != nil {
		return "", err
	}
	return encodeQuery(query), nil
}

// encodeQuery writes a space as %20, since not every server reads + as one.
func encodeQuery(query url.Values) string { return strings.ReplaceAll(query.Encode(), "+", "%20") }

// matchFields checks the parameters of a query, the fields of a form or the names of its files. It changes given
// into what goes upstream.
func (r *rule) matchFields(kind string, fixed map[string][]string, given url.Values) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		part, values := kind+"."+name, given[name]
		switch {
		case slices.Contains(r.IgnoreEmpty, part) && strings.Join(values, "") == "":
			delete(given, name)
		case fixed[name] == nil && !r.isFree(part):
			return r.unlisted(kind, name, slices.Collect(maps.Keys(fixed)))
		case len(values) > 1 && !slices.Contains(r.Repeat, part):
			return fmt.Errorf("%s must be given once", part)
		case len(values) > maxRepeats:
			return fmt.Errorf("%s must be given at most %d times", part, maxRepeats)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fixed)) {
		if !r.chooseValues(kind, fixed[name], given[name]) {
			return fmt.Errorf("%s.%s must be %.300s", kind, name, printable.Line(strings.Join(fixed[name], " or ")))
		}
	}
	return nil
}

// chooseValues replaces each of values by the granted one that it stands for. It reports whether there are any, and
// each stands for another.
func (r *rule) chooseValues(kind string, granted, values []string) bool {
	for i, value := range values {
		at := slices.IndexFunc(granted, func(text string) bool {
			// Browsers and fetch send a form's line breaks as CRLF.
			return r.sameText(text, value) || kind == "form" && text == strings.ReplaceAll(value, "\r\n", "\n")
		})
		if at < 0 || slices.Contains(values[:i], granted[at]) {
			return false
		}
		values[i] = granted[at]
	}
	return len(values) > 0
}

// sameText reports whether the agent's text stands for the granted one.
func (r *rule) sameText(granted, text string) bool {
	return granted == text || slices.Contains(r.AnyCase, granted) && strings.EqualFold(granted, text)
}

// unlisted returns the refusal of a member or parameter that is neither fixed nor free at a location.
func (r *rule) unlisted(location, name string, fixed []string) error {
	if !plainName().MatchString(name) {
		name = fmt.Sprintf("%+.40q", name)
	}
	if slices.Contains(r.IgnoreEmpty, location+"."+name) {
		return fmt.Errorf("%s.%s must be empty or left out", location, name)
	}
	for _, free := range namesBelow(location, r.Free) {
		if !strings.HasPrefix(location, "body") || !strings.Contains(free, ".") {
			fixed = append(fixed, free)
		}
	}
	slices.Sort(fixed)
	return fmt.Errorf("%s.%s is not allowed; %[1]s may have only [%.300[3]s]", location, name, strings.Join(fixed, ", "))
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
