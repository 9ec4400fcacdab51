package profile

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// maxSettingsBytes bounds what is read of a file that an agent may have written.
const maxSettingsBytes = 1 << 20

// serverNamePattern matches the names that can stand unquoted in any agent's arguments.
var serverNamePattern = lazy.Regexp(`^[\w-]{1,64}$`)

// MCP says how an agent is given `issuer mcp` as one of its MCP servers.
type MCP struct {
	Args         []string `yaml:"args" doc:"Arguments that add the server {name}. {issuer} is the program and {broker} the value of ISSUER_BROKER, each a JSON string."`
	ServersKey   string   `yaml:"servers_key" doc:"The key in JSON and TOML settings that holds the user's servers by name."`
	ProjectFiles []string `yaml:"project_files" doc:"Files of such settings in the working folder or above it."`
}

// Servers holds the names of an agent's MCP servers. A name is true if every entry of that name starts `issuer mcp`.
type Servers map[string]bool

// Servers returns those that the user's settings and the project's name. An agent may have written the latter, so
// nothing but a name is taken from an entry.
func (m *MCP) Servers(settings *Settings) Servers {
	found := Servers{}
	if m == nil || m.ServersKey == "" {
		return found
	}
	var folders []string
	for folder, _ := os.Getwd(); folder != "" && !slices.Contains(folders, folder); folder = filepath.Dir(folder) {
		folders = append(folders, folder)
	}
	for name, text := range settings.files {
		top := decode(name, text)
		found.add(member(top, m.ServersKey))
		for _, folder := range folders {
			found.add(member(top, "projects", folder, m.ServersKey))
		}
	}
	for _, folder := range folders {
		for _, name := range m.ProjectFiles {
			found.add(member(decode(name, readProjectFile(filepath.Join(folder, name))), m.ServersKey))
		}
	}
	return found
}

func member(value any, keys ...string) any {
	for _, key := range keys {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	return value
}

// readProjectFile returns nothing for a file that is missing, or is not a regular one.
func readProjectFile(path string) []byte {
	file, err := os.OpenFile(filepath.Clean(path), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, _ := readRegular(file, maxSettingsBytes) // The agent reports a file that it cannot read.
	return text
}

func (s Servers) add(entries any) {
	byName, _ := entries.(map[string]any)
	for name, entry := range byName {
		ours, seen := s[name]
		s[name] = (ours || !seen) && serverNamePattern().MatchString(name) && startsIssuer(entry)
	}
}

func startsIssuer(entry any) bool {
	command, _ := member(entry, "command").(string)
	args, _ := member(entry, "args").([]any)
	self, _ := os.Executable() // Without it, only the usual name counts.
	return (filepath.Base(command) == "issuer" || command == self) && len(args) > 0 && args[0] == "mcp"
}

// Ours returns the names under which the user already has `issuer mcp`.
func (s Servers) Ours() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(name string) bool { return !s[name] })
}

// FreeName returns a name for `issuer mcp` that displaces no other server.
func (s Servers) FreeName() string {
	name := "issuer"
	for _, taken := s[name]; taken; _, taken = s[name] {
		name = "jit-" + name
	}
	return name
}

// ArgsFor returns the arguments that add the server under a name.
func (m *MCP) ArgsFor(name, issuer, broker string) (args []string) {
	quote := func(text string) string {
		quoted, _ := json.Marshal(text) // A string always encodes, and TOML reads it too.
		return string(quoted)
	}
	filler := strings.NewReplacer("{name}", name, "{issuer}", quote(issuer), "{broker}", quote(broker))
	for _, arg := range m.Args {
		args = append(args, filler.Replace(arg))
	}
	return args
}
