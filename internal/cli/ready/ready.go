// Package ready holds the jobs of `issuer init` that act with each person's own account: Gmail, and GitHub's issues.
// Each is a gateway backend with a few actions, which an agent gets as MCP tools.
package ready

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// BackendType is the type of the backends that the jobs write.
const BackendType = "gateway"

// plainWord keeps a client's id or secret to what is the same text in YAML, a file and a header.
var plainWord = lazy.Regexp(`^[\w.~+/=-]{1,256}$`)

// Jobs returns the jobs, in the order of their output.
func Jobs() []backends.Initializer { return []backends.Initializer{gmail{}, issues{}} }

// action is a ready action. yaml is its keys but for name and backend, indented by four spaces.
type action struct {
	name, yaml string
	// sends says that it puts the agent's words where others read them.
	sends bool
}

// existing returns the config's backend of that name, which has no Driver if there is none.
func existing(req backends.InitRequest, name string) (backends.InitBackend, error) {
	if slices.Contains(req.Others, name) {
		return backends.InitBackend{}, fmt.Errorf("the config's backend %s is no gateway, and this job needs the name; "+
			"rename that backend", name)
	}
	for _, backend := range req.Existing {
		if backend.Name == name {
			return backend, nil
		}
	}
	return backends.InitBackend{Name: name}, nil
}

// scaffold returns the actions that req asks for, with their rules. With repos, the permits are for those alone.
func scaffold(
	req backends.InitRequest, backend backends.InitBackend, actions []action, repos []string,
) (s backends.Scaffold) {
	var rules []string
	for _, a := range actions {
		if a.sends && !req.Write {
			continue
		}
		if backend.Grant(a.name) == nil {
			s.Actions += fmt.Sprintf("  - name: %s\n    backend: %s\n%s", a.name, backend.Name, a.yaml)
		}
		s.Scope = append(s.Scope, a.name)
		if repos == nil {
			rules = append(rules, a.permit(req, a.name, ""))
		}
		for _, repo := range repos {
			rules = append(rules, a.permit(req, a.name+" "+repo, fmt.Sprintf("\nwhen { context.args.repo == %q }", repo)))
		}
		if a.sends && !req.Ask {
			rules = append(rules, fmt.Sprintf(noLeak, "no-leak "+a.name, a.name))
		}
	}
	s.Policy = strings.Join(rules, "\n")
	return s
}

const noLeak = `// An agent that has read a stranger's words and private data may send nothing out.
@id(%q)
forbid (principal, action == Action::%q, resource)
when { context.seen.containsAll(["untrusted", "private"]) };
`

// permit returns the action's rule. With --ask, the approval is required by the policy and not by the tool map, so that
// it also applies in an editor. Such a rule has its own id, so it is added beside an earlier plain permit, and wins.
func (a action) permit(req backends.InitRequest, id, condition string) string {
	annotations := fmt.Sprintf("@id(%q)", id)
	if a.sends && req.Ask {
		annotations = fmt.Sprintf("@id(%q) @approval", "ask "+id)
	}
	return fmt.Sprintf("%s\npermit (principal, action == Action::%q, resource)%s;\n", annotations, a.name, condition)
}

// callback is the redirect address of a backend's OAuth client.
func callback(req backends.InitRequest, backend string) string {
	return req.URL + "/console/accounts/" + backend + "/callback"
}

func connectStep(backend, how string) string {
	return how + ", by the link that this prints:\nissuer accounts connect " + backend
}
