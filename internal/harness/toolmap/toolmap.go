// Package toolmap reads the tool map: the file that says which action each of an agent's tools asks for. The file holds
// nothing secret, and can be read without a config file. In a map that has loaded, every tool's name is a plain program
// name, which is safe as a file name and in a shell script.
package toolmap

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/harness/profile"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

const (
	// FileName is the map's usual name, beside the config file.
	FileName = "tools.yaml"
	// ActionVar is the variable with which a command names one of its tool's actions.
	ActionVar = "ISSUER_ACTION"
	// repoInUse, as the whole value of an argument of git or gh, stands for the repository in use.
	repoInUse       = "{repo}"
	leasePerCommand = "command"
)

var (
	programPattern = lazy.Regexp(`^\w[\w.+-]{0,63}$`)
	forgePattern   = lazy.Regexp(`^https?://[\w.:\[\]-]+(/[\w.~-]*)*$`)
)

// Map holds an entry for each program, by the program's name.
type Map map[string]Entry

// Entry says which calls a tool makes, and how long their leases last.
type Entry struct {
	Choice `yaml:",inline"`
	Lease  string        `yaml:"lease" doc:"command for a lease that ends with each command, or turn for one that a turn's commands share."`
	Also   []Alternative `yaml:"also" doc:"Other actions of the tool. The first that fits a command is used."`
	Forge  string        `yaml:"forge" doc:"For git through a gateway of an issuer at --url: the forge, such as https://github.com."`
}

// Choice is one call of a tool.
type Choice struct {
	Action string            `yaml:"action" doc:"The action whose credential the tool gets."`
	Args   map[string]string `yaml:"args" doc:"The action's arguments; for git and gh, {repo} is the repository in use."`
	Ask    bool              `yaml:"ask" doc:"Each call needs the person's yes."`
	TTL    time.Duration     `yaml:"ttl" doc:"The lease's longest life; the action's by default."`
}

// Alternative is a Choice for the commands whose arguments match When. Without When, a command must name its action.
type Alternative struct {
	Choice `yaml:",inline"`
	When   regexp.Regexp `yaml:"when" doc:"A regular expression for the command's arguments, joined by spaces."`
}

// File is all that a tool map's file holds.
type File struct {
	Tools  Map         `yaml:"tools" doc:"An entry for each program."`
	Scope  []string    `yaml:"scope" doc:"Further actions for the default scope of run, such as those that are MCP tools."`
	Agents profile.Set `yaml:"agents" doc:"A profile for each agent, or what to add to a built-in one."`
}

// Read reads the file at path. Its error has a line for each fault.
func Read(path string) (file File, err error) {
	text, err := setting.File(path).Read()
	if err != nil {
		return file, err
	}
	return Parse(path, text)
}

// IsForge reports whether text is the address of a forge, such as https://github.com.
func IsForge(text string) bool { return forgePattern().MatchString(text) }

// Parse is Read for the text of a file. name stands for the file in errors.
func Parse(name string, text []byte) (file File, err error) {
	root, err := yamlfile.Parse(name, text)
	if err != nil {
		return file, err
	}
	if !root.Decode(&file) {
		return file, root.Err()
	}
	file.Agents.Check(root.At("agents"))
	for _, action := range file.Scope {
		if err := binding.CheckName(action); err != nil {
			root.At("scope").Errorf("%v", err)
		}
	}
	for tool, entry := range file.Tools {
		at := root.At("tools").At(tool)
		if !programPattern().MatchString(tool) || tool == "issuer" {
			at.Errorf("write the name of a program other than issuer, without its folder")
		}
		if entry.Lease != "" && entry.Lease != leasePerCommand && entry.Lease != "turn" {
			at.At("lease").Errorf("write command or turn")
		}
		if entry.Forge != "" && (tool != "git" || !IsForge(entry.Forge)) {
			at.At("forge").Errorf("is only for git, and is an address such as https://github.com")
		}
		entry.check(tool, at)
		for i, other := range entry.Also {
			other.check(tool, at.At(fmt.Sprintf("also[%d]", i)))
		}
	}
	return file, root.Err()
}

func (c Choice) check(tool string, at yamlfile.Node) {
	if err := binding.CheckName(c.Action); err != nil {
		at.At("action").Errorf("%v", err)
	}
	for name, value := range c.Args {
		if strings.Contains(value, repoInUse) && (value != repoInUse || tool != "git" && tool != "gh") {
			at.At("args").At(name).Errorf("%s works only for git and gh, and only as the whole value", repoInUse)
		}
	}
}

// Using lists the tools that have the action.
func (m Map) Using(action string) (tools []string) {
	for _, tool := range slices.Sorted(maps.Keys(m)) {
		if slices.ContainsFunc(m[tool].Choices(), func(c Choice) bool { return c.Action == action }) {
			tools = append(tools, tool)
		}
	}
	return tools
}

// PerCommand reports whether each command has a lease of its own.
func (e Entry) PerCommand() bool { return e.Lease == leasePerCommand }

// Choices returns all of the tool's calls, the usual one first.
func (e Entry) Choices() []Choice {
	choices := []Choice{e.Choice}
	for _, other := range e.Also {
		choices = append(choices, other.Choice)
	}
	return choices
}

// Choose returns the call for a command with those arguments, or the one with the named action if there is a name.
// Otherwise it passes over actions outside the scope, so that a run with a narrow scope can use a wider map.
func (e Entry) Choose(named string, args []string, inScope func(action string) bool) (Choice, error) {
	var fitting []Choice
	var actions []string
	for _, other := range e.Also {
		if other.When.String() != "" && other.When.MatchString(strings.Join(args, " ")) {
			fitting = append(fitting, other.Choice)
		}
	}
	fitting = append(fitting, e.Choices()...)
	for _, choice := range fitting {
		if choice.Action == named || named == "" && inScope(choice.Action) {
			return choice, nil
		}
		actions = append(actions, choice.Action)
	}
	if named != "" {
		slices.Sort(actions)
		return Choice{}, fmt.Errorf("the tool map does not give this tool %.80q; set %s to one of: %s",
			named, ActionVar, strings.Join(slices.Compact(actions), ", "))
	}
	return fitting[0], nil
}

// Fixed returns the arguments that are the same in every call.
func (c Choice) Fixed() map[string][]string {
	args := map[string][]string{}
	for name, value := range c.Args {
		if value != repoInUse {
			args[name] = []string{value}
		}
	}
	return args
}

// For returns the arguments of a call about repo, which is empty if none is known.
func (c Choice) For(repo string) (map[string][]string, error) {
	args := c.Fixed()
	for name, value := range c.Args {
		if value != repoInUse {
			continue
		}
		if repo == "" {
			return nil, fmt.Errorf("%s needs a repository; work in a clone, or set GH_REPO to owner/name", c.Action)
		}
		args[name] = []string{repo}
	}
	return args, nil
}
