package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

const (
	// repoPlaceholders is how GitHub and Gitea name a repository in a path. The two become one argument.
	repoPlaceholders = "/{owner}/{repo}"
	// wordPattern is for an argument that shares its segment of the path, as in {base}...{head}.
	wordPattern = `[A-Za-z0-9_-]+`
)

var (
	placeholder = lazy.Regexp(`\{([^{}]*)\}`)
	notInArg    = lazy.Regexp(`[^A-Za-z0-9_]+`)
	// proseName matches the names of members that tend to have several lines.
	proseName = lazy.Regexp(`(?i)^(body|text|content|description|message|comment|notes?|html|markdown)$`)
	// secretName matches the loose names of parameters that choose whom the upstream takes the caller for.
	secretName = lazy.Regexp(`^(sudo|(access|private)?token|apikey)$`)
	// notInLooseName matches what a lenient server ignores in a name.
	notInLooseName = lazy.Regexp(`(?s)\[.*|[^\pL\pN]`)
)

// builder turns one operation into a request and its arguments.
type builder struct {
	d    *Description
	opts *choices
	op   *Operation
	args []arg
	request
	// inPath holds the names that the description uses in the path.
	inPath   []string
	warnings []string
}

// choices holds the names given to --bind and --free. seen has those that matched an input, so that a typo is reported.
type choices struct {
	bind, free []string
	// basePath goes before each of the description's paths.
	basePath string
	seen     map[string]bool
}

// use reports whether list names the input, and if so marks that name as seen.
func (c *choices) use(list []string, in input) bool {
	i := slices.IndexFunc(list, func(name string) bool { return name == in.name || name == in.kind+"."+in.name })
	if i >= 0 {
		c.seen[list[i]] = true
	}
	return i >= 0
}

func (d *Description) build(op *Operation, opts *choices) (*builder, error) {
	b := &builder{d: d, opts: opts, op: op, request: request{
		Method: op.Method, Query: map[string]string{}, Body: map[string]string{}, Form: map[string]string{},
		Files: map[string]string{},
	}}
	inputs, opaque, err := d.inputsOf(op)
	if err != nil {
		return nil, err
	}
	b.placePath(inputs)
	// Descriptions call the one file of an upload optional when it may also be sent in another way.
	files := slices.DeleteFunc(slices.Clone(inputs), func(in input) bool { return in.kind != "file" })
	for _, in := range inputs {
		in.required = in.required || in.kind == "file" && len(files) == 1
		if err := b.place(in); err != nil {
			return nil, err
		}
	}
	if opaque != "" {
		b.Free = append(b.Free, "body")
		b.warnings = append(b.warnings, "its body has no members to bind, so the agent chooses all of it")
		if bodyKind(opaque) == "" {
			b.Headers = map[string]string{"Content-Type": opaque}
		}
	}
	if !op.isRead() {
		b.MaxUses = 1
	}
	b.placeFollow()
	return b, nil
}

func (b *builder) placePath(inputs []input) {
	for _, match := range placeholder().FindAllStringSubmatch(b.op.Path, -1) {
		b.inPath = append(b.inPath, match[1])
	}
	before, after, hasRepo := strings.Cut(b.op.Path+"/", repoPlaceholders+"/")
	fill := func(path string) string {
		return placeholder().ReplaceAllStringFunc(path, func(place string) string {
			in := input{kind: "path", name: strings.Trim(place, "{}")}
			same := func(other input) bool { return other.kind == "path" && other.name == in.name }
			if i := slices.IndexFunc(inputs, same); i >= 0 {
				in = inputs[i]
			}
			return b.addArg(b.pathArg(in, strings.Contains("/"+path, "/"+place+"/")))
		})
	}
	path := fill(before)
	if hasRepo {
		path += "/" + b.addArg(arg{Name: "repo", Type: binding.Repo}) + "/"
		b.AnyCase = []string{b.args[len(b.args)-1].Name}
		path += fill(after)
	}
	b.Path = b.opts.basePath + strings.TrimSuffix(path, "/")
}

// pathArg returns the argument for a part of the path. alone says that it is a whole segment.
func (b *builder) pathArg(in input, alone bool) arg {
	a, ok := b.argFor(in)
	if !ok || a.List {
		a = arg{Name: in.name, Type: binding.String, Description: firstSentence(in.description)}
	}
	switch {
	case a.Type != binding.String:
	case !alone:
		a.Pattern = wordPattern
	case in.multiSegment || slices.Contains([]string{"path", "filepath", "file_path"}, strings.ToLower(in.name)):
		a.Type, b.PathEscapes = binding.Path, "/#"
	}
	return a
}

// argFor returns an argument for an input, if some type of argument fits its values.
func (b *builder) argFor(in input) (a arg, ok bool) {
	a = arg{Name: in.name, Description: firstSentence(in.description)}
	s := in.schema
	if s.is("array") && in.kind != "file" {
		item, err := b.d.schemaOf(s.items)
		if err != nil || in.kind != "body" && !in.repeats {
			// One text holds all the items.
			a.Type = binding.String
			return a, in.kind != "body"
		}
		a.List, s = true, item
	}
	for _, value := range s.enum {
		if text, _ := value.(string); text != "" && text == firstSentence(text) {
			a.Values = append(a.Values, text)
		}
	}
	switch {
	case in.kind == "file":
		a.Type, a.Values, a.Description = binding.String, nil, "The file's name."
	case s.is("integer"):
		a.Type, a.Values = binding.Int, nil
	case s.is("boolean"):
		a.Type, a.Values = binding.Bool, nil
	case in.kind == "body" && !slices.Contains(s.types, "string"):
		return a, false
	case len(a.Values) > 0:
		a.Type = binding.Enum
	case (in.kind == "body" || in.kind == "form") && !a.List && proseName().MatchString(in.name):
		a.Type = binding.Text
	default:
		a.Type = binding.String
	}
	return a, true
}

