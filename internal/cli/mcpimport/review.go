package mcpimport

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Change is a tool that is not as it was pinned.
type Change struct {
	Backend string `json:"backend"`
	Tool    string `json:"tool"`
	// Kind is new, changed or gone.
	Kind string `json:"kind"`
	// Diff has the whole definition, and nothing invisible.
	Diff       string   `json:"diff"`
	Suspicions []string `json:"suspicions,omitempty"`
	// Code stands for exactly this definition.
	Code string `json:"code"`

	file     setting.File
	was, now jsontext.Value
}

// Changes asks the named backends, or all that are MCP servers, for their tools. It returns what it has found even if
// some could not be asked.
func Changes(ctx context.Context, cfg *config.Config, names []string) (changes []Change, err error) {
	servers := mcpBackends(cfg)
	for _, name := range names {
		if !slices.ContainsFunc(servers, func(b config.Backend) bool { return b.Name == name }) {
			return nil, fmt.Errorf("the config has no backend %.80q with an mcp section", name)
		}
	}
	if len(servers) == 0 {
		return nil, errors.New("the config has no backend with an mcp section; add one with: issuer import mcp")
	}
	for _, b := range servers {
		if len(names) > 0 && !slices.Contains(names, b.Name) {
			continue
		}
		file := b.Driver.(pins.Driver).PinsFile()
		offered, listErr := listTools(ctx, b.Name, b.Driver, server.Sandbox(cfg))
		pinned, readErr := pins.Read(file)
		if fault := cmp.Or(readErr, listErr); fault != nil {
			err = errors.Join(err, fmt.Errorf("%s was not reviewed: %w", b.Name, fault))
			continue
		}
		for _, tool := range pinned.Differences(offered) {
			changes = append(changes, newChange(b.Name, tool, file, pinned[tool], offered[tool]))
		}
	}
	return changes, err
}

func mcpBackends(cfg *config.Config) []config.Backend {
	return slices.DeleteFunc(slices.Clone(cfg.Backends), func(b config.Backend) bool {
		driver, ok := b.Driver.(pins.Driver)
		return !ok || driver.PinsFile() == ""
	})
}

func newChange(backend, tool string, file setting.File, was, now jsontext.Value) Change {
	c := Change{
		Backend: backend, Tool: tool, Kind: "changed", Suspicions: pins.Suspicions(now), file: file, was: was, now: now,
	}
	if was == nil {
		c.Kind = "new"
	} else if now == nil {
		c.Kind = "gone"
	}
	before, after := definitionText(was), definitionText(now)
	// A changed line means little without the rest.
	// This fails only for edits that do not fit the text, and udiff.Lines has just made these.
	diff, _ := udiff.ToUnified("pinned", "now", before, udiff.Lines(before, after), len(before)+len(after))
	c.Diff = strings.Join(strings.SplitAfter(diff, "\n")[3:], "")
	c.Code = codeOf(fmt.Sprintf("%q %q %s", backend, tool, now))
	return c
}

func definitionText(definition jsontext.Value) string {
	if definition == nil {
		return ""
	}
	definition = definition.Clone()
	_ = definition.Indent(jsontext.WithIndent("  ")) // It is valid.
	// JSON leaves DEL as it is.
	return printable.Text(printable.JSON(string(definition))) + "\n"
}

// codeOf returns a digest that is long enough for a server not to find two definitions with the same.
func codeOf(text string) string {
	digest := sha256.Sum256([]byte(text))
	return strings.ToLower(base32.StdEncoding.EncodeToString(digest[:20]))
}

// CodeOfAll returns a code that stands for exactly these changes.
func CodeOfAll(changes []Change) string {
	var codes string
	for _, c := range changes {
		codes += c.Code
	}
	return codeOf(codes)
}
