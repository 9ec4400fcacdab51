package mcpimport

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/cedar-policy/cedar-go"
	"github.com/cedar-policy/cedar-go/x/exp/ast"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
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

// Changes asks the named backends, or all that are MCP servers, for their tools. It returns what it has found even if some
// could not be asked.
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
		listed, listErr := listTools(ctx, b.Name, b.Driver, server.Sandbox(cfg))
		pinned, readErr := pins.Read(file)
		if fault := cmp.Or(readErr, listErr); fault != nil {
			err = errors.Join(err, fmt.Errorf("%s was not reviewed: %w", b.Name, fault))
			continue
		}
		for _, tool := range pinned.Differences(listed) {
			changes = append(changes, newChange(b.Name, tool, file, pinned[tool], listed[tool]))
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
	c := Change{Backend: backend, Tool: tool, Kind: "changed", Suspicions: pins.Suspicions(now), file: file, was: was, now: now}
	if was == nil {
		c.Kind = "new"
	} else if now == nil {
		c.Kind = "gone"
	}
	before, after := shown(was), shown(now)
	// A changed line means little without the rest.
	diff, _ := udiff.ToUnified("pinned", "now", before, udiff.Lines(before, after), len(before)+len(after)) // The edits are its own.
	c.Diff = strings.Join(strings.SplitAfter(diff, "\n")[3:], "")
	c.Code = codeOf(fmt.Sprintf("%q %q %s", backend, tool, now))
	return c
}

func shown(definition jsontext.Value) string {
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

// Accept pins the changes. A tool that no longer says that it only reads first gets a rule that asks for a yes, if the
// policy lets it run as an imported read. With add, each of the accepted tools that no action offers gets one.
func Accept(cfg *config.Config, drivers map[string]func() backends.Driver, changes []Change, add bool) (notes []string, err error) {
	var parts []backends.Scaffold
	names := newNamer(cfg)
	policy, err := cfg.PolicyFile.Read()
	if err != nil {
		return nil, err
	}
	unoffered := map[string]pins.Set{}
	for _, c := range changes {
		actions := actionsOn(cfg, c.Backend, c.Tool)
		if c.now == nil && actions != nil {
			notes = append(notes, fmt.Sprintf("Delete %s from the config and the policy, as its tool is gone.", strings.Join(actions, " and ")))
		}
		if c.now != nil && actions == nil {
			unoffered[c.Backend] = with(unoffered[c.Backend], c.Tool, c.now)
		}
		if c.now == nil {
			continue
		}
		wasRead, wasOpen := pins.Hints(c.was)
		isRead, isOpen := pins.Hints(c.now)
		for _, action := range actions {
			switch {
			case !isRead && isImportedRead(policy, action):
				parts = append(parts, backends.Scaffold{Policy: permit("ask", "Its server no longer says that this only reads.", " @approval", []string{action})})
				notes = append(notes, fmt.Sprintf("%s no longer says that it only reads, so each call now waits for a yes.", action))
			case !isRead && wasRead:
				notes = append(notes, fmt.Sprintf("%s no longer says that it only reads. Check its rules: a running issuer hides it until its next reload.", action))
			}
			if isOpen && !wasOpen {
				notes = append(notes, fmt.Sprintf("%s may now return what strangers wrote; give it the label untrusted.", action))
			}
		}
	}
	for _, backend := range slices.Sorted(maps.Keys(unoffered)) {
		part, tools := actionsFor(backend, unoffered[backend], names)
		for _, tool := range tools {
			note := fmt.Sprintf("No action offers %+.80q of %s. To offer it, add one with: grant: {tool: {name: %+.80[1]q}}", tool.Name, backend)
			if add {
				note = fmt.Sprintf("Added %s, which %s.", tool.Action, map[bool]string{true: "was taken for a read", false: "waits for a yes"}[tool.Read])
			}
			notes = append(notes, note)
		}
		if add {
			parts = append(parts, part)
		}
	}
	if parts != nil {
		if _, err := scaffold.Add(cfg.Path, drivers, func(*config.Config) ([]backends.Scaffold, error) { return parts, nil }); err != nil {
			return nil, err
		}
	}
	return notes, writePins(changes)
}

func with(set pins.Set, name string, definition jsontext.Value) pins.Set {
	if set == nil {
		set = pins.Set{}
	}
	set[name] = definition
	return set
}

// actionsOn returns the names of the actions that offer a tool.
func actionsOn(cfg *config.Config, backend, tool string) (names []string) {
	for _, action := range cfg.Actions {
		if grant, ok := action.Grant.(pins.Grant); ok && action.Backend == backend && grant.ToolName() == tool {
			names = append(names, action.Name)
		}
	}
	return names
}

// isImportedRead reports whether the policy still has an action in a rule that an import wrote for reads. That rule permits
// it to everyone, so that a further permit allows nobody more.
func isImportedRead(policy []byte, action string) bool {
	rules, _ := cedar.NewPolicyListFromBytes("", policy) // The config has loaded with it.
	return slices.ContainsFunc(rules, func(rule *cedar.Policy) bool {
		tree := rule.AST()
		_, anyone := tree.Principal.(ast.ScopeTypeAll)
		actions, _ := tree.Action.(ast.ScopeTypeInSet)
		return rule.Effect() == cedar.Permit && strings.HasPrefix(string(rule.Annotations()["id"]), "read-") && anyone && len(tree.Conditions) == 0 &&
			slices.Contains(actions.Entities, cedar.NewEntityUID("Action", cedar.String(action)))
	})
}

func writePins(changes []Change) error {
	sets := map[setting.File]pins.Set{}
	for _, c := range changes {
		if sets[c.file] == nil {
			set, err := pins.Read(c.file)
			if err != nil {
				return err
			}
			sets[c.file] = set
		}
		if sets[c.file][c.Tool] = c.now; c.now == nil {
			delete(sets[c.file], c.Tool)
		}
	}
	for file, set := range sets {
		text, err := set.Encode()
		if err == nil {
			err = scaffold.Replace(string(file), text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
