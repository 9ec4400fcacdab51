package scaffold

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// itemKeys gives the key that identifies an item, for the lists whose items are merged. Other lists' items are only
// added.
var itemKeys = map[string]string{"backends": "name", "actions": "name", "also": "action"}

// change is one difference between a file and what it should hold.
type change struct {
	// path leads from the top of the file to the value that changes.
	path []*yaml.Node
	// place names that value for the user.
	place string
	// to is a scalar that replaces the value, or a collection whose content is added to it.
	to *yaml.Node
}

// mergeYAML merges items into the list at a top-level key. A scalar that differs is an error, unless replaces lists it.
func (d *document) mergeYAML(key, items string, replaces []string) error {
	if items == "" {
		return nil
	}
	want, err := parseYAML(key + ":\n" + items)
	if err != nil {
		return err
	}
	return d.mergeNodes(want, replaces)
}

// mergeNodes edits the text one change at a time, since encoding the whole file anew would lose its layout. Each edit
// is read back, and must mean just what the change does. The file must have loaded, which rules out an alias inside
// its own anchor.
func (d *document) mergeNodes(want *yaml.Node, replaces []string) error {
	for {
		have, err := parseYAML(d.text)
		if err != nil {
			return fmt.Errorf("%s: %w", d.path, err)
		}
		c := firstChange([]*yaml.Node{have}, want, "", "")
		if c == nil {
			return nil
		}
		old := resolve(c.path[len(c.path)-1])
		if !isNull(old) && (old.Kind != c.to.Kind || old.Kind == yaml.ScalarNode && !slices.Contains(replaces, old.Value)) {
			return fmt.Errorf("%s:%d: %s is %.80q, and the job needs %.80q; "+
				"change it there, or rename that entry if it is for something else",
				d.path, old.Line, c.place, old.Value, c.to.Value)
		}
		if !c.isShared() && d.edit(c) {
			c.apply()
			if edited, err := parseYAML(d.text); err == nil && sameValue(have, edited) {
				continue
			}
		}
		return fmt.Errorf("%s:%d: cannot edit %s safely, as it has an anchor, an alias or an unusual layout; "+
			"add this to it, and run init again:\n%s",
			d.path, old.Line, c.place, strings.TrimSpace(encode(c.to)))
	}
}

// firstChange returns the first thing in want that the value at the end of path lacks, or nil. key is that value's.
func firstChange(path []*yaml.Node, want *yaml.Node, place, key string) *change {
	have := resolve(path[len(path)-1])
	adding := func(content ...*yaml.Node) *change {
		return &change{path, place, &yaml.Node{Kind: want.Kind, Content: content}}
	}
	inside := func(have, want *yaml.Node, name string) *change {
		return firstChange(append(slices.Clip(path), have), want, strings.TrimPrefix(place+"."+name, "."), name)
	}
	switch {
	case have.Kind != want.Kind || have.Kind == yaml.ScalarNode && have.Value != want.Value:
		return &change{path, place, want}
	case want.Kind == yaml.MappingNode:
		for pair := range slices.Chunk(want.Content, 2) {
			old := member(have, pair[0].Value)
			if old == nil {
				return adding(pair...)
			}
			if c := inside(old, pair[1], pair[0].Value); c != nil {
				return c
			}
		}
	case want.Kind == yaml.SequenceNode:
		// New items are added together, and found by their keys, since an import may have hundreds.
		var missing []*yaml.Node
		for _, item := range want.Content {
			old, id := itemWith(have.Content, itemKeys[key], item), member(item, itemKeys[key])
			same := func(other *yaml.Node) bool { return sameValue(other, item) }
			switch {
			case old == nil && id != nil:
				// One whose key is taken by an earlier new item is merged into that in the next round.
				if itemWith(missing, itemKeys[key], item) == nil {
					missing = append(missing, item)
				}
			case old != nil && same(old), slices.ContainsFunc(have.Content, same), slices.ContainsFunc(missing, same):
			case old == nil:
				missing = append(missing, item)
			default:
				if c := inside(old, item, id.Value); c != nil {
					return c
				}
			}
		}
		if missing != nil {
			return adding(missing...)
		}
	}
	return nil
}

// isShared reports whether other places of the file may hold the same value, and so would change with it.
func (c *change) isShared() bool {
	return slices.ContainsFunc(c.path, func(n *yaml.Node) bool { return n.Anchor != "" || n.Kind == yaml.AliasNode })
}

// apply makes the change in the parsed file.
func (c *change) apply() {
	if old := c.path[len(c.path)-1]; old.Kind == yaml.ScalarNode {
		*old = *c.to
	} else {
		old.Content = append(old.Content, c.to.Content...)
	}
}

// parseYAML returns the top value of text. That of an empty file is a mapping with no position.
func parseYAML(text string) (*yaml.Node, error) {
	var file yaml.Node
	if err := yaml.Unmarshal([]byte(text), &file); err != nil {
		return nil, err
	}
	if len(file.Content) == 0 || isNull(file.Content[0]) {
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	}
	return file.Content[0], nil
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// member returns the value of a key, its own or one from <<, or nil. n may be nil or no mapping.
func member(n *yaml.Node, key string) *yaml.Node {
	if n == nil || resolve(n).Kind != yaml.MappingNode {
		return nil
	}
	var sources []*yaml.Node
	for pair := range slices.Chunk(resolve(n).Content, 2) {
		switch {
		case pair[0].Value == key:
			return pair[1]
		case pair[0].Tag == "!!merge" && pair[1].Kind == yaml.SequenceNode:
			sources = pair[1].Content
		case pair[0].Tag == "!!merge":
			sources = pair[1:]
		}
	}
	for _, source := range sources {
		if value := member(source, key); value != nil {
			// It is shared with the source, as through an alias.
			return &yaml.Node{Kind: yaml.AliasNode, Alias: resolve(value), Value: resolve(value).Value}
		}
	}
	return nil
}

// itemWith returns the first of items that has the same value at key as like has, or nil.
func itemWith(items []*yaml.Node, key string, like *yaml.Node) *yaml.Node {
	for _, item := range items {
		if a, b := member(item, key), member(like, key); a != nil && b != nil && resolve(a).Value == b.Value {
			return item
		}
	}
	return nil
}

func sameValue(a, b *yaml.Node) bool {
	var x, y any
	return a.Decode(&x) == nil && b.Decode(&y) == nil && reflect.DeepEqual(x, y)
}
