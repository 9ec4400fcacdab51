package mcpimport

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

const codexList = "mcp_servers"

// tomlFormat is Codex's config.toml.
type tomlFormat struct{}

func decodeTOML(text []byte) (all map[string]any, _ error) {
	err := toml.Unmarshal(text, &all)
	// The parser's own words may quote a secret.
	if fault, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := fault.Position()
		return nil, fmt.Errorf("the TOML is faulty at line %d, column %d; mend it", line, column)
	} else if err != nil {
		return nil, errors.New("the TOML defines a key or a table twice; keep one")
	}
	return all, nil
}

func (tomlFormat) entries(text []byte) (entries []Entry, err error) {
	all, err := decodeTOML(text)
	servers, _ := all[codexList].(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		keys, _ := servers[name].(map[string]any)
		entries = append(entries, Entry{Name: name, Keys: keys, list: codexList})
	}
	return entries, err
}

// replace cuts lines out of the text, since encoding it anew would lose its comments.
func (tomlFormat) replace(text []byte, remove []Entry, command []string) ([]byte, error) {
	before, err := decodeTOML(text)
	if err != nil {
		return nil, err
	}
	var out []byte
	all := expressions(text)
	isRemoved := func(i int) bool {
		return i < len(all) && len(all[i].key) > 1 && all[i].key[0] == codexList &&
			slices.ContainsFunc(remove, func(e Entry) bool { return e.Name == all[i].key[1] })
	}
	for i, e := range all {
		switch {
		case !isRemoved(i):
			out = append(out, e.text...)
		case !isRemoved(i+1) || all[i+1].key[1] != e.key[1]:
			out = append(out, trailingComments(e.text)...)
		}
	}
	if servers, _ := before[codexList].(map[string]any); servers[issuerEntryName] == nil {
		// A JSON string, or a list of them, is valid TOML too.
		program, _ := json.Marshal(command[0])
		args, _ := json.Marshal(command[1:], jsontext.SpaceAfterComma(true))
		// Codex would give up after a minute on a call that waits for a yes.
		own := fmt.Sprintf("\n\n[%s.%s]\ncommand = %s\nargs = %s\ntool_timeout_sec = 900\n",
			codexList, issuerEntryName, program, args)
		out = bytes.TrimLeft(append(bytes.TrimRight(out, "\r\n"), strings.ReplaceAll(own, "\n", lineEnd(text))...), "\r\n")
	}
	after, err := decodeTOML(out)
	delete(before, codexList)
	delete(after, codexList)
	if err != nil || !reflect.DeepEqual(before, after) {
		return nil, errors.New("its layout is unusual; give each server a [mcp_servers.NAME] table")
	}
	return out, nil
}

// expression is a table's header or a key with its value, and all the text up to the next.
type expression struct {
	// key is the whole path, with the table's.
	key  []string
	text []byte
}

// expressions cuts valid TOML into its expressions. The first has no key, and is what comes before any.
func expressions(text []byte) []expression {
	var parser unstable.Parser
	var table []string
	all, start := []expression{{text: text}}, 0
	for parser.Reset(text); parser.NextExpression(); {
		node, next := parser.Expression(), -1
		var key []string
		for parts := node.Key(); parts.Next(); {
			key = append(key, string(parts.Node().Data))
			if next < 0 {
				next = bytes.LastIndexByte(text[:parts.Node().Raw.Offset], '\n') + 1
			}
		}
		if node.Kind == unstable.KeyValue {
			key = slices.Concat(table, key)
		} else {
			table = key
		}
		all[len(all)-1].text = text[start:next]
		all, start = append(all, expression{key, text[next:]}), next
	}
	return all
}

// trailingComments returns the comments after an expression's last blank line, which are about what follows.
func trailingComments(text []byte) (comments []byte) {
	lines := slices.Collect(bytes.Lines(text))
	for i := len(lines) - 1; i > 0; i-- {
		switch line := bytes.TrimSpace(lines[i]); {
		case len(line) == 0:
			comments = bytes.Join(lines[i+1:], nil)
		case line[0] != '#':
			return comments
		}
	}
	return comments
}
