package gateway

import (
	stdjson "encoding/json"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/git"
	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
	"github.com/jitissuer/jit-issuer/internal/gateway/mcpclient"
	"github.com/jitissuer/jit-issuer/internal/gateway/rest"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// Grant is an action's grant in the config file. It is for one protocol: HTTP, git, Kubernetes or MCP.
type Grant struct {
	HTTP       rest.Grant       `yaml:",inline"`
	Git        *git.Grant       `yaml:"git" doc:"Fetching from one repository, and pushing to some of its refs."`
	Kubernetes kubernetes.Rules `yaml:"kubernetes" doc:"Rules of verbs, resources, namespaces and names, as in a Kubernetes Role."`
	Tool       *mcpclient.Grant `yaml:"tool" doc:"One tool of a backend with mcp."`

	GitHub  *GitHubGrant `yaml:"github" doc:"What the lease's GitHub token may do, on a backend with github."`
	MaxUses *int         `yaml:"max_uses" doc:"How many requests a lease allows; any number by default."`
	DPoP    bool         `yaml:"dpop" doc:"Require a DPoP proof by the lease's holder with each request."`

	config *Config
	github backends.Grant
	// asTool is worked out when it is first needed. See httpTool.
	asTool atomic.Pointer[httpTool]
}

// GitHubGrant is the grant of a github backend.
type GitHubGrant struct {
	Repositories []string          `yaml:"repositories" doc:"Repositories of one owner, each owner/name, with {placeholders} for arguments."`
	Permissions  map[string]string `yaml:"permissions" doc:"GitHub's permission names, each with read, write or admin."`
}

// renderedGrant is what one lease allows, with its arguments filled in. It is kept in the handle, so its JSON is a
// stored format.
type renderedGrant struct {
	HTTP       rest.Scope        `json:",embed"` //nolint:staticcheck // This JSON package says embed, and ignores inline.
	Git        *git.Scope        `json:"git,omitzero"`
	Kubernetes *kubernetes.Scope `json:"kubernetes,omitzero"`
	Tool       *mcpclient.Scope  `json:"tool,omitzero"`
	MaxUses    int               `json:"max_uses,omitzero"`
	DPoP       bool              `json:"dpop,omitzero"`
	// GitHub is the rendered grant of the lease's GitHub token.
	GitHub jsontext.Value `json:"github,omitzero"`
}

func encode(value any) ([]byte, error) { return json.Marshal(value, json.Deterministic(true)) }

// Validate keeps a grant off the query parameter that carries its backend's secret.
func (g *Grant) Validate() error {
	if g.config.SecretQuery == "" {
		return nil
	}
	return g.HTTP.CheckSecretParameter(g.config.SecretQuery)
}

// Compile implements backends.Grant.
func (g *Grant) Compile(action *binding.Action) (used []string, err error) {
	switch isGit, isKubernetes := g.Git != nil, g.Kubernetes != nil; {
	case g.MaxUses != nil && *g.MaxUses < 1:
		return nil, setting.Errorf("max_uses", "%d would allow nothing; write 1 or more, or remove it", *g.MaxUses)
	case (g.Tool != nil) != (g.config.MCP != nil):
		return nil, setting.Errorf("tool", "is needed, with the tool's name, exactly when the backend has mcp")
	case g.Tool != nil && (isGit || isKubernetes || g.HTTP.Given() || g.DPoP):
		return nil, setting.Errorf("tool", "is a grant by itself; put name, arguments and free inside it, and remove the other keys")
	case g.Tool != nil:
		used, err = g.Tool.Compile(action)
		err = underKey("tool", err)
	case isGit && (isKubernetes || g.HTTP.Given()):
		return nil, setting.Errorf("git", "is a grant by itself; put the other requests in another action")
	case isKubernetes && g.HTTP.Given():
		return nil, setting.Errorf("kubernetes", "is a grant by itself; put the other requests in another action")
	case (isGit || isKubernetes) && g.DPoP:
		return nil, setting.Errorf("dpop", "cannot be met by git or kubectl, which sign no proofs; remove it")
	case isGit && g.MaxUses != nil && len(g.Git.Push) == 0:
		return nil, setting.Errorf("max_uses", "counts only pushes, and this grant allows none; remove it")
	case isGit:
		used, err = g.Git.Compile(action)
		err = underKey("git", err)
	case isKubernetes:
		used, err = g.Kubernetes.Compile(action, g.config.Kubernetes)
	default:
		used, err = g.HTTP.Compile(action, g.config.SecretHeader)
	}
	if err != nil {
		return nil, err
	}
	usedAtGitHub, err := g.compileGitHub(action)
	return slices.Concat(used, usedAtGitHub), err
}

func (g *Grant) compileGitHub(action *binding.Action) ([]string, error) {
	wanted := g.GitHub
	if wanted == nil && g.Git != nil && g.config.GitHub != nil {
		wanted = &GitHubGrant{Repositories: []string{g.Git.Repo}, Permissions: g.Git.GitHubPermissions()}
	}
	if (wanted == nil) != (g.config.GitHub == nil) {
		return nil, setting.Errorf("github", "is needed, with repositories and permissions, exactly when the backend has github")
	}
	if wanted == nil {
		return nil, nil
	}
	g.github = g.config.GitHub.NewGrant()
	text, _ := stdjson.Marshal(wanted) // Strings always encode.
	if err := stdjson.Unmarshal(text, g.github); err != nil {
		return nil, err
	}
	used, err := g.github.Compile(action)
	return used, underKey("github", err)
}

// Inner returns the grant of the lease's GitHub token, for the github backend's checks and setup.
func (g *Grant) Inner() backends.Grant { return g.github }

// Render implements backends.Grant.
func (g *Grant) Render(args binding.Args) (_ stdjson.RawMessage, err error) {
	s := renderedGrant{DPoP: g.DPoP}
	if g.MaxUses != nil {
		s.MaxUses = *g.MaxUses
	}
	switch {
	case g.Tool != nil:
		s.Tool, err = g.Tool.Render(args)
	case g.Git != nil:
		s.Git, err = g.Git.Render(args)
	case g.Kubernetes != nil:
		s.Kubernetes, err = g.Kubernetes.Render(args, g.config.Kubernetes)
	default:
		s.HTTP, err = g.HTTP.Render(args)
	}
	if err != nil {
		return nil, err
	}
	if g.github != nil {
		inner, err := g.github.Render(args)
		if err != nil {
			return nil, err
		}
		s.GitHub = []byte(inner)
	}
	return encode(s)
}

// underKey puts a section's key in front of the key of a *setting.Error from that section.
func underKey(key string, err error) error {
	if fault, ok := errors.AsType[*setting.Error](err); ok {
		return setting.Errorf(key+"."+fault.Key, "%s", fault.Message)
	}
	return err
}
