package git

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

var (
	repoPattern = lazy.Regexp(`^(/[\w~-][\w.~-]*|/\.[\w~-][\w.~-]*)+$`)
	// namespacePattern makes a grant spell out the kind of ref. Some kinds do more than hold commits: refs/replace
	// swaps objects, and refs/for opens a pull request.
	namespacePattern = lazy.Regexp(`^refs/[\w-]+/.`)
)

// Grant is the git key of an action's grant.
type Grant struct {
	Repo        string   `yaml:"repo" doc:"The repository, such as owner/name, with {placeholders} for arguments."`
	Push        []string `yaml:"push" doc:"The refs that a push may create or fast-forward, each with at most one *; none by default."`
	Force       bool     `yaml:"force" doc:"Those refs may also be rewritten."`
	Delete      bool     `yaml:"delete" doc:"Those refs may also be deleted."`
	PushOptions []string `yaml:"push_options" doc:"The options that git push -o may send, each with at most one *."`
	Protect     []string `yaml:"protect" doc:"Files and folders that no pushed commit may change."`
	Base        string   `yaml:"base" doc:"The branch whose protected paths a push may take over; the default branch by default."`

	repo    binding.Template
	push    []binding.Template
	example binding.Args
}

// Scope is what one lease allows.
type Scope struct {
	Repos       []string `json:"repos"`
	Push        []string `json:"push,omitempty"`
	Force       bool     `json:"force,omitzero"`
	Delete      bool     `json:"delete,omitzero"`
	PushOptions []string `json:"push_options,omitempty"`
	Protect     []string `json:"protect,omitempty"`
	Base        string   `json:"base,omitempty"`
}

// Compile checks the grant once, and returns the arguments that narrow it.
func (g *Grant) Compile(action *binding.Action) (used []string, err error) {
	g.repo, err = binding.ParseTemplate(g.Repo, action)
	if err == nil {
		err = checkRepo(strings.Join(g.repo.Literals(), "x"))
	}
	if err != nil {
		return nil, setting.Errorf("repo", "%v", err)
	}
	used, g.push, g.example = slices.Clone(g.repo.Names()), nil, protocol.Examples(action)
	for _, name := range used {
		arg := action.Arg(name)
		if arg.Type == binding.String && arg.Pattern == "" {
			return nil, setting.Errorf("repo", "{%s} could hold a slash; give it the type repo or path, or a pattern", name)
		}
	}
	for i, text := range g.Push {
		t, err := binding.ParseTemplate(text, action)
		if err == nil && !namespacePattern().MatchString(t.Literals()[0]+"x") {
			err = fmt.Errorf("%.80q does not say what kind of ref it is; write it in full, as refs/heads/agent/*", text)
		}
		if err == nil {
			err = checkRefPattern(strings.Join(t.Literals(), "x"))
		}
		if err != nil {
			return nil, setting.Errorf(fmt.Sprintf("push[%d]", i), "%v", err)
		}
		used, g.push = append(used, t.Names()...), append(g.push, t)
	}
	return used, g.checkPushRules()
}

func (g *Grant) checkPushRules() error {
	switch {
	case len(g.Push) == 0 && (g.Force || g.Delete || len(g.PushOptions)+len(g.Protect) > 0):
		return setting.Errorf("push", "is missing, so the rules for pushes would do nothing; list the refs, or remove those rules")
	case g.Delete && !g.Force:
		return setting.Errorf("delete", "lets a ref be made again with another history; say so with force: true")
	case g.Base != "" && len(g.Protect) == 0:
		return setting.Errorf("base", "is used only with protect; remove it")
	case g.Base != "" && (!strings.HasPrefix(g.Base, branches) || !isRefName(g.Base) || strings.Contains(g.Base, "{")):
		return setting.Errorf("base", "%.80q is not one fixed branch; write it in full, as refs/heads/main", g.Base)
	}
	for i, option := range g.PushOptions {
		isFixedLine := !strings.Contains(option, "{") && !strings.ContainsFunc(option, unicode.IsControl)
		if option == "" || strings.Count(option, "*") > 1 || !isFixedLine {
			return setting.Errorf(fmt.Sprintf("push_options[%d]", i),
				"must be one line of fixed text with at most one *, such as merge_request.title=*")
		}
	}
	for i, pattern := range g.Protect {
		if err := checkPathPattern(pattern); err != nil {
			return setting.Errorf(fmt.Sprintf("protect[%d]", i), "%v", err)
		}
	}
	return nil
}

func checkRepo(repo string) error {
	if !repoPattern().MatchString("/"+repo) || strings.Contains(strings.ToLower(repo)+"/", ".git/") {
		return errors.New("must be a repository such as owner/name, with no host and no .git")
	}
	return nil
}

// Render fills in the arguments.
func (g *Grant) Render(args binding.Args) (_ *Scope, err error) {
	s := &Scope{Force: g.Force, Delete: g.Delete, PushOptions: g.PushOptions, Protect: g.Protect}
	if len(g.Protect) > 0 {
		s.Base = cmp.Or(g.Base, "HEAD")
	}
	if s.Repos, err = g.repos(args); err != nil {
		return nil, err
	}
	for _, t := range g.push {
		patterns, err := t.Expand(args, withoutWildcard)
		if err != nil {
			return nil, err
		}
		for _, pattern := range patterns {
			if err := checkRefPattern(pattern); err != nil {
				return nil, fmt.Errorf("with these arguments %w", err)
			}
		}
		s.Push = append(s.Push, patterns...)
	}
	return s, nil
}

func (g *Grant) repos(args binding.Args) ([]string, error) {
	repos, err := g.repo.Expand(args, withoutWildcard)
	for _, repo := range repos {
		if err := checkRepo(repo); err != nil {
			return nil, fmt.Errorf("with these arguments the repository %w", err)
		}
	}
	return repos, err
}

func withoutWildcard(text string) (string, error) {
	if strings.Contains(text, "*") {
		return "", errors.New("must not hold a *")
	}
	return text, nil
}

// GitHubPermissions returns the least that a GitHub token needs for the grant.
func (g *Grant) GitHubPermissions() map[string]string {
	if len(g.Push) == 0 {
		return map[string]string{"contents": "read"}
	}
	return map[string]string{"contents": "write"}
}
