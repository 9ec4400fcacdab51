package github

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/internal/initjob"
	"github.com/jitissuer/jit-issuer/internal/lazy"
)

// initGateway names the gateway through which git goes under init --push. It has the same app as the github backend.
const initGateway = "github-git"

const initGitAction = `  - name: %s
    description: %s
    backend: ` + initGateway + `
    args: [{name: repo, type: repo, example: %q}]
    labels: [untrusted] # anyone may have written a commit
    grant:
      git:
        repo: "{repo}"
`

var initBranch = lazy.Regexp(`^[\w./*-]+$`)

// initPush adds to s the gateway, the actions and the tool map's entry with which git may push only some branches.
func initPush(s *backends.Scaffold, req backends.InitRequest, backend backends.InitBackend, repos []string) error {
	var refs []string
	for _, branch := range req.Lists["push"] {
		if !initBranch().MatchString(branch) {
			return fmt.Errorf("--push %q is not a branch; write a name with at most one *, such as 'agent/*'", branch)
		}
		refs = append(refs, fmt.Sprintf("%q", "refs/heads/"+strings.TrimPrefix(branch, "refs/heads/")))
	}
	push := "[" + strings.Join(refs, ", ") + "]"
	if slices.Contains(req.Others, initGateway) {
		s.Actions += "  - {name: git.write, grant: {git: {push: " + push + "}}}\n"
	} else {
		s.Backends += initGatewayEntry(req, backend)
		s.Actions += fmt.Sprintf(initGitAction, "git.read", "Clone and fetch a repository.", repos[0]) +
			fmt.Sprintf(initGitAction, "git.write", "Push new commits to some branches.", repos[0]) +
			"        push: " + push + "\n        protect: [.github] # workflows run with the repository's secrets\n"
	}
	req.Write = true
	s.Policy += "\n" + initPermits(initjob.Actions(req, "git"), repos)
	s.Tools += initjob.Tool(req, "git", "git", `{repo: "{repo}"}`, gitWrites)
	if old, ok := backend.Grant("repo.write").(*grant); ok && old.Permissions["contents"] == "write" {
		s.ToDo = append(s.ToDo, "In the action repo.write, change contents to read. "+
			"Until then, its token can still push to any branch.")
	}
	return nil
}

func initGatewayEntry(req backends.InitRequest, backend backends.InitBackend) string {
	app, exists := backend.Driver.(*Config)
	if !exists {
		app = &Config{AppID: initAppID, PrivateKeyFile: initKeyFile}
	}
	entry := fmt.Sprintf("  - name: %s\n    type: gateway\n    github:\n      app_id: %q\n      private_key_file: %q\n",
		initGateway, cmp.Or(req.Values["app-id"], app.AppID), app.PrivateKeyFile)
	if app.APIURL != "" && app.APIURL != publicAPI {
		entry += fmt.Sprintf("      api_url: %q\n", app.APIURL)
	}
	if app.CAFile != "" {
		entry += fmt.Sprintf("      ca_file: %q\n", app.CAFile)
	}
	if app.AllowPlainHTTP {
		entry += "      allow_plain_http: true\n"
	}
	return entry
}
