package ready

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	issuesName       = "github-issues"
	issuesSecretFile = "github-client-secret" //nolint:gosec // A file's name.
)

const issuesBackend = `  # GitHub's issues, as each person.
  - name: ` + issuesName + `
    type: gateway
    upstream: https://api.github.com
`

// The scope is for an OAuth app, which has no narrower one for the issues of private repositories. A GitHub App has
// permissions in its place.
const issuesOAuth = `    account:
      preset: github
      client_id: %q
      client_secret_file: ` + issuesSecretFile + `
      scopes: [repo]
`

var issuesActions = []action{
	{name: "issues.list", yaml: `    description: List a repository's issues and pull requests.
    args: [{name: repo, type: repo}]
    labels: [untrusted, private] # anyone may have written an issue; take private off if all the repositories are public
    grant:
      method: GET
      path: "/repos/{repo}/issues"
      free: [query.state, query.labels, query.assignee, query.creator, query.since, query.sort, query.direction, query.per_page, query.page]
      any_case: [repo]
      follow: {paths: ["/repositories/*/issues"], query: [after, before]}
`},
	{name: "issues.read", yaml: `    description: Read one issue, or its comments.
    args: [{name: repo, type: repo}, {name: issue, type: int, min: 1}]
    labels: [untrusted, private]
    grant:
      requests:
        - {method: GET, path: "/repos/{repo}/issues/{issue}", any_case: [repo]}
        - method: GET
          path: "/repos/{repo}/issues/{issue}/comments"
          free: [query.since, query.per_page, query.page]
          any_case: [repo]
          follow: {paths: ["/repositories/*/issues/{issue}/comments"]}
`},
	{name: "issues.create", sends: true, yaml: `    description: Open an issue.
    args: [{name: repo, type: repo}, {name: title, type: string}, {name: body, type: text}]
    grant:
      method: POST
      path: "/repos/{repo}/issues"
      body: {title: "{title}", body: "{body}"}
      any_case: [repo]
      max_uses: 1
`},
	{name: "issues.comment", sends: true, yaml: `    description: Comment on an issue.
    args: [{name: repo, type: repo}, {name: issue, type: int, min: 1}, {name: body, type: text}]
    grant:
      method: POST
      path: "/repos/{repo}/issues/{issue}/comments"
      body: {body: "{body}"}
      any_case: [repo]
      max_uses: 1
`},
}

type issues struct{}

// InitFlags implements backends.Initializer.
func (issues) InitFlags() []backends.InitFlag {
	return []backends.InitFlag{
		{
			Name:  "issues",
			Usage: "let the agent read the issues of this GitHub repository as you, `owner/name`; repeat it for more", Repeats: true,
		},
		{
			Name:  "issues-client-id",
			Usage: "the client `id` of a GitHub app, with which people sign in instead of pasting a token",
		},
		{Name: "issues-client-secret", Usage: "the `file` of that client's secret, which is copied"},
	}
}

// Init implements backends.Initializer.
func (issues) Init(req backends.InitRequest) (s backends.Scaffold, err error) {
	var repos []string
	for _, given := range req.Lists["issues"] {
		if _, err := (&binding.Arg{Type: binding.Repo}).Parse(given); err != nil {
			return s, fmt.Errorf("--issues %q is not a repository; write owner/name", given)
		}
		if repo := strings.ToLower(given); !slices.Contains(repos, repo) {
			repos = append(repos, repo)
		}
	}
	backend, err := existing(req, issuesName)
	if err != nil {
		return s, err
	}
	s = scaffold(req, backend, issuesActions, repos)
	access := "the permission Issues: read"
	if req.Write {
		access += " and write"
	}
	access += ", on " + strings.Join(repos, ", ")
	entry := issuesBackend
	if backend.Driver != nil {
		entry = "  - name: " + issuesName + "\n"
	}
	switch id, file := req.Values["issues-client-id"], req.Values["issues-client-secret"]; {
	case id == "" && file == "" && backend.Driver != nil:
		s.ToDo = []string{"See that your token or the app has " + access + "."}
	case id == "" && file == "":
		s.Backends = entry + "    account: {api_key: true}\n"
		s.ToDo = []string{connectStep(issuesName, "Make a fine-grained token at GitHub with "+access+". Paste it")}
	case !plainWord().MatchString(id) || file == "":
		return s, errors.New("give both --issues-client-id and --issues-client-secret, " +
			"as the app's settings at GitHub show them")
	default:
		value, err := setting.File(file).Secret()
		if err != nil {
			return s, fmt.Errorf("--issues-client-secret: %w", err)
		}
		s.Backends = entry + fmt.Sprintf(issuesOAuth, id)
		s.Secrets = map[string]secret.Value{issuesSecretFile: secret.New(value.Reveal() + "\n")}
		s.ToDo = []string{
			"At GitHub, give the app the callback URL " + callback(req, issuesName) +
				". A GitHub App also needs " + access + ".",
			connectStep(issuesName, "Connect your account"),
		}
	}
	return s, nil
}
