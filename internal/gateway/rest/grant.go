// Package rest is the gateway's protocol for HTTP APIs. The upstream request is built from the grant and the parts that
// the grant leaves free, and is never a copy of what the agent sent.
package rest

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// methods leaves out TRACE, which would echo the secret, and CONNECT, which opens a tunnel.
var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

// Grant is the keys of an action's grant that describe HTTP requests.
type Grant struct {
	Method  string            `yaml:"method" doc:"The one HTTP method."`
	Path    string            `yaml:"path" doc:"The path below the upstream, not percent-encoded, with {placeholders} for arguments."`
	Query   map[string]string `yaml:"query" doc:"The parameters that a request must have, with {placeholders} for arguments."`
	Body    any               `yaml:"body" doc:"The JSON that a request must have, with {placeholders} for arguments."`
	Headers map[string]string `yaml:"headers" doc:"Headers that the gateway adds, such as the API's version."`
	Free    []string          `yaml:"free" doc:"What the agent may choose: query.NAME, body.MEMBER, header.NAME, body, or path for all below the path."`
	MCP     *MCP              `yaml:"mcp" doc:"A call of one MCP tool, with the handshake, in place of method and body."`

	secretHeader string
	action       *binding.Action
	used         []string
	// fixed is the part of the rendered grant that no argument changes.
	fixed Scope
	path  binding.Template
	query map[string]binding.Template
	body  any
}

// wholeArg names an argument whose placeholder is a whole string of the body, as in "{ids}". It is replaced by the
// argument's JSON value, so a number or a list keeps its type.
type wholeArg string

// Given reports whether the config has any of the grant's keys.
func (g *Grant) Given() bool {
	return g.Method != "" || g.Path != "" || g.Query != nil || g.Body != nil || g.Headers != nil || g.Free != nil || g.MCP != nil
}

// Compile checks the grant once, and returns the arguments that narrow it. secretHeader is the backend's.
func (g *Grant) Compile(action *binding.Action, secretHeader string) ([]string, error) {
	g.action, g.secretHeader, g.used, g.fixed = action, secretHeader, nil, Scope{}
	g.fixed.Method = strings.ToUpper(g.Method)
	for _, step := range []func() error{g.compileBody, g.compilePath, g.compileQuery, g.compileHeaders, g.compileFree} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	switch method := g.fixed.Method; {
	case !slices.Contains(methods, method):
		return nil, setting.Errorf("method", "must be one of %s", strings.Join(methods, ", "))
	case (method == http.MethodGet || method == http.MethodHead) && (g.body != nil || g.fixed.isFree("body")):
		return nil, setting.Errorf("body", "is ignored in a %s by most servers, so it would only look like a limit; use query", method)
	case g.fixed.Headers["Content-Type"] != "" && !g.fixed.isFree("body") && !isJSON(g.fixed.Headers["Content-Type"]):
		return nil, setting.Errorf("headers", "a body that is not JSON cannot be matched; remove Content-Type, or write free: [body]")
	case strings.Contains(strings.ToLower(g.fixed.Headers["Content-Type"]), "form-"):
		return nil, setting.Errorf("headers", "a form's fields can override the method and the query, so a form cannot be free; use JSON or the query")
	}
	return g.used, nil
}

func (g *Grant) compilePath() (err error) {
	if !strings.HasPrefix(g.Path, "/") {
		return setting.Errorf("path", `must start with a slash; write it as "/threads/{thread}"`)
	}
	g.path, err = binding.ParseTemplate(g.Path, g.action)
	if err == nil {
		err = checkPath(strings.Join(g.path.Literals(), "x"))
	}
	if err != nil {
		return setting.Errorf("path", "%v", err)
	}
	// Each segment is checked by itself, because one such as (Id='{id}') is an expression that the upstream parses.
	for segment := range strings.SplitSeq(g.Path, "/") {
		if _, err := g.compileText("path", segment); err != nil {
			return err
		}
	}
	return nil
}

func (g *Grant) compileQuery() (err error) {
	g.query = map[string]binding.Template{}
	for name, text := range g.Query {
		if g.query[name], err = g.compileText("query."+name, text); err != nil {
			return err
		}
	}
	return nil
}

// compileText parses a template. It refuses an argument of unrestricted text inside a longer value, because the
// upstream may parse that value, as a search query for example, and we cannot escape text for a syntax that we do
// not know.
func (g *Grant) compileText(key, text string) (binding.Template, error) {
	t, err := binding.ParseTemplate(text, g.action)
	if err != nil {
		return t, setting.Errorf(key, "%v", err)
	}
	for _, name := range t.Names() {
		arg := g.action.Arg(name)
		if text != "{"+name+"}" && arg.Pattern == "" && (arg.Type == binding.String || arg.Type == binding.Path) {
			return t, setting.Errorf(key, "{%s} is part of a longer text, whose meaning it could change; give the argument a pattern, or place it by itself", name)
		}
	}
	g.used = append(g.used, t.Names()...)
	return t, nil
}

