package github

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/lazy"
	"github.com/jitissuer/jit-issuer/internal/setting"
)

// GitHub's limit for one token.
const maxRepositories = 500

var (
	repositoryPattern = lazy.Regexp(`^[a-z0-9][a-z0-9_-]{0,38}/[a-z0-9._-]{1,100}$`)
	namePartPattern   = regexp.MustCompile(`^[a-z0-9._-]+$`)
	// Only the form is checked: GitHub publishes no complete list of names.
	permissionPattern = lazy.Regexp(`^[a-z][a-z0-9_]{0,99}$`)
)

// permissions maps GitHub's permission names to read, write or admin.
type permissions map[string]string

// rank orders the levels, and is 0 for anything else.
func rank(level string) int { return slices.Index([]string{"read", "write", "admin"}, level) + 1 }

// beyond returns the permissions in p that held lacks, or has at a lower level.
func (p permissions) beyond(held permissions) permissions {
	rest := maps.Clone(p)
	maps.DeleteFunc(rest, func(name, level string) bool {
		// Every app and every token has metadata: read, asked for or not.
		return name == "metadata" && level == "read" || rank(level) > 0 && rank(level) <= rank(held[name])
	})
	return rest
}

func (p permissions) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(p)) {
		parts = append(parts, name+": "+p[name])
	}
	return strings.Join(parts, ", ")
}

// grant is an action's grant in the config file.
type grant struct {
	Repositories []string          `yaml:"repositories" doc:"Repositories of one owner, each owner/name, with {placeholders} for arguments."`
	Permissions  map[string]string `yaml:"permissions" doc:"GitHub's permission names, each with read, write or admin."`

	templates []binding.Template
}

func (g *grant) Compile(action *binding.Action) ([]string, error) {
	if len(g.Repositories) == 0 {
		return nil, setting.Errorf("repositories",
			`is empty, which GitHub reads as every repository; write ["{repo}"] or ["owner/name"]`)
	}
	if err := checkPermissions(g.Permissions); err != nil {
		return nil, err
	}
	g.templates = nil
	var used []string
	var owner string
	for i, text := range g.Repositories {
		key := fmt.Sprintf("repositories[%d]", i)
		template, err := binding.ParseTemplate(text, action)
		if err == nil {
			err = checkTemplate(template, action)
		}
		if err != nil {
			return nil, setting.Errorf(key, "%v", err)
		}
		if fixed := fixedOwner(template); fixed != "" {
			if owner != "" && fixed != owner {
				return nil, setting.Errorf(key, "belongs to %s, and a token has one owner, here %s; "+
					"make it another action", fixed, owner)
			}
			owner = fixed
		}
		g.templates = append(g.templates, template)
		used = append(used, template.Names()...)
	}
	slices.Sort(used)
	return slices.Compact(used), nil
}

func checkPermissions(p permissions) error {
	if len(p) == 0 {
		return setting.Errorf("permissions", "is empty, which GitHub reads as every permission; "+
			"write some, such as {issues: read}")
	}
	for _, name := range slices.Sorted(maps.Keys(p)) {
		switch {
		case !permissionPattern().MatchString(name):
			return setting.Errorf("permissions", "%q is not a permission name; "+
				"write it in lower case with underscores, such as pull_requests", name)
		case rank(p[name]) == 0:
			return setting.Errorf("permissions."+name, "%q is not a level; write read, write or admin", p[name])
		case name == "metadata" && p[name] != "read":
			return setting.Errorf("permissions."+name, "can only be read")
		}
	}
	return nil
}

