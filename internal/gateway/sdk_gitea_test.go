package gateway_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"code.gitea.io/sdk/gitea"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestGiteaAndItsSDK(t *testing.T) {
	t.Parallel()
	forge := testenv.StartGitea(t)
	owner, err := gitea.NewClient(forge.URL, gitea.SetToken(forge.Token))
	expect.OK(t, err)
	forge.API(t, "POST", "/user/repos", map[string]any{"name": "HelpDesk", "private": true, "auto_init": true}, nil)
	forge.API(t, "POST", "/repos/acme/HelpDesk/contents/docs/C%23%20notes.md", map[string]any{"content": base64.StdEncoding.EncodeToString([]byte("notes"))}, nil)
	for _, title := range []string{"one", "two", "three"} {
		forge.API(t, "POST", "/repos/acme/HelpDesk/issues", map[string]any{"title": title}, nil)
	}
	var release struct{ ID int64 }
	forge.API(t, "POST", "/repos/acme/HelpDesk/releases", map[string]any{"tag_name": "v1"}, &release)
	swagger := open(t, forge.URL, "", "GET /swagger.v1.json", "", "Authorization", "")
	defer swagger.Body.Close()
	description, err := io.ReadAll(swagger.Body)
	expect.OK(t, err)

	yaml := strings.ReplaceAll(httpPage.Example(t, "issue.close")+httpPage.Example(t, "issue.attach"), "https://git.example.com", forge.URL)
	byHand := servertest.Start(t, servertest.Options{YAML: yaml, Files: map[string]string{"forge-token": forge.Token}})
	// This one has only what the command writes, the policy included.
	imported := servertest.New(t, servertest.Options{YAML: "\n", Policy: "\n", Files: map[string]string{"swagger.json": string(description)}})
	for line := range strings.Lines(docstest.Page("reference/commands.md").Example(t, "issuer import openapi")) {
		importInto(t, imported, strings.Fields(strings.Replace(line, "https://git.example.com", forge.URL, 1))[3:]...)
	}
	importInto(t, imported, "swagger.json", "--backend", "forge", "--with", "getVersion",
		"issueListIssues", "issueCreateIssue", "issueCreateComment", "repoGetContents", "upload=repoCreateReleaseAttachment")
	imported.Write(t, "forge-token", forge.Token)
	imported.Start(t)

	leaseOf := func(t *testing.T, site *servertest.Site, action string, args client.Args) *client.Lease {
		_, turn := site.Turn(t, nil)
		args["repo"] = "Acme/HelpDesk"
		return acquire(t, turn, action, args)
	}
	sdk := func(t *testing.T, site *servertest.Site, action string, args client.Args) *gitea.Client {
		lease := leaseOf(t, site, action, args)
		c, err := gitea.NewClient(lease.Connection["url"], gitea.SetToken(lease.Token.Reveal()))
		expect.OK(t, err)
		return c
	}
	const comment = "Fixed in v1.\n\n\t\"Thanks\" <3\n"
	closed := gitea.EditIssueOption{State: new(gitea.StateClosed)}
	closesOnly := func(t *testing.T, c *gitea.Client, number int64, refusal string) {
		_, _, err := c.EditIssue("acme", "HelpDesk", number, gitea.EditIssueOption{State: closed.State, Title: "mine"})
		expect.Error(t, err, refusal)
		_, _, err = c.EditIssue("acme", "HelpDesk", 3, closed)
		expect.Error(t, err, "the path must be")
		_, _, err = c.EditIssue("acme", "HelpDesk", number, closed)
		expect.OK(t, err)
		_, _, err = c.EditIssue("acme", "HelpDesk", number, closed)
		expect.Error(t, err, "budget_spent")
		if issue, _, err := owner.GetIssue("acme", "HelpDesk", number); err != nil || issue.State != gitea.StateClosed || issue.Title == "mine" || issue.Title == "" {
			t.Errorf("the issue is %+v, %v", issue, err)
		}
	}
	commentsOnly := func(t *testing.T, c *gitea.Client, number int64) {
		_, _, err := c.CreateIssueComment("acme", "HelpDesk", number, gitea.CreateIssueCommentOption{Body: comment + "And more."})
		expect.Error(t, err, "body.body must be")
		if made, _, err := c.CreateIssueComment("acme", "HelpDesk", number, gitea.CreateIssueCommentOption{Body: comment}); err != nil || made.Body != comment {
			t.Errorf("the comment is %+v, %v", made, err)
		}
	}

	t.Run("the manual's grant", func(t *testing.T) {
		c := sdk(t, byHand, "issue.close", client.Args{"issue": 1, "comment": comment})
		commentsOnly(t, c, 1)
		closesOnly(t, c, 1, strings.TrimSpace(httpPage.Example(t, "the nearest of")))
		lease := leaseOf(t, byHand, "issue.attach", client.Args{"issue": 1, "name": "log.txt"})
		send(t, lease, "POST /api/v1/repos/acme/helpdesk/issues/1/assets",
			"--b\r\nContent-Disposition: form-data; name=attachment; filename=log.txt\r\n\r\nlog\r\n--b--", "Content-Type", "multipart/form-data; boundary=b").is(t, 201, "")
	})
	t.Run("imported writes", func(t *testing.T) {
		closesOnly(t, sdk(t, imported, "issue.close", client.Args{"index": 2, "state": "closed"}), 2, "body.title must be empty")
		commentsOnly(t, sdk(t, imported, "issueCreateComment", client.Args{"index": 2, "body": comment}), 2)
		c := sdk(t, imported, "issueCreateIssue", client.Args{"title": "four"})
		_, _, err := c.CreateIssue("acme", "HelpDesk", gitea.CreateIssueOption{Title: "four", Assignees: []string{"acme"}})
		expect.Error(t, err, "body.assignees must be empty")
		_, _, err = c.CreateIssue("acme", "HelpDesk", gitea.CreateIssueOption{Title: "four"})
		expect.OK(t, err)
	})
	t.Run("an upload", func(t *testing.T) {
		c := sdk(t, imported, "upload", client.Args{"id": release.ID, "attachment": "app é.bin"})
		_, _, err := c.CreateReleaseAttachment("acme", "HelpDesk", release.ID, strings.NewReader("x"), "other.bin")
		expect.Error(t, err, "file.attachment must be")
		content := strings.Repeat("\x00\r\n--\xff", 50_000)
		made, _, err := c.CreateReleaseAttachment("acme", "HelpDesk", release.ID, strings.NewReader(content), "app é.bin")
		expect.OK(t, err)
		if got := sendTo(t, made.DownloadURL, forge.Token, "GET ", ""); made.Name != "app é.bin" || got.body != content {
			t.Errorf("Gitea has %+v, with %d bytes", made, len(got.body))
		}
	})
	t.Run("a file with # in its name", func(t *testing.T) {
		c := sdk(t, imported, "repoGetContents", client.Args{"filepath": "docs/C# notes.md"})
		if file, _, err := c.GetContents("acme", "HelpDesk", "", "docs/C# notes.md"); err != nil || *file.Content != "bm90ZXM=" {
			t.Errorf("got %+v, %v", file, err)
		}
		_, _, err := c.GetContents("acme", "HelpDesk", "", "README.md")
		expect.Error(t, err, "the path must be")
	})
	t.Run("check", func(t *testing.T) {
		for secret, want := range map[string]string{forge.Token: "ok: minted", strings.Repeat("0", 40): "fatal: the upstream refused the secret"} {
			if got := checked(t, servertest.Options{YAML: yaml, Files: map[string]string{"forge-token": secret}}); !strings.Contains(got, want) || strings.Contains(got, "warning") {
				t.Errorf("got %s", got)
			}
		}
	})
	t.Run("pages and a comment, after a rename", func(t *testing.T) {
		lister := sdk(t, imported, "issueListIssues", client.Args{})
		commenter := sdk(t, imported, "issueCreateComment", client.Args{"index": 3, "body": comment})
		forge.API(t, http.MethodPatch, "/repos/acme/HelpDesk", map[string]any{"name": "Support"}, nil)
		var titles []string
		for page := 1; page != 0; {
			issues, reply, err := lister.ListRepoIssues("acme", "HelpDesk", gitea.ListIssueOption{State: gitea.StateAll, ListOptions: gitea.ListOptions{Page: page, PageSize: 2}})
			expect.OK(t, err)
			for _, issue := range issues {
				titles = append(titles, issue.Title)
			}
			if link := reply.Header.Get("Link"); !strings.HasPrefix(link, "<"+imported.URL+"/gateway/forge/api/v1/repos/acme/helpdesk/issues?") {
				t.Errorf("the link is %s", link)
			}
			page = reply.NextPage
		}
		if len(titles) < 3 || titles[len(titles)-1] != "one" {
			t.Errorf("got %q", titles)
		}
		commentsOnly(t, commenter, 3)
		_, _, err := lister.ListRepoIssues("acme", "Support", gitea.ListIssueOption{})
		expect.Error(t, err, "the path must be")
	})
	t.Run("every operation", func(t *testing.T) { importsEverything(t, filepath.Join(imported.Dir, "swagger.json"), 400) })
}