// addArg declares an argument under a name that is valid and not yet taken, and returns its placeholder.
func (b *builder) addArg(a arg) string {
	name := fmt.Sprintf("%.56s", cmp.Or(strings.Trim(notInArg().ReplaceAllString(a.Name, "_"), "_"), "value"))
	if name[0] <= '9' {
		name = "_" + name
	}
	a.Name = name
	for n := 2; slices.ContainsFunc(b.args, func(other arg) bool { return other.Name == a.Name }); n++ {
		a.Name = fmt.Sprint(name, "_", n)
	}
	b.args = append(b.args, a)
	return "{" + a.Name + "}"
}

// place binds an input that is not in the path, frees it, or allows it only empty.
func (b *builder) place(in input) error {
	part := in.kind + "." + in.name
	bound := map[string]map[string]string{"query": b.Query, "body": b.Body, "form": b.Form, "file": b.Files}[in.kind]
	if bound == nil {
		return b.placeHeaderOrCookie(in)
	}
	wantsBound, wantsFree := b.opts.use(b.opts.bind, in), b.opts.use(b.opts.free, in)
	a, fits := b.argFor(in)
	// In a grant, a dot leads into a member.
	canName := in.name != "" && (in.kind != "body" || !strings.Contains(in.name, "."))
	// Some servers let such a parameter override the path's, or the secret.
	isMethod, isIdentity := strings.EqualFold(in.name, "_method"), secretName().MatchString(looseName(in.name))
	isSafe := !isMethod && !isIdentity && !slices.ContainsFunc(b.inPath, func(name string) bool {
		return looseName(name) == looseName(in.name)
	})
	if isIdentity && in.required && !b.d.carriesSecret(in) {
		b.warnings = append(b.warnings, fmt.Sprintf("its required %s may choose whom the upstream takes the caller for; "+
			"fix its value, or limit it in the policy", part))
	}
	switch {
	case isMethod && (in.required || wantsBound || wantsFree):
		return fmt.Errorf("%s could choose another method; write its action by hand", part)
	case wantsBound && wantsFree:
		return fmt.Errorf("both --bind and --free name %s; choose one", part)
	case wantsBound && !fits:
		return fmt.Errorf("no type of argument fits %s; name it in --free, or bind its members by hand", part)
	case b.d.carriesSecret(in):
		return nil
	case fits && (wantsBound || in.required && !wantsFree):
		bound[in.name] = b.addArg(a)
	case !canName && (wantsFree || in.required):
		return fmt.Errorf("a grant cannot free %s; write its action by hand", part)
	case wantsFree || in.required || b.op.isRead() && isSafe:
		b.Free = append(b.Free, part)
		if in.required && !wantsFree {
			b.warnings = append(b.warnings,
				fmt.Sprintf("no type of argument fits %s, which is required, so the agent chooses it", part))
		}
	default:
		if canName && in.kind != "file" {
			b.IgnoreEmpty = append(b.IgnoreEmpty, part)
		}
		return nil
	}
	if in.repeats {
		b.Repeat = append(b.Repeat, part)
	}
	return nil
}

func looseName(name string) string {
	return strings.ToLower(notInLooseName().ReplaceAllString(name, ""))
}

func (b *builder) placeHeaderOrCookie(in input) error {
	ownHeaders := []string{"accept", "authorization", "content-type", "content-length"}
	isOwn := slices.Contains(ownHeaders, strings.ToLower(in.name)) || b.d.carriesSecret(in)
	switch {
	case in.kind == "cookie" && in.required:
		return errors.New("it needs a cookie, and the gateway sends none")
	case in.kind == "header" && !isOwn && (b.opts.use(b.opts.free, in) || in.required):
		b.Free = append(b.Free, "header."+in.name)
		if in.required {
			b.warnings = append(b.warnings,
				fmt.Sprintf("the agent chooses its required header %s; to fix that, move it from free to headers", in.name))
		}
	}
	return nil
}

// placeFollow lets a read's page links lead on, and any request follow its repository to a new name. No description
// says where links lead, so this is what GitHub and Gitea are known to do.
func (b *builder) placeFollow() {
	if b.op.isRead() {
		b.Follow = &follow{}
	}
	isGitHub := b.op.spec["x-github"] != nil
	if rest, inRepo := strings.CutPrefix(b.Path, b.opts.basePath+"/repos/{repo}"); inRepo && b.AnyCase != nil {
		alias := "/repos/*/*"
		if isGitHub {
			alias = "/repositories/*"
		}
		b.Follow = &follow{Paths: []string{b.opts.basePath + alias + rest}}
	} else if isGitHub && b.op.isRead() {
		for start, alias := range map[string]string{"/orgs/{org}": "/organizations/*", "/users/{username}": "/user/*"} {
			if rest, ok := strings.CutPrefix(b.Path, b.opts.basePath+start); ok {
				b.Follow.Paths = []string{b.opts.basePath + alias + rest}
			}
		}
	}
	if isGitHub && b.Method == "GET" && slices.Contains(b.Free, "query.page") {
		b.Follow.Query = slices.DeleteFunc([]string{"after", "before"}, func(name string) bool {
			return slices.Contains(b.Free, "query."+name) || b.Query[name] != ""
		})
	}
}
