package rest

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Follow says which of the upstream's page links and redirects may be followed. Its JSON is part of a lease's handle.
//
// The agent can never ask for one of Paths. A page link to one is pointed back at the granted path, and a redirect to
// one is followed by the gateway itself.
type Follow struct {
	Paths []string `yaml:"paths" json:"paths,omitempty" doc:"The upstream's other paths for the same thing, with * for any one segment and {placeholders} for arguments."`
	Query []string `yaml:"query" json:"query,omitempty" doc:"Parameters, such as a cursor, that only the upstream's page links may set."`
}

func (g *Request) compileFollow() error {
	g.aliases = nil
	if g.Follow == nil {
		return nil
	}
	if g.MCP != nil {
		return setting.Errorf("follow", "does not apply to mcp; remove it")
	}
	for i, path := range g.Follow.Paths {
		key := fmt.Sprintf("follow.paths[%d]", i)
		alias, err := g.parsePath(key, path)
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(strings.Split(path, "/"), func(s string) bool { return s != "*" && strings.Contains(s, "*") }):
			return setting.Errorf(key, "* stands for one whole segment; write it between slashes")
		case slices.ContainsFunc(alias.Names(), func(name string) bool { return !slices.Contains(g.path.Names(), name) }):
			return setting.Errorf(key, "may place only the arguments that path places")
		}
		g.aliases = append(g.aliases, alias)
	}
	for i, name := range g.Follow.Query {
		key := fmt.Sprintf("follow.query[%d]", i)
		switch {
		case g.fixed.Method != http.MethodGet:
			return setting.Errorf(key, "is for the page links of a GET; remove it")
		case name == "" || name == signatureParameter || g.fixed.isFree("query."+name):
			return setting.Errorf(key, "%.80q is free, or not a parameter's name; remove it", name)
		case mayAliasDotted(name, g.query):
			return setting.Errorf(key, "a server could take %s for a part that is bound; remove it", name)
		}
	}
	return nil
}

func (g *Request) renderFollow(args binding.Args) (*Follow, error) {
	if g.Follow == nil {
		return nil, nil
	}
	follow := &Follow{Query: g.Follow.Query}
	for _, alias := range g.aliases {
		paths, err := alias.Expand(g.asSegments(args), func(text string) (string, error) {
			if slices.Contains(strings.Split(text, "/"), "*") {
				return "", errors.New("must not be *, which stands for any segment in follow.paths")
			}
			return text, nil
		})
		if err != nil {
			return nil, err
		}
		follow.Paths = append(follow.Paths, paths...)
	}
	return follow, nil
}

// isAlias reports whether a path that the upstream wrote is another name for that of a matched request: the same in
// another letter case, or one of Follow.Paths with the same free rest. It also returns that path, decoded, and the
// segments that a * stood for.
func (r *rule) isAlias(escaped string, of request) (path string, wildcards []string, ok bool) {
	path, err := decodePath(escaped, r.PathEscapes)
	if err != nil {
		return "", nil, false
	}
	granted, rest, err := r.splitPath(of.path)
	if err != nil {
		return "", nil, false
	}
	// Servers differ in whether they keep the slashes of a name encoded, so those of the rest are not compared.
	segments := strings.Split(path, "/")
	fits := func(pattern string, hasWildcards bool) bool {
		if rest != "" {
			pattern = strings.TrimSuffix(pattern, "/")
		}
		wanted := strings.Split(pattern, "/")
		if len(segments) < len(wanted) {
			return false
		}
		tail := strings.Join(append([]string{""}, segments[len(wanted):]...), "/")
		if plainSlashes(tail) != plainSlashes(rest) {
			return false
		}
		wildcards = nil
		for i, segment := range segments[:len(wanted)] {
			if hasWildcards && wanted[i] == "*" && segment != "" && !strings.Contains(segment, encodedSlash) {
				wildcards = append(wildcards, segment)
			} else if !strings.EqualFold(wanted[i], segment) {
				return false
			}
		}
		return true
	}
	ok = fits(granted, false) || slices.ContainsFunc(r.Follow.Paths, func(pattern string) bool { return fits(pattern, true) })
	return path, wildcards, ok
}

// movedTo returns the percent-encoded path at which to repeat a matched request, if the upstream's answer says that
// the same thing is now there. target is the answer's Location below the upstream, or nil.
//
// A redirect that the agent may have steered is not followed: one that is not of the kinds that mean a move, that
// changes the query, or that leads to a name which the agent put in a free value.
func (r *rule) movedTo(sent request, status int, target *url.URL) (string, bool) {
	moves := []int{http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect}
	if r.Follow == nil || target == nil || !slices.Contains(moves, status) {
		return "", false
	}
	query, err := url.ParseQuery(target.RawQuery)
	path, wildcards, isAlias := r.isAlias(target.EscapedPath(), sent)
	if err != nil || encodeQuery(query) != sent.query || !isAlias {
		return "", false
	}
	granted, steered := strings.Split(strings.ToLower(sent.path), "/"), false
	r.eachFreeValue(sent, func(value string) {
		for piece := range strings.FieldsFuncSeq(strings.ToLower(value), func(c rune) bool { return strings.ContainsRune("/?#", c) }) {
			isWild := slices.ContainsFunc(wildcards, func(segment string) bool { return strings.EqualFold(segment, piece) })
			steered = steered || isWild && !slices.Contains(granted, piece)
		}
	})
	return encodePath(path), !steered
}

// eachFreeValue visits the values that the agent may have chosen in a matched request: its free parameters, headers,
// fields and files' names, and every string and number of a JSON body that has a free part.
func (r *rule) eachFreeValue(sent request, visit func(value string)) {
	parts := map[string]map[string][]string{"header": sent.header}
	parts["query"], _ = url.ParseQuery(sent.query) // The gateway wrote it, as it did a form.
	if r.takesForm() {
		f, _, _ := formOf(sent)
		parts["form"], parts["file"] = f.fields, f.fileNames
	}
	for _, part := range r.Free {
		kind, name, _ := strings.Cut(part, ".")
		for _, value := range parts[kind][name] {
			visit(value)
		}
	}
	if isJSON(sent.header.Get("Content-Type")) && (r.isFree("body") || namesBelow("body", r.Free) != nil) {
		eachScalar(sent.body, visit)
	}
}
