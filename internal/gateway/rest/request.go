package rest

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// methods leaves out TRACE, which would echo the secret, and CONNECT, which opens a tunnel.
var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

// Request describes one request that a grant allows.
type Request struct {
	Method  string            `yaml:"method" doc:"The one HTTP method."`
	Path    string            `yaml:"path" doc:"The path below the upstream, not percent-encoded, with {placeholders} for arguments."`
	Query   map[string]string `yaml:"query" doc:"The parameters that a request must have, with {placeholders} for arguments."`
	Body    any               `yaml:"body" doc:"The JSON that a request must have, with {placeholders} for arguments."`
	Headers map[string]string `yaml:"headers" doc:"Headers that the gateway adds, such as the API's version."`
	Free    []string          `yaml:"free" doc:"What the agent may choose: query.NAME, body.MEMBER, form.NAME, file.NAME, header.NAME, body, or path for all below the path."`
	MCP     *MCP              `yaml:"mcp" doc:"A call of one MCP tool, with the handshake, in place of method and body."`

	GraphQL     *GraphQL          `yaml:"graphql" doc:"One GraphQL query and its variables, in place of method and body."`
	Form        map[string]string `yaml:"form" doc:"The fields that a form must have, with {placeholders} for arguments."`
	Files       map[string]string `yaml:"files" doc:"The files that a multipart form must have: each field's file name, with {placeholders} for arguments."`
	IgnoreEmpty []string          `yaml:"ignore_empty" doc:"Parts that the agent may send only empty, and that are left out upstream: body.MEMBER, query.NAME or form.NAME."`
	Repeat      []string          `yaml:"repeat" doc:"Parts that may be given several times: query.NAME, form.NAME or file.NAME."`
	PathEscapes string            `yaml:"path_escapes" doc:"Which of the characters / # ? ; and % the path may hold percent-encoded."`
	OneSegment  []string          `yaml:"one_segment" doc:"Arguments whose slashes go into the upstream's path as %2F."`
	AnyCase     []string          `yaml:"any_case" doc:"Arguments that the agent may write in any letter case."`
	Follow      *Follow           `yaml:"follow" doc:"Which of the upstream's page links and redirects lead on."`

	Mail         *Mail `yaml:"mail" doc:"A mail message in the body, with its recipients."`
	ReadableMail bool  `yaml:"readable_mail" doc:"In a tool's result, show a thread or message of Gmail as text."`

	secretHeader string
	action       *binding.Action
	used         []string
	// fixed is the part of the rendered request that no argument changes.
	fixed rule
	// path has encodedSlash where the config has, and plainPath a slash.
	path, plainPath    binding.Template
	aliases            []binding.Template
	query, form, files map[string]expander
	body               any
	recipients         []binding.Template
	from               binding.Template
	// input is the schema of what is free in an MCP tool's arguments.
	input map[string]any
}

// expander returns the values that a text of the grant allows, for a call's arguments.
type expander func(binding.Args) ([]string, error)

// wholeArg names an argument whose placeholder is a whole string of the body, as in "{ids}". It is replaced by the
// argument's JSON value, so a number or a list keeps its type.
type wholeArg string

func (g *Request) given() bool {
	return g.Method != "" || g.Path != "" || g.Query != nil || g.Body != nil || g.Headers != nil || g.Free != nil || g.MCP != nil ||
		g.ReadableMail || g.isExtended()
}

// isExtended reports whether the request has a part that a replica of store format 1 would not enforce.
func (g *Request) isExtended() bool {
	return g.GraphQL != nil || g.Form != nil || g.Files != nil || g.IgnoreEmpty != nil || g.Repeat != nil || g.PathEscapes != "" ||
		g.OneSegment != nil || g.AnyCase != nil || g.Follow != nil || g.Mail != nil || g.fixed.takesForm()
}

// parameters returns the names of the query's parameters that could go upstream.
func (g *Request) parameters() []string {
	names := slices.AppendSeq(namesBelow("query", g.Free), maps.Keys(g.Query))
	if g.Follow != nil {
		names = append(names, g.Follow.Query...)
	}
	return names
}