// checkTemplate finds, when the config is loaded, a template that would fail for every call or for one of an enum's
// values.
func checkTemplate(t binding.Template, action *binding.Action) error {
	if !isSinglePlaceholder(t) {
		if err := checkRepository(strings.ToLower(strings.Join(t.Literals(), "x"))); err != nil {
			return errors.New(`is not a repository; write "owner/name", "owner/{name}" or "{repo}"`)
		}
	}
	for _, name := range t.Names() {
		arg := action.Arg(name)
		switch {
		case arg.Type == binding.Repo && !isSinglePlaceholder(t):
			return fmt.Errorf(`%s is a whole owner/name already; write "{%s}" alone`, name, name)
		case (arg.Type == binding.Int || arg.Type == binding.Bool) && isSinglePlaceholder(t):
			return fmt.Errorf("%s cannot hold owner/name; give it the type repo", name)
		}
		for _, value := range arg.Values {
			if _, err := encoder(t)(value); err != nil {
				return fmt.Errorf("the value %q of %s %w", value, name, err)
			}
		}
	}
	return nil
}

func isSinglePlaceholder(t binding.Template) bool {
	return slices.Equal(t.Literals(), []string{"", ""})
}

// fixedOwner returns the template's owner if no argument can change it, and otherwise "".
func fixedOwner(t binding.Template) string {
	if owner, _, whole := strings.Cut(t.Literals()[0], "/"); whole {
		return strings.ToLower(owner)
	}
	return ""
}

// encoder refuses capitals instead of folding them. GitHub ignores case and policy
// does not, so "Secrets" would otherwise slip past a rule about "secrets".
func encoder(t binding.Template) func(string) (string, error) {
	return func(value string) (string, error) {
		switch {
		case isSinglePlaceholder(t) && !repositoryPattern().MatchString(value):
			return "", errors.New("must be a repository, written owner/name in lower case")
		case !isSinglePlaceholder(t) && !namePartPattern.MatchString(value):
			return "", errors.New("must hold only lower-case letters, digits, '.', '_' and '-'")
		}
		return value, nil
	}
}

func (g *grant) Render(args binding.Args) (json.RawMessage, error) {
	s, err := g.scope(args)
	if err != nil {
		return nil, err
	}
	return json.Marshal(s)
}

func (g *grant) scope(args binding.Args) (scope, error) {
	s := scope{Permissions: g.Permissions}
	for _, template := range g.templates {
		names, err := template.Expand(args, encoder(template))
		if err != nil {
			return scope{}, err
		}
		for _, name := range names {
			s.Repositories = append(s.Repositories, strings.ToLower(name))
		}
	}
	slices.Sort(s.Repositories)
	s.Repositories = slices.Compact(s.Repositories)
	return s, s.check()
}

// scope is a rendered grant: what one token may do.
type scope struct {
	// Repositories are owner/name in lower case, sorted, and have one owner.
	Repositories []string    `json:"repositories"`
	Permissions  permissions `json:"permissions"`
}

func (s scope) check() error {
	if len(s.Repositories) == 0 || len(s.Repositories) > maxRepositories {
		return fmt.Errorf("a token is for 1 to %d repositories, not %d", maxRepositories, len(s.Repositories))
	}
	for _, name := range s.Repositories {
		if err := checkRepository(name); err != nil {
			return err
		}
		if !strings.HasPrefix(name, s.owner()+"/") {
			return fmt.Errorf("%s and %s have different owners, and a token has one; "+
				"ask for each owner in a call of its own", s.Repositories[0], name)
		}
	}
	return checkPermissions(s.Permissions)
}

func checkRepository(name string) error {
	switch {
	case !repositoryPattern().MatchString(name) || strings.HasSuffix(name, "/.") || strings.HasSuffix(name, "/.."):
		return fmt.Errorf("%.150q is not a repository; write owner/name", name)
	case strings.HasSuffix(name, ".git"):
		return fmt.Errorf("%s is not a repository's name; leave out .git", name)
	}
	return nil
}

func (s scope) owner() string {
	owner, _, _ := strings.Cut(s.Repositories[0], "/")
	return owner
}

// bareNames returns the repositories as GitHub wants them, without their owner.
func (s scope) bareNames() []string {
	var names []string
	for _, name := range s.Repositories {
		names = append(names, strings.TrimPrefix(name, s.owner()+"/"))
	}
	return names
}
