package git_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

func site(t *testing.T, backend, args, grant string) *servertest.Site {
	return servertest.New(t, servertest.Options{
		YAML: "backends: [{name: b, type: gateway, upstream: https://git.example.com, secret_file: token, " + backend + "}]\n" +
			"actions: [{name: x, backend: b, args: [" + args + "], grant: {" + grant + "}}]\n",
		Files: map[string]string{"token": "the-forges-token"},
	})
}

func TestFaultsInTheConfig(t *testing.T) {
	const push = "repo: a/b, push: [refs/heads/a]"
	for _, c := range []struct{ backend, grant, want string }{
		{"", "git: {}", "git.repo: must be a repository"},
		{"", "git: {repo: https://git.example.com/a/b}", "with no host"},
		{"", "git: {repo: a/b.git}", "no .git"},
		{"", "git: {repo: a/../b}", "must be a repository"},
		{"", "git: {repo: a/b, push: [agent/*]}", "write it in full"},
		{"", "git: {repo: a/b, push: [refs/*]}", "what kind of ref"},
		{"", "git: {repo: a/b, push: [refs/heads/*/*]}", "at most one *"},
		{"", "git: {repo: a/b, protect: [.github]}", "git.push: is missing"},
		{"", "git: {" + push + ", delete: true}", "force: true"},
		{"", "git: {" + push + ", base: refs/heads/main}", "only with protect"},
		{"", "git: {" + push + ", protect: [a], base: main}", "write it in full"},
		{"", "git: {" + push + ", protect: [../a]}", "protect[0]"},
		{"", "git: {" + push + ", protect: [a**]}", "protect[0]"},
		{"", "git: {" + push + ", protect: ['!a']}", "protect[0]"},
		{"", "git: {" + push + ", push_options: ['{a}']}", "push_options[0]"},
		{"", "git: {repo: a/b}, max_uses: 1", "counts only pushes"},
		{"", "git: {repo: a/b}, dpop: true", "sign no proofs"},
		{"", "git: {repo: a/b}, method: GET, path: /", "a grant by itself"},
		{"git: {url: http://git.example.com}", "git: {repo: a/b}", "git.url"},
		{"git: {max_pack_bytes: -1}", "git: {repo: a/b}", "too small"},
	} {
		_, err := site(t, c.backend, "", c.grant).Load()
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s; %s: got %v, want %q", c.backend, c.grant, err, c.want)
		}
	}
	_, err := site(t, "", "{name: a, type: string}", `git: {repo: "acme/{a}"}`).Load()
	expect.Error(t, err, "could hold a slash")
}

func TestAnArgumentDoesNotWidenAGrant(t *testing.T) {
	s := site(t, "", "{name: repo, type: path}, {name: branch, type: string}", `git: {repo: "group/{repo}", push: ["refs/heads/agent/{branch}"]}`)
	s.Start(t)
	_, turn := s.Turn(t, nil)
	for args, want := range map[[2]string]string{
		{"sub/api", "fix/1"}: "", {"api", "*"}: "must not hold a *", {"api", "../main"}: "not the name of a ref", {"api", "a b"}: "not the name of a ref",
		{"api.git/info", "a"}: "must be a repository", {"api%2f", "a"}: "must be a repository", {"api.git", "a"}: "no .git",
	} {
		_, err := turn.Acquire(t.Context(), client.Call{Action: "x", Args: client.Args{"repo": args[0], "branch": args[1]}})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
