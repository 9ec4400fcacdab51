// Package pins holds the definitions of an MCP server's tools as a person has reviewed them. A pin is a tool's whole
// JSON, with the members that no SDK knows, in the canonical form of RFC 8785.
package pins

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// maxTools bounds the tools of one server.
const maxTools = 2000

// Set is the definitions of one server's tools, by name.
type Set map[string]jsontext.Value

// Driver is the config of a backend that may be an MCP server.
type Driver interface {
	// PinsFile returns where its pins are kept, or "" if it is no MCP server.
	PinsFile() setting.File
}

// Lister is an open backend whose Driver has a PinsFile.
type Lister interface {
	// ListTools asks the server what it offers now. No secret is in the result or the error.
	ListTools(ctx context.Context) (Set, error)
}

// Grant is a grant that may be for a pinned tool.
type Grant interface {
	// ToolName returns the server's name for the tool, or "".
	ToolName() string
}

// Add adds definitions as a server lists them.
func (s Set) Add(definitions []jsontext.Value) error {
	for _, definition := range definitions {
		var tool struct {
			Name string `json:"name"`
		}
		definition = definition.Clone()
		switch {
		case json.Unmarshal(definition, &tool) != nil || tool.Name == "":
			return errors.New("a tool has no name, or its JSON repeats a member")
		case s[tool.Name] != nil:
			return fmt.Errorf("two tools are named %+.80q", tool.Name)
		case len(s) == maxTools:
			return fmt.Errorf("there are more than %d tools", maxTools)
		}
		// Integers stay as they are written: as floats, two large ones would be the same.
		if err := definition.Canonicalize(jsontext.CanonicalizeRawInts(false)); err != nil {
			return err
		}
		s[tool.Name] = definition
	}
	return nil
}

// Names returns the tools' names in order.
func (s Set) Names() []string { return slices.Sorted(maps.Keys(s)) }

// Differences returns the names of the tools that are new, changed or gone in now, in order.
func (s Set) Differences(now Set) []string {
	all := Set{}
	maps.Copy(all, s)
	maps.Copy(all, now)
	return slices.DeleteFunc(all.Names(), func(name string) bool { return bytes.Equal(s[name], now[name]) })
}

// Hints returns what a server says of its tool. A hint that is missing or contradicted counts as the riskier answer.
func Hints(definition jsontext.Value) (onlyReads, openWorld bool) {
	var tool struct {
		Annotations map[string]any `json:"annotations"`
	}
	_ = json.Unmarshal(definition, &tool) // Faulty annotations say nothing.
	hints := tool.Annotations
	return hints["readOnlyHint"] == true && hints["destructiveHint"] != true, hints["openWorldHint"] != false
}

// file is the form of a file of pins.
type file struct {
	Tools []jsontext.Value `json:"tools"`
}

// Read returns the pins in a file. One that does not exist has none.
func Read(path setting.File) (Set, error) {
	text, err := path.Read()
	if errors.Is(err, fs.ErrNotExist) {
		return Set{}, nil
	} else if err != nil {
		return nil, err
	}
	var f file
	set := Set{}
	if err = json.Unmarshal(text, &f, json.RejectUnknownMembers(true)); err == nil {
		err = set.Add(f.Tools)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a file of pins (%w); restore it, or delete it and run: issuer review", path, err)
	}
	return set, nil
}

// Encode returns the text of a file, in which no character is invisible.
func (s Set) Encode() ([]byte, error) {
	var f file
	for _, name := range s.Names() {
		f.Tools = append(f.Tools, s[name])
	}
	text, err := json.Marshal(f, jsontext.WithIndent("  "))
	text = []byte(printable.JSON(string(text)) + "\n")
	if len(text) > setting.MaxFileBytes {
		return nil, fmt.Errorf("the tools' definitions take more than %d MiB; have the server offer fewer", setting.MaxFileBytes>>20)
	}
	return text, err
}
