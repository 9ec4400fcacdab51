package ready_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/accounttest"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
)

func TestGitHubIssues(t *testing.T) {
	t.Parallel()
	hub, _ := githubtest.New(t, githubtest.Options{OpenAPI: true, Repositories: []string{"Acme/API", "Acme/Payroll"}})
	for i := range 3 {
		hub.AddIssue("acme/api", fmt.Sprint("Issue ", i+1), "")
	}
	site, sdk := initSite(t, "--issues Acme/API --write"), startSDKs(t)
	editConfig(t, site, strings.NewReplacer("https://api.github.com", hub.URL).Replace)
	site.Start(t)
	a := newAgent(t, site, "corp:alice")
	a.isRefused("issues.list", client.Args{"repo": "acme/api"}, "account_not_connected")
	accounttest.ConnectKey(t, site.Server.Accounts(), "corp:alice", "github-issues", hub.PersonalToken("issues", "write", "acme/api", "acme/payroll"))
	in := func(repo string, p params) params {
		p["owner"], p["repo"] = "Acme", repo
		return p
	}

	t.Log("Before it has read anything, the agent may write.")
	lease := a.lease("issues.create", client.Args{"repo": "acme/api", "title": "Slow", "body": "Very"})
	sdk(lease, "issues.create", in("API", params{"title": "Slow", "body": "Very", "assignees": []string{"eve"}}), "body.assignees is not allowed")
	sdk(lease, "issues.create", in("API", params{"title": "Slow", "body": "Very"}), "Slow")
	for _, body := range []string{"One", "Two\nlines"} {
		lease = a.lease("issues.comment", client.Args{"repo": "acme/api", "issue": 4, "body": body})
		sdk(lease, "issues.createComment", in("API", params{"issue_number": 3, "body": body}), "the path must be")
		sdk(lease, "issues.createComment", in("API", params{"issue_number": 4, "body": body}), body)
	}

	t.Log("It reads only the repository that init named, and then writes nothing.")
	a = newAgent(t, site, "corp:alice")
	a.isRefused("issues.list", client.Args{"repo": "acme/payroll"}, "policy_denied")
	lease = a.lease("issues.list", client.Args{"repo": "Acme/API"})
	sdk(lease, "issues.listForRepo", in("API", params{"state": "all", "per_page": 2}), "Slow, Issue 3, Issue 2, Issue 1")
	sdk(lease, "issues.listForRepo", in("Payroll", params{}), "the path must be")
	lease = a.lease("issues.read", client.Args{"repo": "acme/api", "issue": 4})
	sdk(lease, "issues.get", in("API", params{"issue_number": 4}), "Slow")
	sdk(lease, "issues.listComments", in("API", params{"issue_number": 4, "per_page": 1}), "One, Two\nlines")
	sdk(lease, "issues.get", in("API", params{"issue_number": 3}), "the path must be")
	a.isRefused("issues.comment", client.Args{"repo": "acme/api", "issue": 4, "body": "x"}, "no-leak issues.comment")
	a.isRefused("issues.create", client.Args{"repo": "acme/api", "title": "x", "body": "x"}, "no-leak issues.create")

	t.Log("So it is with tools.")
	c := tools(t, site)
	c.Call("issues_comment", `{"repo":"acme/api","issue":1,"body":"First"}`).OK("First")
	c.Call("issues_list", `{"repo":"acme/api"}`).OK("Issue 1")
	c.Call("issues_comment", `{"repo":"acme/api","issue":1,"body":"Second"}`).Failed("no-leak")
	if got := hub.Comments("acme/api", 1); !slices.Equal(got, []string{"First"}) {
		t.Errorf("the comments are %q", got)
	}
}
