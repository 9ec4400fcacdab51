package scaffold

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// mergeTools adds entries to the tool map. A tool that has one only gains the actions that it lacks, and ask: its usual
// action, its patterns and the sharing of its leases stay as they are.
func (d *document) mergeTools(entries string) error {
	if entries == "" {
		return nil
	}
	have, err := parseYAML(d.text)
	if err != nil {
		return err
	}
	want, err := parseYAML("tools:\n" + entries)
	if err != nil {
		return err
	}
	tools := member(want, "tools")
	for i := 0; i < len(tools.Content); i += 2 {
		name, entry := tools.Content[i].Value, tools.Content[i+1]
		old := member(member(have, "tools"), name)
		if old == nil {
			continue
		}
		inOld := func(choice *yaml.Node) bool { return itemWith(choices(old), "action", choice) != nil }
		if !slices.ContainsFunc(choices(entry), inOld) {
			return fmt.Errorf("%s:%d: %s asks for %s, and the job needs %s; "+
				"remove that entry, or list the job's action under its also",
				d.path, old.Line, name, member(old, "action").Value, member(entry, "action").Value)
		}
		tools.Content[i+1] = toolPatch(old, entry)
	}
	return d.mergeNodes(want, []string{"false"})
}

// choices returns a tool's entry and its alternatives, each of which names an action.
func choices(entry *yaml.Node) []*yaml.Node {
	all := []*yaml.Node{entry}
	if also := member(entry, "also"); also != nil {
		all = append(all, resolve(also).Content...)
	}
	return all
}

// toolPatch returns the part of entry to merge into old.
func toolPatch(old, entry *yaml.Node) *yaml.Node {
	patch, also := withKeys(entry), &yaml.Node{Kind: yaml.SequenceNode}
	for _, choice := range choices(entry)[1:] {
		switch itemWith(choices(old), "action", choice) {
		case nil:
			also.Content = append(also.Content, choice)
		case old:
			patch = withKeys(choice, "ask")
		default:
			also.Content = append(also.Content, withKeys(choice, "action", "ask"))
		}
	}
	if len(also.Content) > 0 {
		patch.Content = append(patch.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: "also"}, also)
	}
	return patch
}

// withKeys returns a mapping that has only those keys of n.
func withKeys(n *yaml.Node, keys ...string) *yaml.Node {
	part := &yaml.Node{Kind: yaml.MappingNode}
	for pair := range slices.Chunk(n.Content, 2) {
		if slices.Contains(keys, pair[0].Value) {
			part.Content = append(part.Content, pair...)
		}
	}
	return part
}
