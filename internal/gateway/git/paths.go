package git

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

const (
	anyFolders = "**"
	// maxComparedBytes bounds the memory of the folders that are being compared, of which each takes about folderNodeBytes
	// besides its name and patterns. maxPathBytes bounds how deep they lie.
	maxComparedBytes = 24 << 20
	folderNodeBytes  = 200
	maxPathBytes     = 4096
)

func checkPathPattern(pattern string) error {
	for segment := range strings.SplitSeq(strings.Trim(pattern, "/"), "/") {
		_, err := path.Match(segment, "")
		if err != nil || foldName(segment) == "" || strings.ContainsAny(segment, "{}\\") || segment[0] == '!' ||
			segment != anyFolders && strings.Contains(segment, anyFolders) {
			return errors.New("must be a fixed path from the top of the repository, " +
				"with * in a name or ** for any folders, such as .github/workflows")
		}
	}
	return nil
}

// foldName gives names one form if some file system takes them for the same: macOS and Windows ignore case, macOS some
// invisible characters, and Windows trailing dots and spaces.
func foldName(name string) string {
	return strings.TrimRight(strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, norm.NFKC.String(name)), ". ")
}

// patterns is what is left to match inside some folder: paths, folded, sorted and joined by zero bytes.
type patterns string

// verdict is what patterns make of one name in their folder.
type verdict struct {
	// whole says that the name is protected, with all that is below it.
	whole bool
	// onPath says that a pattern names it as a folder on its way.
	onPath bool
	inside patterns
}

func (p patterns) match(name string) (v verdict) {
	name = foldName(name)
	var inside []string
	for pattern := range strings.SplitSeq(string(p), "\x00") {
		first, rest, _ := strings.Cut(pattern, "/")
		for first == anyFolders && rest != "" {
			inside = append(inside, pattern)
			pattern = rest
			first, rest, _ = strings.Cut(pattern, "/")
		}
		matches, _ := path.Match(first, name) // The pattern has been checked.
		if matches && rest == "" {
			return verdict{whole: true}
		} else if matches {
			v.onPath, inside = true, append(inside, rest)
		}
	}
	slices.Sort(inside)
	v.inside = patterns(strings.Join(slices.Compact(inside), "\x00"))
	return v
}

// folderPair is one folder in two versions, either of which may be zero, and the patterns that apply in it.
type folderPair struct {
	a, b objectID
	patterns
}

// pathRules compares trees in their protected paths.
type pathRules struct {
	top patterns
	// same has the pairs that are known not to differ. A small pack can name one tree in billions of places.
	same      map[folderPair]bool
	sameBytes int
}

func newPathRules(protect []string) *pathRules {
	var folded []string
	for _, pattern := range protect {
		segments := strings.Split(strings.Trim(pattern, "/"), "/")
		for i, segment := range segments {
			segments[i] = foldName(segment)
		}
		folded = append(folded, strings.Join(segments, "/"))
	}
	return &pathRules{top: patterns(strings.Join(folded, "\x00")), same: map[folderPair]bool{}}
}

// folderNode is a pair of folders that is yet to be compared. It links to its parent in place of holding its path,
// so that deep folders take no more memory.
type folderNode struct {
	folderPair
	name   string
	parent *folderNode
	length int
}

func (p *folderNode) path(name string) string {
	for ; p.parent != nil; p = p.parent {
		name = p.name + "/" + name
	}
	return name
}

// difference returns a protected path in which some pair of trees differs, or "". It goes down all pairs together, one
// level at a time and only into folders that differ, so that each level costs one request at most.
func (r *pathRules) difference(h *history, pairs ...[2]objectID) (path string, _ error) {
	seen, size := map[folderPair]bool{}, 0
	var level []*folderNode
	visit := func(p *folderNode) {
		if p.a != p.b && p.patterns != "" && !r.same[p.folderPair] && !seen[p.folderPair] {
			seen[p.folderPair], level = true, append(level, p)
			size += folderNodeBytes + len(p.name) + len(p.patterns)
		}
	}
	for _, pair := range pairs {
		visit(&folderNode{folderPair: folderPair{pair[0], pair[1], r.top}})
	}
	for len(level) > 0 {
		current := level
		level = nil
		var trees []objectID
		for _, p := range current {
			trees = append(trees, p.a, p.b)
		}
		if err := h.get(slices.DeleteFunc(trees, objectID.IsZero)); err != nil {
			return "", err
		}
		for _, p := range current {
			found, err := p.compare(h, visit)
			if err != nil {
				return "", err
			}
			if r.sameBytes+size > maxComparedBytes || p.length > maxPathBytes {
				return "", errTooComplex
			}
			path = cmp.Or(path, found)
		}
	}
	if path == "" {
		maps.Copy(r.same, seen)
		r.sameBytes += size
	}
	return path, nil
}

// compare returns a protected name in which the two folders differ, and gives visit their subfolders.
func (p *folderNode) compare(h *history, visit func(*folderNode)) (string, error) {
	a, err := entriesOf(h, p.a)
	if err != nil {
		return "", err
	}
	b, err := entriesOf(h, p.b)
	if err != nil {
		return "", err
	}
	var differing []string
	for _, entries := range []map[string]entry{a, b} {
		for name := range entries {
			if a[name] != b[name] {
				differing = append(differing, name)
			}
		}
	}
	slices.Sort(differing)
	for _, name := range slices.Compact(differing) {
		v := p.match(name)
		// A link or a submodule in place of a folder would bring in files from anywhere.
		if v.whole || v.onPath && (a[name].isLink() || b[name].isLink()) {
			return p.path(name), nil
		}
		visit(&folderNode{folderPair{a[name].folder(), b[name].folder(), v.inside}, name, p, p.length + len(name) + 1})
	}
	return "", nil
}

func entriesOf(h *history, tree objectID) (map[string]entry, error) {
	entries := map[string]entry{}
	if tree.IsZero() {
		return entries, nil
	}
	var twice error
	err := h.eachEntry(tree, func(e entry) {
		if _, seen := entries[e.name]; seen || e.id.IsZero() {
			twice = malformed("tree", tree)
		}
		entries[e.name] = e
	})
	return entries, cmp.Or(err, twice)
}

// isLink reports whether an entry exists, and is neither a file nor a folder.
func (e entry) isLink() bool {
	return e.name != "" && e.mode&modeType != modeFile && e.mode&modeType != modeFolder
}

// folder returns the entry's tree, or zero if it is no folder.
func (e entry) folder() objectID {
	if e.mode&modeType != modeFolder {
		return objectID{}
	}
	return e.id
}
