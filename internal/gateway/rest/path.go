package rest

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

const (
	// encodedSlash stands for a slash inside a segment, in a path that is otherwise decoded. It cannot be mistaken for
	// a name's own text, in which checkPath allows nothing that looks like an escape.
	encodedSlash = "%2F"
	// delimiters are what a path may hold only if path_escapes lists it.
	delimiters = ";%?#"
)

var (
	anySlash      = lazy.Regexp(`/|` + encodedSlash)
	percentEscape = lazy.Regexp(`%([[:xdigit:]]{2}|[uU][[:xdigit:]]{4})`)
)

func plainSlashes(path string) string { return strings.ReplaceAll(path, encodedSlash, "/") }

func (g *Request) compilePath() (err error) {
	if strings.Trim(g.PathEscapes, "/"+delimiters) != "" {
		return setting.Errorf("path_escapes", `may hold only / # ? ; and %%; write it as "/#"`)
	}
	g.fixed.PathEscapes = g.PathEscapes
	if g.path, err = g.parsePath("path", g.Path); err != nil {
		return err
	}
	if g.plainPath, err = g.parsePath("path", plainSlashes(g.Path)); err != nil {
		return err
	}
	// Each segment is checked by itself, because one such as (Id='{id}') is an expression that the upstream parses.
	for segment := range strings.SplitSeq(plainSlashes(g.Path), "/") {
		if _, err := g.compileText("path", segment); err != nil {
			return err
		}
	}
	for i, name := range g.OneSegment {
		if !slices.Contains(g.path.Names(), name) {
			return setting.Errorf(fmt.Sprintf("one_segment[%d]", i),
				"%.80q is not an argument in the path; write its name without braces", name)
		}
	}
	return nil
}

func (g *Request) parsePath(key, path string) (binding.Template, error) {
	t, err := binding.ParseTemplate(path, g.action)
	switch {
	case !strings.HasPrefix(path, "/"):
		err = errors.New(`must start with a slash; write it as "/threads/{thread}"`)
	case err == nil:
		err = checkPath(plainSlashes(strings.Join(t.Literals(), "x")), g.PathEscapes)
	}
	if err != nil {
		return t, setting.Errorf(key, "%v", err)
	}
	return t, nil
}

func (g *Request) renderPaths(args binding.Args) ([]string, error) {
	for _, name := range g.path.Names() {
		arg := g.action.Arg(name)
		takesSlash := arg.Type == binding.Path || arg.Type == binding.Repo || slices.Contains(g.OneSegment, name)
		for _, text := range args.Texts(name) {
			switch {
			case strings.Contains(text, "/") && !takesSlash:
				return nil, fmt.Errorf("argument %s goes into a path, so it must not hold a slash", name)
			case strings.Contains(norm.NFKC.String(text), ":") && arg.Pattern == "" && arg.Type != binding.Enum:
				// In many APIs, /threads/42:delete is another operation than /threads/42.
				return nil, fmt.Errorf("argument %s goes into a path, so it must not hold a colon", name)
			}
		}
	}
	paths, err := g.plainPath.Expand(args, asIs)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if err := checkPath(path, g.PathEscapes); err != nil {
			return nil, fmt.Errorf("with these arguments the path %w", err)
		}
	}
	return g.path.Expand(g.asSegments(args), asIs)
}

// asSegments returns args with an encodedSlash for each slash in those of OneSegment.
func (g *Request) asSegments(args binding.Args) binding.Args {
	encoded := maps.Clone(args)
	for _, name := range g.OneSegment {
		var items []any
		for _, text := range args.Texts(name) {
			items = append(items, strings.ReplaceAll(text, "/", encodedSlash))
		}
		encoded[name] = items
	}
	return encoded
}