func (g *Request) compile(action *binding.Action, secretHeader string) error {
	g.action, g.secretHeader, g.used, g.fixed = action, secretHeader, nil, rule{Method: strings.ToUpper(g.Method)}
	for _, step := range []func() error{
		g.compileBody, g.compileMail, g.compilePath, g.compileQuery, g.compileForm, g.compileHeaders, g.compileFree, g.compileIgnored,
		g.compileRepeat, g.compileAnyCase, g.compileFollow,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	hasJSON, contentType := g.body != nil || g.fixed.isFree("body"), g.fixed.Headers["Content-Type"]
	hasForm := len(g.form)+len(g.files) > 0 || g.fixed.takesForm()
	switch method := g.fixed.Method; {
	case !slices.Contains(methods, method):
		return setting.Errorf("method", "must be one of %s", strings.Join(methods, ", "))
	case (method == http.MethodGet || method == http.MethodHead) && (hasJSON || hasForm):
		return setting.Errorf("body", "is ignored in a %s by most servers, so it would only look like a limit; use query", method)
	case hasForm && (hasJSON || contentType != ""):
		return setting.Errorf("form", "is the whole body, and has its own Content-Type; remove the other body or that header")
	case strings.Contains(strings.ToLower(contentType), "form-"):
		return setting.Errorf("headers", "a form's fields can override the method and the query, so a form cannot be free; "+
			"remove Content-Type, and name its fields with form and files")
	case contentType != "" && !g.fixed.isFree("body") && !isJSON(contentType):
		return setting.Errorf("headers", "a body that is not JSON cannot be matched; remove Content-Type, or write free: [body]")
	}
	return nil
}

func (g *Request) compileQuery() (err error) {
	g.query, err = g.compileFields("query", g.Query)
	return err
}

// compileFields compiles the values of a query, of a form, or the names of its files.
func (g *Request) compileFields(key string, fields map[string]string) (map[string]expander, error) {
	compiled := map[string]expander{}
	for name, text := range fields {
		if arg := g.wholeArg(text); arg != nil && key == "form" {
			g.used = append(g.used, arg.Name)
			compiled[name] = func(args binding.Args) ([]string, error) { return args.Texts(arg.Name), nil }
			continue
		}
		t, err := g.compileText(key+"."+name, text)
		if err != nil {
			return nil, err
		}
		compiled[name] = func(args binding.Args) ([]string, error) { return t.Expand(args, asIs) }
	}
	return compiled, nil
}

// wholeArg returns the argument whose placeholder is all of text, or nil.
func (g *Request) wholeArg(text string) *binding.Arg {
	if name := strings.Trim(text, "{}"); text == "{"+name+"}" {
		return g.action.Arg(name)
	}
	return nil
}

// compileText parses a template. It refuses an argument of unrestricted text inside a longer value, because the
// upstream may parse that value, as a search query for example, and we cannot escape text for a syntax that we do
// not know.
func (g *Request) compileText(key, text string) (binding.Template, error) {
	t, err := binding.ParseTemplate(text, g.action)
	if err != nil {
		return t, setting.Errorf(key, "%v", err)
	}
	for _, name := range t.Names() {
		arg := g.action.Arg(name)
		if text != "{"+name+"}" && arg.Pattern == "" && (arg.Type == binding.String || arg.Type == binding.Path) {
			return t, setting.Errorf(key,
				"{%s} is part of a longer text, whose meaning it could change; give the argument a pattern, or place it by itself", name)
		}
	}
	g.used = append(g.used, t.Names()...)
	return t, nil
}

func (g *Request) compileBody() (err error) {
	g.body = nil
	switch {
	case g.GraphQL != nil:
		return g.compileGraphQL()
	case g.MCP != nil:
		return g.compileMCP()
	case g.Body != nil:
		g.body, err = g.compileValue("body", g.Body)
	}
	return err
}

// compileValue returns a copy of a JSON value, with a wholeArg or a binding.Template in place of each string.
func (g *Request) compileValue(key string, value any) (any, error) {
	return mapLeaves(key, value, func(key string, leaf any) (any, error) {
		text, isString := leaf.(string)
		if !isString {
			return leaf, nil
		}
		if arg := g.wholeArg(text); arg != nil {
			g.used = append(g.used, arg.Name)
			return wholeArg(arg.Name), nil
		}
		t, err := g.compileText(key, text)
		for _, name := range t.Names() {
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

func (g *Request) compileHeaders() error {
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
func (g *Request) header(name string) (string, error) {
	canonical := http.CanonicalHeaderKey(name)
	if !protocol.IsHeaderName(name) || protocol.IsReserved(canonical) || canonical == g.secretHeader {
		return "", fmt.Errorf("%.80q is not a header that a grant can set or free; remove it", name)
	}
	return canonical, nil
}
