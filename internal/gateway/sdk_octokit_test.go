package gateway_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

type params = map[string]any

// startOctokit returns a function that makes one of the calls of octokit.mjs, and checks that its result holds want.
func startOctokit(t *testing.T) func(t *testing.T, lease *client.Lease, call string, p params, want string) {
	node := exec.CommandContext(t.Context(), testenv.Tool(t, "node", "nodejs=22"), "testdata/octokit.mjs", testenv.NPM(t, "@octokit/rest@22.0.1")) //nolint:gosec // The test's own tools.
	var complaints strings.Builder
	node.Env, node.Stderr = []string{}, &complaints
	in, err := node.StdinPipe()
	expect.OK(t, err)
	out, err := node.StdoutPipe()
	expect.OK(t, err)
	expect.OK(t, node.Start())
	t.Cleanup(func() {
		if _ = node.Wait(); t.Failed() { // The test's end has killed it.
			t.Log(complaints.String())
		}
	})
	results := json.NewDecoder(out)
	return func(t *testing.T, lease *client.Lease, call string, p params, want string) {
		t.Helper()
		expect.OK(t, json.NewEncoder(in).Encode(params{"url": lease.Connection["url"], "token": lease.Token.Reveal(), "call": call, "params": p}))
		var result any
		expect.OK(t, results.Decode(&result))
		if got := fmt.Sprint(result); !strings.Contains(got, want) {
			t.Errorf("%s %v gave %s, want %s", call, p, got, want)
		}
	}
}

func TestOctokit(t *testing.T) {
	t.Parallel()
	octokit, description := startOctokit(t), githubtest.DescriptionFile(t)
	hub, _ := githubtest.New(t, githubtest.Options{OpenAPI: true, Repositories: []string{"Acme/HelpDesk", "Acme/Payroll"}})
	for i := range 5 {
		hub.AddIssue("acme/helpdesk", fmt.Sprint("Issue ", i+1), "")
	}
	hub.AddFile("acme/helpdesk", "docs/C# notes.md", "the notes")
	site := servertest.New(t, servertest.Options{YAML: strings.Replace(httpPage.Example(t, "issues.list")+httpPage.Example(t, "issue.title"),
		"private_key_file: app.pem", fmt.Sprintf("private_key_file: %q, api_url: %q", hub.KeyFile, hub.URL), 1)})
	importInto(t, site, description, "--backend", "hub", "--permission", "issues=write,contents=read", "--bind", "body.state",
		"issues/list-for-repo", "issues/create-comment", "issues/update", "repos/get-content")
	site.Start(t)
	_, turn := site.Turn(t, nil)
	leaseOf := func(action string, args client.Args) *client.Lease {
		args["repo"] = "Acme/HelpDesk"
		return acquire(t, turn, action, args)
	}
	in := func(repo string, p params) params {
		p["owner"], p["repo"] = "Acme", repo
		return p
	}
	const comment = "Two\nlines"
	byHand, imported := leaseOf("issues.list", client.Args{}), leaseOf("issues.list-for-repo", client.Args{})
	commenter := leaseOf("issues.create-comment", client.Args{"issue_number": 1, "body": comment})

	t.Run("paginate", func(t *testing.T) {
		for _, lease := range []*client.Lease{byHand, imported} {
			octokit(t, lease, "list", in("HelpDesk", params{"state": "open", "per_page": 2}), "[5 4 3 2 1]")
			octokit(t, lease, "list", in("Payroll", params{"state": "open"}), "the path must be")
		}
		octokit(t, byHand, "list", in("HelpDesk", params{"state": "open", "page": 2}), "query.page is not allowed")
	})
	t.Run("a file", func(t *testing.T) {
		lease := leaseOf("repos.get-content", client.Args{"path": "docs/C# notes.md"})
		octokit(t, lease, "read", in("HelpDesk", params{"path": "docs/C# notes.md"}), "the notes")
		octokit(t, lease, "read", in("HelpDesk", params{"path": "docs/other.md"}), "the path must be")
	})
	t.Run("a write", func(t *testing.T) {
		lease := leaseOf("issues.update", client.Args{"issue_number": 2, "state": "closed"})
		octokit(t, lease, "update", in("HelpDesk", params{"issue_number": 2, "state": "closed", "title": "mine"}), "body.title must be empty")
		// At GitHub this null would remove the issue's text.
		octokit(t, lease, "update", in("HelpDesk", params{"issue_number": 2, "state": "closed", "body": nil}), "closed")
		if reply := send(t, imported, "GET /repos/acme/helpdesk/issues", ""); strings.Contains(reply.body, `"body":null`) {
			t.Error("the null went upstream")
		}
	})
	t.Run("GraphQL", func(t *testing.T) {
		const query = `query Title($owner: String!, $name: String!, $number: Int!) { repository(owner: $owner, name: $name) { issue(number: $number) { title } } }`
		lease := acquire(t, turn, "issue.title", client.Args{"name": "helpdesk"})
		octokit(t, lease, "graphql", params{"text": query, "owner": "acme", "name": "HelpDesk", "number": 3}, "Issue 3")
		octokit(t, lease, "graphql", params{"text": query, "owner": "acme", "name": "Payroll", "number": 3}, "body.variables.name must be")
		octokit(t, lease, "graphql", params{"text": strings.Replace(query, "title", "title body", 1), "owner": "acme", "name": "HelpDesk"}, "body.query must be")
	})
	t.Run("after a rename", func(t *testing.T) {
		hub.Rename("acme/helpdesk", "acme/support")
		octokit(t, byHand, "list", in("HelpDesk", params{"state": "open", "per_page": 2}), "[5 4 3 2 1]")
		for _, try := range [][2]string{{"Two lines", "body.body must be"}, {comment, "201"}, {comment, "budget_spent"}} {
			octokit(t, commenter, "comment", in("HelpDesk", params{"issue_number": 1, "body": try[0]}), try[1])
		}
		if got := hub.Comments("acme/support", 1); !slices.Equal(got, []string{comment}) {
			t.Errorf("the comments are %q", got)
		}
	})
	t.Run("every operation", func(t *testing.T) { importsEverything(t, description, 1000) })
}
