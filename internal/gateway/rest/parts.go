package rest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// A grant names a part of a request as KIND.NAME, such as query.page. This file compiles the lists of such names.

// freePart is a part of a request that the agent chooses.
type freePart struct {
	// Kind is path, query, header, body, form or file; or mail, for a part of the message that a tool writes.
	Kind string
	// Name is empty for the rest of the path and for a whole body. For a member it is dotted, as in options.note.
	Name    string
	Repeats bool
}

// freeParts lists what the agent chooses in a compiled request. That includes the content of a file whose name is
// bound, and leaves out what only MCP's own messages need.
func (g *Request) freeParts() (parts []freePart) {
	names := slices.Clone(g.fixed.Free[len(g.fixed.Free)-len(g.Free):])
	for _, field := range slices.Sorted(maps.Keys(g.Files)) {
		names = append(names, "file."+field)
	}
	if g.Mail != nil {
		for _, name := range slices.Sorted(maps.Keys(mailParts)) {
			names = append(names, "mail."+name)
		}
	}
	for _, part := range names {
		kind, name, _ := strings.Cut(part, ".")
		parts = append(parts, freePart{kind, name, slices.Contains(g.Repeat, part)})
	}
	return parts
}

// namesBelow returns what follows location and a dot in each of parts that starts so.
func namesBelow(location string, parts []string) (names []string) {
	for _, part := range parts {
		if name, ok := strings.CutPrefix(part, location+"."); ok {
			names = append(names, name)
		}
	}
	return names
}

func (g *Request) compileFree() error {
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
func (g *Request) compileFreePart(part string) (_ string, err error) {
	kind, name, _ := strings.Cut(part, ".")
	top, _ := g.body.(map[string]any)
	switch {
	case part == "path" || part == "body":
	case name == "" || !slices.Contains([]string{"header", "query", "body", "form", "file"}, kind):
		err = fmt.Errorf("%.80q is not a part of a request; "+
			"write query.NAME, body.MEMBER, form.NAME, file.NAME, header.NAME, body or path", part)
	case kind == "header":
		name, err = g.header(name)
		if name == "Content-Type" || g.fixed.Headers[name] != "" {
			err = fmt.Errorf("the gateway sets %s; remove it from free", name)
		}
		part = "header." + name
	case kind == "form" && !isFieldName(name), kind == "file" && !isFieldName(name):
		err = errFieldName
	case mayAliasDotted(name, g.query), mayAliasDotted(name, g.form), mayAliasDotted(name, g.files),
		kind == "query" && mayAliasDotted(name, top):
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

// compileIgnored checks IgnoreEmpty. Such a part never goes upstream, so its name may resemble a bound one.
func (g *Request) compileIgnored() error {
	for i, part := range g.IgnoreEmpty {
		key := fmt.Sprintf("ignore_empty[%d]", i)
		kind, name, _ := strings.Cut(part, ".")
		switch {
		case name == "" || !slices.Contains([]string{"query", "body", "form"}, kind):
			return setting.Errorf(key, "%.80q is not a part that can be empty; write body.MEMBER, query.NAME or form.NAME", part)
		case g.describes(kind, name) || kind == "body" && g.fixed.isFree("body"):
			return setting.Errorf(key, "%s is bound or free already; remove one of the two", part)
		case kind == "body" && g.body == nil:
			g.body = map[string]any{}
		}
		names := strings.Split(name, ".")
		if _, isObject := memberAt(g.body, names[:len(names)-1]).(map[string]any); kind == "body" && !isObject {
			return setting.Errorf(key, "%s is not a member of an object that body or free describes; name the outer member", part)
		}
		g.fixed.IgnoreEmpty = append(g.fixed.IgnoreEmpty, part)
	}
	return nil
}

// describes reports whether the request binds or frees a part.
func (g *Request) describes(kind, name string) bool {
	bound := map[string]map[string]expander{"query": g.query, "form": g.form, "file": g.files}
	return g.fixed.isFree(kind+"."+name) || bound[kind][name] != nil || kind == "body" && memberAt(g.body, strings.Split(name, ".")) != nil
}

// memberAt returns the value that names lead to in a compiled body, or nil.
func memberAt(value any, names []string) any {
	for _, name := range names {
		list, _ := value.([]any)
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(list) {
			value = list[i]
			continue
		}
		members, _ := value.(map[string]any)
		value = members[name]
	}
	return value
}

func (g *Request) compileRepeat() error {
	for i, part := range g.Repeat {
		if kind, name, _ := strings.Cut(part, "."); !slices.Contains([]string{"query", "form", "file"}, kind) || !g.describes(kind, name) {
			return setting.Errorf(fmt.Sprintf("repeat[%d]", i),
				"%.80q is not a query.NAME, form.NAME or file.NAME that this request binds or frees", part)
		}
	}
	g.fixed.Repeat = g.Repeat
	return nil
}

func (g *Request) compileAnyCase() error {
	for i, name := range g.AnyCase {
		unsuitable := []binding.ArgType{binding.Int, binding.Bool, binding.Text}
		if !slices.Contains(g.used, name) || slices.Contains(unsuitable, g.action.Arg(name).Type) {
			return setting.Errorf(fmt.Sprintf("any_case[%d]", i),
				"%.80q is not an argument of one line that this request places; write its name without braces", name)
		}
	}
	return nil
}
