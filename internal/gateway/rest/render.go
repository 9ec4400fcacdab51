package rest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
)

// Render fills in the arguments.
func (g *Grant) Render(args binding.Args) (s Scope, err error) {
	for i, request := range g.All() {
		var e entry
		if e.rule, err = request.render(args); err != nil {
			return s, err
		}
		if g.Requests == nil && !request.isExtended() {
			return Scope{rule: e.rule}, nil
		}
		if g.Requests != nil && g.Requests[i].MaxUses != nil {
			e.MaxUses = *g.Requests[i].MaxUses
		}
		s.Requests = append(s.Requests, e)
	}
	return s, nil
}

func (g *Request) render(args binding.Args) (r rule, err error) {
	r = g.fixed
	if r.Paths, err = g.renderPaths(args); err != nil {
		return r, err
	}
	if r.Follow, err = g.renderFollow(args); err != nil {
		return r, err
	}
	if r.Query, err = renderFields(g.query, args); err != nil {
		return r, err
	}
	if r.Form, err = renderFields(g.form, args); err != nil {
		return r, err
	}
	if r.Files, err = g.renderFiles(args); err != nil {
		return r, err
	}
	if r.Mail, err = g.renderMail(args); err != nil {
		return r, err
	}
	for _, name := range g.AnyCase {
		texts := args.Texts(name)
		for i, text := range texts {
			if slices.ContainsFunc(texts[:i], func(other string) bool { return strings.EqualFold(text, other) }) {
				return r, fmt.Errorf("argument %s has items that differ only in letter case, so a request for one could reach the other", name)
			}
		}
		r.AnyCase = append(r.AnyCase, texts...)
	}
	if g.body == nil {
		return r, nil
	}
	body, err := mapLeaves("body", g.body, func(_ string, leaf any) (any, error) { return renderLeaf(leaf, args) })
	if err == nil {
		r.Body, err = encode(body)
	}
	return r, err
}

// asIs is the encoder for arguments that need none yet: they are escaped later, when the upstream request is built.
func asIs(text string) (string, error) { return text, nil }

func renderFields(fields map[string]expander, args binding.Args) (_ map[string][]string, err error) {
	rendered := map[string][]string{}
	for name, expand := range fields {
		if rendered[name], err = expand(args); err != nil {
			return nil, err
		}
	}
	return rendered, nil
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
