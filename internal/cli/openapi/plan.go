package openapi

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// maxPicks bounds one import, since the config is read back after each action that is added.
const maxPicks = 100

var notInName = lazy.Regexp(`[^A-Za-z0-9_-]+`)

// Options is what the user asked for.
type Options struct {
	// Picks names operations, each perhaps after the name for its action and an equals sign.
	Picks             []string
	Backend, Upstream string
	// Bind and Free name inputs, as state or body.state. With names operations that every action allows too.
	Bind, Free, With []string
	// Permissions are those of each lease's GitHub token.
	Permissions map[string]string
}

// Plan is what to add to a config.
type Plan struct {
	backends.Scaffold
	// Names are those of the new actions.
	Names, Warnings []string
}

// Plan returns the backend, the actions and the permits that cfg lacks. An action that it has is left alone, since the
// user may have narrowed it.
func (d *Description) Plan(cfg *config.Config, opts Options) (p Plan, err error) {
	if len(opts.Picks) > maxPicks {
		return p, fmt.Errorf("that is %d operations; import at most %d at a time", len(opts.Picks), maxPicks)
	}
	b, err := d.backendFor(cfg, opts)
	if err != nil {
		return p, err
	}
	if err := binding.CheckName(b.Name); err != nil {
		return p, fmt.Errorf("--backend: %w", err)
	}
	if b.mintsAtGitHub != (len(opts.Permissions) > 0) {
		return p, errors.New("--permission, such as issues=write, is needed exactly when the backend has github")
	}
	chosen := &choices{bind: opts.Bind, free: opts.Free, basePath: d.basePath(b.Upstream), seen: map[string]bool{}}
	extra, err := d.extraRequests(opts.With, chosen.basePath)
	if err != nil {
		return p, err
	}
	p.Names = []string{}
	for _, pick := range opts.Picks {
		a, warnings, err := d.actionFor(pick, chosen, extra, opts)
		switch old := cfg.Catalogue[a.Name]; {
		case err != nil:
			return p, err
		case slices.Contains(p.Names, a.Name) || old != nil && old.Backend != b.Name:
			return p, fmt.Errorf("the name %s is taken; write NAME=OPERATION to give the action another", a.Name)
		case old != nil:
			p.Warnings = append(p.Warnings, fmt.Sprintf("the config has an action %s, which is left as it is; "+
				"for a second, write NAME=OPERATION", a.Name))
			continue
		}
		p.Names, p.Warnings = append(p.Names, a.Name), append(p.Warnings, warnings...)
		p.Actions += yamlListItem(a)
		p.Policy += fmt.Sprintf("@id(%q)\npermit (principal, action == Action::%q, resource);\n\n", "use-"+a.Name, a.Name)
	}
	for _, name := range slices.Concat(opts.Bind, opts.Free) {
		if !chosen.seen[name] {
			return p, fmt.Errorf("no picked operation has a parameter or member %.80q that can be bound or freed; "+
				"check the spelling", name)
		}
	}
	if b.isNew {
		p.Backends, p.UserSecrets = yamlListItem(b), []string{b.SecretFile}
		if b.SecretQuery != "" {
			p.Warnings = append(p.Warnings, fmt.Sprintf("the file has the secret sent in the query parameter %.80q; "+
				"check that the API takes its key there", b.SecretQuery))
		} else if b.SecretHeader != "" {
			p.Warnings = append(p.Warnings, fmt.Sprintf("the file has the secret sent in the header %.80q; "+
				"check that the API takes its key there", b.SecretHeader))
		}
		p.ToDo = []string{fmt.Sprintf("Save the secret for %s in this file, which only you should read:\n%s",
			b.Upstream, filepath.Join(filepath.Dir(cfg.Path), b.SecretFile))}
	}
	if len(p.Names) > 0 {
		p.ToDo = append(p.ToDo, "Read the grants, narrow the permits, and try the upstream:\nissuer check")
	}
	return p, nil
}

// extraRequests returns the requests of --with.
func (d *Description) extraRequests(names []string, basePath string) (requests []request, err error) {
	for _, name := range names {
		op, err := d.find(name)
		if err != nil {
			return nil, err
		}
		b, err := d.build(op, &choices{basePath: basePath})
		if err != nil || len(b.args) > 0 || !op.isRead() {
			return nil, fmt.Errorf("--with is for a GET that needs no arguments, which %s is not; pick it as an action",
				op.Request())
		}
		requests = append(requests, request{Method: b.Method, Path: b.Path})
	}
	return requests, nil
}

func (d *Description) actionFor(
	pick string, chosen *choices, extra []request, opts Options,
) (a action, warnings []string, err error) {
	name, operation, isNamed := strings.Cut(pick, "=")
	isNamed = isNamed && !strings.Contains(name, " /") // A path may hold an equals sign.
	if !isNamed {
		operation = pick
	}
	op, err := d.find(operation)
	if err == nil && !isNamed {
		name = strings.Trim(notInName().ReplaceAllString(cmp.Or(op.ID, strings.ToLower(op.Request())), "."), "._-")
		name = fmt.Sprintf("%.64s", name)
	}
	if err := cmp.Or(err, binding.CheckName(name)); err != nil {
		return a, nil, err
	}
	b, err := d.build(op, chosen)
	if err != nil {
		return a, nil, fmt.Errorf("cannot import %.200s: %w", op.Request(), err)
	}
	a = action{Name: name, Description: op.Summary, Backend: opts.Backend, Args: b.args, Grant: grant{request: b.request}}
	if len(extra) > 0 {
		a.Grant = grant{Requests: append(slices.Clone(extra), b.request)}
	}
	if len(opts.Permissions) > 0 {
		if b.AnyCase == nil {
			return a, nil, fmt.Errorf("%.200s names no repository to mint a GitHub token for; "+
				"use a backend with another source of its secret", op.Request())
		}
		a.Grant.GitHub = &gitHubGrant{[]string{"{" + b.AnyCase[0] + "}"}, opts.Permissions}
	}
	if op.spec["servers"] != nil {
		b.warnings = append(b.warnings, "the file gives it a server of its own; "+
			"check that the backend's upstream is that one")
	}
	for _, warning := range b.warnings {
		warnings = append(warnings, name+": "+warning)
	}
	return a, warnings, nil
}

// yamlListItem returns value as an item of one of the config's lists, with each argument on one line.
func yamlListItem(value any) string {
	var node yaml.Node
	_ = node.Encode([]any{value}) // These types always encode.
	for pair := range slices.Chunk(node.Content[0].Content, 2) {
		if pair[0].Value == "args" {
			for _, arg := range pair[1].Content {
				arg.Style = yaml.FlowStyle
			}
		}
	}
	var text, indented strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_, _ = encoder.Encode(&node), encoder.Close()
	for line := range strings.Lines(text.String()) {
		indented.WriteString("  " + line)
	}
	return indented.String()
}
