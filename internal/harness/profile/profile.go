// Package profile says what a coding agent needs in order to run confined: its variables, folders, hooks and flags.
// A profile is data. Those of Claude Code and Codex are built in, and the user's own add to them.
package profile

import (
	"cmp"
	"embed"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

//go:embed builtin
var builtin embed.FS

// Profile describes one agent. In Args and Set, {files} stands for the folder of Files, and {tmp} for the run's TMPDIR.
type Profile struct {
	Programs   []string          `yaml:"programs" doc:"Names of the agent's program or npm package, besides the profile's own."`
	Read       []string          `yaml:"read" doc:"Paths to add to --read, if they exist."`
	Write      []string          `yaml:"write" doc:"Paths to add to --write, if they exist."`
	Hide       []string          `yaml:"hide" doc:"Paths to add to --hide."`
	Expose     []string          `yaml:"expose" doc:"Paths to add to --expose, if they exist."`
	Env        []string          `yaml:"env" doc:"Variables to pass on; a name may end in *."`
	Set        map[string]string `yaml:"set" doc:"Variables to set."`
	AllowHosts []string          `yaml:"allow_hosts" doc:"Hosts to add to --allow-host."`
	ModelHosts []string          `yaml:"model_hosts" doc:"The model's API, which stays reachable when the network is limited."`
	Args       []string          `yaml:"args" doc:"Arguments to put before the user's."`
	Files      map[string]string `yaml:"files" doc:"Files to write for the run, which the agent cannot change."`
	Refuse     map[string]string `yaml:"refuse" doc:"Flags and subcommands with which the agent is not started, each with the reason."`
	Confined   Confined          `yaml:"confined" doc:"More of args and refuse, for a run that confines the agent."`
	State      *State            `yaml:"state" doc:"The agent's own folder."`
	MCP        *MCP              `yaml:"mcp" doc:"How the agent is given issuer mcp as a server."`
}

// Confined holds the part of a profile that turns the agent's own sandbox off, and so applies only inside ours.
type Confined struct {
	Args   []string          `yaml:"args" doc:"As the profile's."`
	Refuse map[string]string `yaml:"refuse" doc:"As the profile's."`
}

// WhenConfined returns the profile for a run that confines the agent.
func (p Profile) WhenConfined() Profile {
	p.Args, p.Refuse = slices.Concat(p.Confined.Args, p.Args), overlay(p.Confined.Refuse, p.Refuse)
	return p
}

// Set holds the user's profiles by name.
type Set map[string]Profile

// Check reports the faults of profiles that were decoded from at.
func (s Set) Check(at yamlfile.Node) {
	for name, p := range s {
		at := at.At(name)
		if name == None || !filepath.IsLocal(name) || name != filepath.Base(name) {
			at.Errorf("write the name of the agent's program, without its folder")
		}
		for key, paths := range map[string][]string{"read": p.Read, "write": p.Write, "hide": p.Hide, "expose": p.Expose} {
			for i, path := range paths {
				if !filepath.IsAbs(path) && !strings.HasPrefix(path, "~/") {
					at.At(fmt.Sprintf("%s[%d]", key, i)).Errorf("start the path with / or ~/")
				}
			}
		}
		for file := range p.Files {
			if !filepath.IsLocal(file) {
				at.At("files").At(file).Errorf("write a path inside the folder, such as hooks.json")
			}
		}
		if p.State != nil {
			p.State.check(at.At("state"))
		}
	}
}

// None is the name that asks for no profile.
const None = "none"

// Builtin returns the text of a built-in profile.
func Builtin(name string) ([]byte, bool) {
	text, err := builtin.ReadFile("builtin/" + name + ".yaml")
	return text, err == nil
}

// Names lists the built-in profiles and the user's.
func (s Set) Names() []string {
	names := slices.Collect(maps.Keys(s))
	files, _ := builtin.ReadDir("builtin") // It is embedded.
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), ".yaml"))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Get returns the built-in profile of that name with the user's added to it. Either may be missing.
func (s Set) Get(name string) (p Profile, err error) {
	if text, ok := Builtin(name); ok {
		root, err := yamlfile.Parse(name, text)
		if err != nil {
			return p, err
		}
		if !root.Decode(&p) {
			return p, root.Err()
		}
	}
	own := s[name]
	return Profile{
		Programs: slices.Concat([]string{name}, p.Programs, own.Programs),
		Read:     append(p.Read, own.Read...), Write: append(p.Write, own.Write...), Hide: append(p.Hide, own.Hide...),
		Env: append(p.Env, own.Env...), Args: append(p.Args, own.Args...),
		AllowHosts: append(p.AllowHosts, own.AllowHosts...), ModelHosts: append(p.ModelHosts, own.ModelHosts...),
		Set: overlay(p.Set, own.Set), Files: overlay(p.Files, own.Files), Refuse: overlay(p.Refuse, own.Refuse),
		Expose:   append(p.Expose, own.Expose...),
		Confined: Confined{append(p.Confined.Args, own.Confined.Args...), overlay(p.Confined.Refuse, own.Confined.Refuse)},
		State:    cmp.Or(own.State, p.State), MCP: cmp.Or(own.MCP, p.MCP),
	}, nil
}

func overlay(under, over map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}