func (g *Grant) compileBody() (err error) {
	g.body = nil
	if g.MCP != nil {
		return g.compileMCP()
	}
	if g.Body != nil {
		g.body, err = g.compileValue("body", g.Body)
	}
	return err
}

// compileValue returns a copy of a JSON value, with a wholeArg or a binding.Template in place of each string.
func (g *Grant) compileValue(key string, value any) (any, error) {
	return mapLeaves(key, value, func(key string, leaf any) (any, error) {
		text, isString := leaf.(string)
		if !isString {
			return leaf, nil
		}
		t, err := g.compileText(key, text)
		for _, name := range t.Names() {
			if text == "{"+name+"}" {
				return wholeArg(name), err
			}
			if g.action.Arg(name).List {
				return nil, setting.Errorf(key, "{%s} is a list, which cannot be part of a longer text; place it by itself", name)
			}
		}
		return t, err
	})
}

// mapLeaves copies a decoded JSON value, and passes everything in it that is neither an object nor a list through
// convert. key names the value in the config file.
func mapLeaves(key string, value any, convert func(key string, leaf any) (any, error)) (_ any, err error) {
	switch v := value.(type) {
	case map[string]any:
		members := map[string]any{}
		for name, member := range v {
			if members[name], err = mapLeaves(key+"."+name, member, convert); err != nil {
				return nil, err
			}
		}
		return members, nil
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			if items[i], err = mapLeaves(fmt.Sprintf("%s[%d]", key, i), item, convert); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
	return convert(key, value)
}

func (g *Grant) compileHeaders() error {
	g.fixed.Headers = map[string]string{}
	for name, value := range g.Headers {
		canonical, err := g.header(name)
		if err == nil && strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) || r == '{' }) {
			err = errors.New("must be one line of fixed text; arguments cannot be placed in a header")
		}
		if err != nil {
			return setting.Errorf("headers."+name, "%v", err)
		}
		g.fixed.Headers[canonical] = value
	}
	return nil
}

// header returns a header's canonical name, if a grant may set it or leave it free.
func (g *Grant) header(name string) (string, error) {
	canonical := http.CanonicalHeaderKey(name)
	if !protocol.IsHeaderName(name) || protocol.IsReserved(canonical) || canonical == g.secretHeader {
		return "", fmt.Errorf("%.80q is not a header that a grant can set or free; remove it", name)
	}
	return canonical, nil
}

func (g *Grant) compileFree() error {
	for i, part := range g.Free {
		part, err := g.compileFreePart(part)
		if err != nil {
			return setting.Errorf(fmt.Sprintf("free[%d]", i), "%v", err)
		}
		g.fixed.Free = append(g.fixed.Free, part)
	}
	if g.body != nil && g.fixed.isFree("body") {
		return setting.Errorf("free", "body cannot be both described and wholly free; free its members one by one, as body.NAME")
	}
	return nil
}

// compileFreePart checks one entry of Free, and returns its canonical form. Members and parameters are freed only by
// name, never all the rest of them, because a server could take an unlisted name for a fixed one.
func (g *Grant) compileFreePart(part string) (_ string, err error) {
	kind, name, _ := strings.Cut(part, ".")
	top, _ := g.body.(map[string]any)
	switch {
	case part == "path" || part == "body":
	case name == "" || !slices.Contains([]string{"header", "query", "body"}, kind):
		err = fmt.Errorf("%.80q is not a part of a request; write query.NAME, body.MEMBER, header.NAME, body or path", part)
	case kind == "header":
		name, err = g.header(name)
		if name == "Content-Type" || g.fixed.Headers[name] != "" {
			err = fmt.Errorf("the gateway sets %s; remove it from free", name)
		}
		part = "header." + name
	case mayAliasDotted(name, g.query), kind == "query" && mayAliasDotted(name, top):
		err = fmt.Errorf("a server could take %s for a part that is not free; remove it", part)
	case kind == "body":
		if g.body == nil {
			g.body = map[string]any{}
		}
		err = addParents(g.body, strings.Split(name, "."))
	}
	return part, err
}

// mayAliasDotted is mayAlias for a name that may hold dots: a server may read a.b as a member of the fixed value a.
func mayAliasDotted[V any](name string, fixed map[string]V) bool {
	first, _, _ := strings.Cut(name, ".")
	return mayAlias(name, fixed) || mayAlias(first, fixed)
}

// addParents adds to a compiled body the objects that enclose a free member. names is the path to that member.
func addParents(value any, names []string) error {
	name, last := names[0], len(names) == 1
	switch v := value.(type) {
	case map[string]any:
		if name == "" || (last || v[name] == nil) && mayAlias(name, v) {
			return fmt.Errorf("a server could take %q for a member that is not free; remove it", name)
		}
		if last {
			return nil
		}
		if v[name] == nil {
			v[name] = map[string]any{}
		}
		return addParents(v[name], names[1:])
	case []any:
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(v) && !last {
			return addParents(v[i], names[1:])
		}
	}
	return fmt.Errorf("%q is not a member of an object in the body; write body.a.b, or body.list.0.b", name)
}
