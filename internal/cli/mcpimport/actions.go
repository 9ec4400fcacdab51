package mcpimport

import (
	"fmt"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/pins"
)

// maxActionName is the longest name that an action may have.
const maxActionName = 64

// Tool is what became of one tool.
type Tool struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	// Read is set if it runs without a yes.
	Read bool `json:"read"`
	// Suspicions say why it is hidden until it has been reviewed.
	Suspicions []string `json:"suspicions,omitempty"`
}

type actionItem struct {
	Name    string                       `yaml:"name"`
	Backend string                       `yaml:"backend"`
	Labels  []string                     `yaml:"labels,flow"`
	Grant   map[string]map[string]string `yaml:"grant,flow"`
}

// namer hands out action names that stay unique as MCP tool names, where each dot becomes an underscore.
type namer map[string]bool

func newNamer(cfg *config.Config) namer {
	taken := namer{}
	for name := range cfg.Catalogue {
		taken[strings.ReplaceAll(name, ".", "_")] = true
	}
	return taken
}

func (taken namer) action(backend, tool string) string {
	for n := 1; ; n++ {
		suffix := withNumber("", n)
		name := fmt.Sprintf("%.40s.", backend)
		name += nameFrom(tool, maxActionName-len(name)-len(suffix)) + suffix
		if asTool := strings.ReplaceAll(name, ".", "_"); !taken[asTool] {
			taken[asTool] = true
			return name
		}
	}
}

func withNumber(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprint(name, "-", n)
}

// actionsFor returns an action for each of a backend's tools, and the policy for those.
func actionsFor(backend string, tools pins.Set, names namer) (part backends.Scaffold, made []Tool) {
	var items []actionItem
	var reads, others []string
	for _, name := range tools.Names() {
		onlyReads, openWorld := pins.Hints(tools[name])
		tool := Tool{Name: name, Action: names.action(backend, name), Suspicions: pins.Suspicions(tools[name])}
		tool.Read = onlyReads && tool.Suspicions == nil
		if tool.Read {
			reads = append(reads, tool.Action)
		} else {
			others = append(others, tool.Action)
		}
		// Any result may hold private data. A tool with the open-world hint may also return text from strangers.
		labels := []string{"private"}
		if openWorld {
			labels = append(labels, "untrusted")
		}
		items = append(items, actionItem{tool.Action, backend, labels, map[string]map[string]string{"tool": {"name": name}}})
		made = append(made, tool)
	}
	part.Actions = yamlListItems(items...)
	part.Policy = permit("read", backend+" says that these only read. "+
		"For one that you do not trust, add a permit with @approval.", "", reads) + "\n" +
		permit("ask", "Each call of these waits for a yes: issuer admin approvals", " @approval", others)
	return part, made
}

// permit returns a rule for some actions, or "" if there are none. Its id holds the first action's name,
// which keeps it unique.
func permit(kind, comment, annotation string, actions []string) string {
	if len(actions) == 0 {
		return ""
	}
	return fmt.Sprintf("// %s\n@id(\"%s-%s\")%s\npermit (principal, action in [\n  Action::\"%s\"\n], resource);\n",
		comment, kind, actions[0], annotation, strings.Join(actions, "\",\n  Action::\""))
}
