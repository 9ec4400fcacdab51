package rest

import (
	"fmt"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/jitissuer/jit-issuer/binding"
)

// Render fills in the arguments.
func (g *Grant) Render(args binding.Args) (s Scope, err error) {
	s = g.fixed
	if s.Paths, err = g.renderPaths(args); err != nil {
		return s, err
	}
	s.Query = map[string][]string{}
	for name, t := range g.query {
		if s.Query[name], err = t.Expand(args, asIs); err != nil {
			return s, err
		}
	}
	if g.body != nil {
		body, err := mapLeaves("body", g.body, func(_ string, leaf any) (any, error) { return renderLeaf(leaf, args) })
		if err == nil {
			s.Body, err = encode(body)
		}
		if err != nil {
			return s, err
		}
	}
	return s, nil
}

// asIs is the encoder for arguments that need none yet: they are escaped later, when the upstream request is built.
func asIs(text string) (string, error) { return text, nil }

func (g *Grant) renderPaths(args binding.Args) ([]string, error) {
	for _, name := range g.path.Names() {
		arg := g.action.Arg(name)
		for _, text := range args.Texts(name) {
			switch {
			case strings.Contains(text, "/") && arg.Type != binding.Path && arg.Type != binding.Repo:
				return nil, fmt.Errorf("argument %s goes into a path, so it must not hold a slash", name)
			case strings.Contains(norm.NFKC.String(text), ":") && arg.Pattern == "" && arg.Type != binding.Enum:
				// In many APIs, /threads/42:delete is another operation than /threads/42.
				return nil, fmt.Errorf("argument %s goes into a path, so it must not hold a colon", name)
			}
		}
	}
	paths, err := g.path.Expand(args, asIs)
	for _, path := range paths {
		if err := checkPath(path); err != nil {
			return nil, fmt.Errorf("with these arguments the path %w", err)
		}
	}
	return paths, err
}

// renderLeaf puts the arguments into one value of a compiled body.
func renderLeaf(value any, args binding.Args) (any, error) {
	switch v := value.(type) {
	case wholeArg:
		if args[string(v)] == nil {
			return nil, fmt.Errorf("argument %s is missing", v)
		}
		return args[string(v)], nil
	case binding.Template:
		texts, err := v.Expand(args, asIs)
		if err != nil {
			return nil, err
		}
		return texts[0], nil
	}
	return value, nil
}
