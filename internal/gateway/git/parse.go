package git

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/go-git/go-git/v5/plumbing"
)

// These read an object exactly as git does, and only as far as its links. A parser that took a parent from anywhere in
// a commit's header would see a history that git does not.

// The kinds of entry in a tree, in the bits of modeType.
const (
	modeType      = 0o170000
	modeFolder    = 0o040000
	modeFile      = 0o100000
	modeSubmodule = 0o160000
)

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

func (o *objects) tagTarget(id objectID) (objectID, error) {
	content, err := o.read(id, plumbing.TagObject)
	if err != nil {
		return objectID{}, err
	}
	target, _, ok := cutLink(content, "object")
	if !ok {
		return objectID{}, malformed("tag", id)
	}
	return target, nil
}

// entry is one name in a tree.
type entry struct {
	name string
	mode uint64
	id   objectID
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
		// Some tools would read a name with a slash as a path.
		if err != nil || len(rest) < len(e.id) || e.name == "" || e.name == "." || e.name == ".." || bytes.Contains(name, []byte("/")) {
			return malformed("tree", tree)
		}
		content = rest[copy(e.id[:], rest):]
		visit(e)
	}
	return nil
}