// checkPath refuses a decoded path that some server or proxy could read as a different path: by decoding it a second
// time, cutting it at a delimiter, resolving its dot segments or applying Unicode normalisation. allowed holds the
// delimiters that the upstream is known to take as part of a name.
func checkPath(path, allowed string) error {
	plain := norm.NFKC.String(path)
	if !utf8.ValidString(path) || strings.ContainsFunc(plain, unicode.IsControl) || strings.Contains(plain, `\`) ||
		strings.Count(plain, "/") != strings.Count(path, "/") {
		return errors.New("must be UTF-8 with no control character, backslash or look-alike of a slash")
	}
	for _, delimiter := range delimiters {
		if strings.ContainsRune(plain, delimiter) && !strings.ContainsRune(allowed, delimiter) {
			return fmt.Errorf("must not hold %q, which path_escapes does not list", delimiter)
		}
	}
	if strings.Contains(plain, "%") && percentEscape().MatchString(plain) {
		return errors.New("must not hold a name that looks percent-encoded")
	}
	segments := strings.Split(strings.TrimSuffix(plain, "/"), "/")
	if segments[0] != "" || slices.ContainsFunc(segments[1:], isDotSegment) {
		return errors.New("must have no segment that is empty, or only dots and spaces")
	}
	return nil
}

// isDotSegment also finds one such as "..;x", of which some servers read only the dots.
func isDotSegment(segment string) bool {
	if end := strings.IndexAny(segment, delimiters); end > 0 {
		segment = segment[:end]
	}
	return strings.Trim(segment, ". ") == ""
}

// decodePath checks a percent-encoded path, and decodes all of it but its slashes.
func decodePath(escaped, allowed string) (string, error) {
	plain, err := url.PathUnescape(escaped)
	if err != nil {
		return "", errors.New("the path must not hold a broken escape")
	}
	if err := checkPath(plain, allowed); err != nil {
		return "", fmt.Errorf("the path %w", err)
	}
	segments := strings.Split(escaped, "/")
	for i, segment := range segments {
		segment, _ = url.PathUnescape(segment) // The whole has been decoded.
		segments[i] = strings.ReplaceAll(segment, "/", encodedSlash)
	}
	return strings.Join(segments, "/"), nil
}

// encodePath undoes decodePath.
func encodePath(path string) string {
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		segments[i] = strings.ReplaceAll(url.PathEscape(plainSlashes(segment)), "+", "%2B")
	}
	return strings.Join(segments, "/")
}

// matchPath returns the path to send upstream. However the agent wrote the granted part, that goes as the grant has it.
func (r *rule) matchPath(escaped string) (string, error) {
	granted, rest, err := r.splitPath(escaped)
	return encodePath(granted + rest), err
}

// splitPath returns the granted path that a request's starts with, and the free rest, which is empty or starts with a
// slash. Both are decoded.
func (r *rule) splitPath(escaped string) (granted, rest string, err error) {
	written, err := decodePath(escaped, r.PathEscapes)
	if err != nil {
		return "", "", err
	}
	slashesMayDiffer, plain := strings.Contains(r.PathEscapes, "/"), plainSlashes(written)
	for _, granted := range r.Paths {
		folder, path := strings.TrimSuffix(granted, "/"), written
		if !startsInAnyCase(plain, plainSlashes(folder)) {
			continue // A shortcut: what follows is slow, and a list argument gives many paths.
		}
		if slashesMayDiffer {
			// This includes the slash before the rest: to some servers, a%2Fb is not below a.
			path = withSlashesOf(folder+"/", path)
		}
		path = r.withCaseOf(granted, path)
		rest, isBelow := strings.CutPrefix(path, folder+"/")
		switch {
		case path == granted:
			return granted, "", nil
		case isBelow && r.isFree("path") && (slashesMayDiffer || !strings.Contains(rest, encodedSlash)):
			return folder, "/" + rest, nil
		}
	}
	if !slashesMayDiffer && strings.Contains(written, encodedSlash) && !strings.Contains(r.Paths[0], encodedSlash) {
		return "", "", errors.New("the path must not hold an encoded slash, which path_escapes does not list")
	}
	return "", "", fmt.Errorf("the path must be %.300s", strings.Join(r.Paths, " or "))
}

func startsInAnyCase(text, start string) bool {
	return len(text) >= len(start) && strings.EqualFold(start, text[:len(start)])
}

// withSlashesOf returns path with its first slashes written as those of model are: plain or encoded.
func withSlashesOf(model, path string) string {
	var start strings.Builder
	for _, slash := range anySlash().FindAllString(model, -1) {
		at := anySlash().FindStringIndex(path)
		if at == nil {
			break
		}
		start.WriteString(path[:at[0]] + slash)
		path = path[at[1]:]
	}
	return start.String() + path
}

// withCaseOf returns path in the letter case of granted, wherever whole segments of that are one of AnyCase.
func (r *rule) withCaseOf(granted, path string) string {
	if len(r.AnyCase) == 0 || !startsInAnyCase(path, granted) {
		return path
	}
	respelled, closed := []byte(path), granted+"/"
	for _, value := range r.AnyCase {
		for _, text := range []string{value, strings.ReplaceAll(value, "/", encodedSlash)} {
			segments := "/" + text + "/"
			for at := range len(granted) {
				if granted[at] == '/' && strings.HasPrefix(closed[at:], segments) {
					copy(respelled[at+1:], text)
				}
			}
		}
	}
	return string(respelled)
}
