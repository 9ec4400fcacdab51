package github

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
)

// initRepo keeps what init puts into YAML and Cedar to plain names.
var initRepo = regexp.MustCompile(`^[\w-]+/[\w.-]+$`)

// InitFlags implements backends.Initializer.
func (*Config) InitFlags() []backends.InitFlag {
	return []backends.InitFlag{
		{Name: "repo", Usage: "let git and gh use this GitHub repository, `owner/name`; repeat it for more", Repeats: true},
		{Name: "app-id", Usage: "the GitHub App's `id`, if you have one"},
	}
}

// Init implements backends.Initializer.
func (*Config) Init(req backends.InitRequest) (backends.Scaffold, error) {
	var repos []string
	for _, repo := range req.Lists["repo"] {
		if !initRepo.MatchString(repo) {
			return backends.Scaffold{}, fmt.Errorf("--repo %q is not a repository; write owner/name", repo)
		}
		repos = append(repos, strings.ToLower(repo))
	}
	action := func(level, description string) string {
		return fmt.Sprintf(`  - name: repo.%s
    description: %s
    backend: github
    args: [{name: repo, type: repo, example: %q}]
    labels: [untrusted] # anyone may have written an issue
    grant:
      repositories: ["{repo}"]
      permissions: {contents: %[1]s, issues: %[1]s, pull_requests: %[1]s}
`, level, description, repos[0])
	}
	toolLevel := "read"
	if req.Write {
		toolLevel = "write"
	}
	s := backends.Scaffold{
		Backends: fmt.Sprintf("  - name: github\n    type: github\n    app_id: %q\n    private_key_file: app.pem\n", cmp.Or(req.Values["app-id"], "REPLACE")),
		Actions:  action("read", "Read a repository, with its issues and pull requests."),
		Policy: fmt.Sprintf("@id(\"these-repositories\")\npermit (principal, action, resource == Backend::\"github\")\nwhen { context.args has repo && %s.contains(context.args.repo) };\n",
			`["`+strings.Join(repos, `", "`)+`"]`),
		Tools:       fmt.Sprintf("  git: {action: %s, args: {repo: \"{repo}\"}}\n  gh: {action: %[1]s, args: {repo: \"{repo}\"}}\n", "repo."+toolLevel),
		UserSecrets: []string{"app.pem"},
		ToDo:        []string{"Make a GitHub App from what `issuer setup github --out github-setup` writes, install it on " + strings.Join(repos, ", ") + ", and save its key as app.pem."},
	}
	if req.Write {
		s.Actions += action("write", "Push to a repository, and write its issues and pull requests.")
	}
	if req.Values["app-id"] == "" {
		s.ToDo = append(s.ToDo, "In issuer.yaml, set app_id to the app's id.")
	}
	return s, nil
}
