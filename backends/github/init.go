package github

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/initjob"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	initKeyFile = "app.pem"
	// initAppID stands for the id of an app that is yet to be registered.
	initAppID = "REPLACE"

	// These match the arguments of commands that write. gh api posts if it is given fields.
	gitWrites = `(^|\s)(pre-)?push(\s|$)`
	ghWrites  = `(?s)\b(issue|pr|release|label|repo) ((-R|--repo)[ =]\S+ )?` +
		`(create|new|edit|close|reopen|comment|review|ready|merge|revert|update-branch|develop|(un)?lock|(un)?pin|upload|sync|delete(-asset)?)(\s|$)` +
		`|^api .*((-X ?|--method[ =])(?i:post|put|patch|delete)|\bmutation\b|\brepos/.* (-[fF]|--(raw-)?field|--input))`
)

// initRepo keeps what init puts into YAML and Cedar to plain names.
var initRepo = regexp.MustCompile(`^[\w-]+/[\w.-]+$`)

// InitFlags implements backends.Initializer.
func (*Config) InitFlags() []backends.InitFlag {
	return []backends.InitFlag{
		{Name: "repo", Usage: "let git and gh use this GitHub repository, `owner/name`; repeat it for more", Repeats: true},
		{
			Name:  "push",
			Usage: "let git push only to this `branch`, such as 'agent/*', and never by force; repeat it for more", Repeats: true,
		},
		{Name: "app-id", Usage: "the GitHub App's `id`, if you have one", Alone: true},
		{Name: "app-key", Usage: "the `file` of the GitHub App's private key, which is copied", Alone: true},
	}
}

// Init implements backends.Initializer.
func (*Config) Init(req backends.InitRequest) (s backends.Scaffold, err error) {
	var repos []string
	for _, repo := range req.Lists["repo"] {
		if !initRepo.MatchString(repo) {
			return s, fmt.Errorf("--repo %q is not a repository; write owner/name", repo)
		}
		repo = strings.ToLower(repo)
		if !slices.Contains(repos, repo) {
			repos = append(repos, repo)
		}
	}
	backend, err := req.Backend("github", "repo.read")
	if err != nil {
		return s, err
	}
	if s, err = initApp(req, backend); err != nil || repos == nil {
		return s, err
	}
	// Once git has a gateway, no token that the agent holds may push.
	gitHasGateway := req.Lists["push"] != nil || slices.Contains(req.Others, initGateway)
	for _, action := range initjob.Actions(req, "repo") {
		if backend.Grant(action) == nil {
			s.Actions += initAction(action, backend.Name, repos[0], gitHasGateway)
		}
	}
	s.Policy = initPermits(initjob.Actions(req, "repo"), repos)
	if s.ToDo == nil {
		s.ToDo = []string{
			fmt.Sprintf("Install the GitHub App on %s. If it lacks a permission that the actions need, this names it:\n"+
				"issuer check", strings.Join(repos, ", ")),
		}
	}
	switch {
	case req.Lists["push"] != nil:
		err = initPush(&s, req, backend, repos)
	case gitHasGateway:
		s.Policy += "\n" + initPermits(initjob.Actions(req, "git"), repos)
	default:
		s.Tools = initjob.Tool(req, "git", "repo", `{repo: "{repo}"}`, gitWrites)
		if req.Write {
			s.ToDo = append(s.ToDo, "The agent can push to any branch, also by force. "+
				"To allow only some, remove the entry for git from tools.yaml, and run:\n"+
				req.Command+" --repo "+repos[0]+" --push 'agent/*'")
		}
	}
	s.Tools += initjob.Tool(req, "gh", "repo", `{repo: "{repo}"}`, ghWrites)
	return s, err
}

func initPermits(actions, repos []string) string {
	var rules []string
	for _, action := range actions {
		for _, repo := range repos {
			rules = append(rules,
				initjob.Permit(action+" "+repo, action, fmt.Sprintf("\nwhen { context.args.repo == %q }", repo)))
		}
	}
	return strings.Join(rules, "\n")
}

// initApp returns the backend's entry, as far as it is new, and the steps to an app if there is none yet.
func initApp(req backends.InitRequest, backend backends.InitBackend) (s backends.Scaffold, err error) {
	id, keyFile := req.Values["app-id"], setting.File(req.Values["app-key"])
	old, exists := backend.Driver.(*Config)
	switch {
	case !exists:
		old = &Config{AppID: initAppID, PrivateKeyFile: initKeyFile}
		s.Backends = fmt.Sprintf("  - name: github\n    type: github\n    app_id: %q\n    private_key_file: %s\n",
			cmp.Or(id, initAppID), initKeyFile)
	case id != "":
		s.Backends, s.Replaces = fmt.Sprintf("  - {name: %q, app_id: %q}\n", backend.Name, id), []string{initAppID}
		if slices.Contains(req.Others, initGateway) {
			s.Backends += fmt.Sprintf("  - {name: %s, github: {app_id: %q}}\n", initGateway, id)
		}
	}
	var missing string
	if cmp.Or(id, old.AppID) == initAppID {
		missing = " --app-id ID"
	}
	if keyFile != "" {
		if filepath.Base(string(old.PrivateKeyFile)) != initKeyFile {
			return s, fmt.Errorf("backend %s keeps its key in %s; copy it there, and leave --app-key out",
				backend.Name, old.PrivateKeyFile)
		}
		if _, err := readKey(keyFile); err != nil {
			return s, fmt.Errorf("--app-key: %w", err)
		}
		text, err := keyFile.Read()
		if err != nil {
			return s, err
		}
		s.Secrets = map[string]secret.Value{initKeyFile: secret.New(string(text))}
	} else if !exists {
		s.UserSecrets, missing = []string{initKeyFile}, missing+" --app-key FILE"
	} else if _, err := readKey(old.PrivateKeyFile); err != nil {
		missing += " --app-key FILE"
	}
	if strings.Contains(missing, "--app-id") {
		s.ToDo = []string{"Register a GitHub App by the link that this prints, generate its key, " +
			"and install it on the repositories:\n" +
			"issuer setup " + backend.Name + " --step register.txt"}
	}
	if missing != "" {
		s.ToDo = append(s.ToDo, "Name the app, without whose key the issuer does not start, "+
			"and then delete the downloaded key:\n"+req.Command+missing)
	}
	return s, nil
}

func initAction(name, backend, example string, gitHasGateway bool) string {
	level, description := "read", "Read a repository, with its issues and pull requests."
	if name == "repo.write" {
		level, description = "write", "Push to a repository, and write its issues and pull requests."
	}
	contents := level
	if gitHasGateway && level == "write" {
		contents, description = "read", "Write a repository's issues and pull requests."
	}
	return fmt.Sprintf(`  - name: repo.%s
    description: %s
    backend: %s
    args: [{name: repo, type: repo, example: %q}]
    labels: [untrusted] # anyone may have written an issue
    grant:
      repositories: ["{repo}"]
      permissions: {contents: %[5]s, issues: %[1]s, pull_requests: %[1]s}
`, level, description, backend, example, contents)
}
