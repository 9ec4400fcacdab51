package git

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
)

// These read an object exactly as git does, and only as far as its links. A parser that took a parent from anywhere in
// a commit's header would see a history that git does not.

// The kinds of entry in a tree, in the bits of modeType.
const (
	modeType      = 0o170000
	modeFolder    = 0o040000
	modeFile      = 0o100000
	modeLink      = 0o120000
	modeSubmodule = 0o160000
)

// maxNameBytes is the longest name in a tree that git fsck takes.
const maxNameBytes = 4096

// parseID reads 40 hex digits in lower case.
func parseID(text string) (objectID, bool) {
	id := plumbing.NewHash(text)
	return id, id.String() == text
}

// cutLink cuts a line "KEY ID" from the start of content.
func cutLink(content []byte, key string) (_ objectID, rest []byte, ok bool) {
	line, rest, ended := bytes.Cut(content, []byte("\n"))
	text, hasKey := bytes.CutPrefix(line, []byte(key+" "))
	if !ended || !hasKey {
		return objectID{}, content, false
	}
	id, ok := parseID(string(text))
	return id, rest, ok
}

func malformed(kind string, id objectID) error { return fmt.Errorf("%s %s is malformed", kind, id) }

type commit struct {
	tree    objectID
	parents []objectID
}

func (o *objects) commit(id objectID) (c commit, err error) {
	content, err := o.read(id, plumbing.CommitObject)
	if err != nil {
		return c, err
	}
	var ok bool
	c.tree, content, ok = cutLink(content, "tree")
	for ok && bytes.HasPrefix(content, []byte("parent ")) {
		var parent objectID
		parent, content, ok = cutLink(content, "parent")
		c.parents = append(c.parents, parent)
	}
	if !ok {
		return commit{}, malformed("commit", id)
	}
	return c, nil
}

// tagTarget returns the object that a tag names, and its kind.
func (o *objects) tagTarget(id objectID) (target objectID, kind plumbing.ObjectType, err error) {
	content, err := o.read(id, plumbing.TagObject)
	if err != nil {
		return target, kind, err
	}
	target, content, ok := cutLink(content, "object")
	line, _, _ := bytes.Cut(content, []byte("\n"))
	kind, err = plumbing.ParseObjectType(string(bytes.TrimPrefix(line, []byte("type "))))
	if !ok || err != nil {
		return target, kind, malformed("tag", id)
	}
	return target, kind, nil
}

// entry is one name in a tree.
type entry struct {
	name string
	mode uint64
	id   objectID
}

// isValid refuses a mode that git would take for a submodule's, and a name that some tools would read as a path.
func (e entry) isValid() bool {
	return slices.Contains([]uint64{modeFolder, modeFile, modeLink, modeSubmodule}, e.mode&modeType) &&
		e.name != "" && e.name != "." && e.name != ".." && len(e.name) <= maxNameBytes && !strings.Contains(e.name, "/")
}

// eachEntry reads a tree: for each entry, an octal mode, a space, the name, a zero byte and the id.
func (o *objects) eachEntry(tree objectID, visit func(entry)) error {
	content, err := o.read(tree, plumbing.TreeObject)
	if err != nil {
		return err
	}
	for len(content) > 0 {
		head, rest, _ := bytes.Cut(content, []byte{0})
		mode, name, _ := bytes.Cut(head, []byte(" "))
		e := entry{name: string(name)}
		e.mode, err = strconv.ParseUint(string(mode), 8, 16)
		if err != nil || len(rest) < len(e.id) || !e.isValid() {
			return malformed("tree", tree)
		}
		content = rest[copy(e.id[:], rest):]
		visit(e)
	}
	return nil
}
