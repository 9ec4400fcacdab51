package openapi

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// object is a decoded JSON object. Its methods take a member of the wrong type for a missing one.
type object map[string]any

func asObject(value any) object {
	members, _ := value.(map[string]any)
	return members
}

func (o object) object(name string) object { return withMerged(asObject(o[name])) }

func (o object) list(name string) []any {
	items, _ := o[name].([]any)
	return items
}

func (o object) text(name string) string {
	text, _ := o[name].(string)
	return text
}

func (o object) isTrue(name string) bool { return o[name] == true }

func (o object) names() []string { return slices.Sorted(maps.Keys(o)) }

func decode(data []byte) (value any, err error) {
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte(`{`)) {
		err = json.Unmarshal(data, &value, jsontext.AllowDuplicateNames(true))
		if err == nil {
			return value, nil
		}
	}
	var top yaml.Node
	if yamlErr := yaml.Unmarshal(data, &top); yamlErr != nil {
		return nil, errors.Join(err, yamlErr)
	}
	return fromYAML(&top, map[*yaml.Node]any{}), nil
}

// fromYAML converts a node as JSON would have it, with numbers as text. Aliases share their anchor's value, so they
// cost nothing however they nest, and one inside its own anchor is null.
func fromYAML(n *yaml.Node, anchors map[*yaml.Node]any) (value any) {
	switch n.Kind {
	case yaml.AliasNode:
		return anchors[n.Alias]
	case yaml.DocumentNode:
		return fromYAML(n.Content[0], anchors)
	case yaml.SequenceNode:
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			items[i] = fromYAML(item, anchors)
		}
		value = items
	case yaml.MappingNode:
		members := map[string]any{}
		for pair := range slices.Chunk(n.Content, 2) {
			members[pair[0].Value] = fromYAML(pair[1], anchors)
		}
		value = members
	case yaml.ScalarNode:
		value = n.Value
		if tag := n.ShortTag(); tag == "!!bool" {
			value = strings.EqualFold(n.Value, "true")
		} else if tag == "!!null" {
			value = nil
		}
	}
	if n.Anchor != "" {
		anchors[n] = value
	}
	return value
}

func child(value any, name string) any {
	if items, isList := value.([]any); isList {
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < len(items) {
			return items[i]
		}
	}
	return asObject(value)[name]
}

// withMerged applies an object's YAML merge key. Doing that only for what is used keeps reading linear.
func withMerged(o object) object {
	merged := o
	pending := append(slices.Clone(o.list("<<")), o["<<"])
	for i := 0; i < len(pending) && i < maxHops; i++ {
		if source := asObject(pending[i]); source != nil {
			own := merged
			merged = maps.Clone(source)
			maps.Copy(merged, own)
			delete(merged, "<<")
			pending = append(append(pending, source.list("<<")...), source["<<"])
		}
	}
	return merged
}
