package harness_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	gitPage     = docstest.Page("backends/gateway-git.md")
	gitIdentity = "git config --global user.name A; git config --global user.email a@example.com; "
)

func TestGitThroughAGatewayToGitea(t *testing.T) {
	t.Parallel()
	forge := testenv.StartGitea(t)
	for name, private := range map[string]bool{"api": true, "web": true, "library": false} {
		forge.API(t, http.MethodPost, "/user/repos", map[string]any{"name": name, "private": private, "auto_init": true}, nil)
	}
	u := newUser(t, servertest.New(t, servertest.Options{
		YAML:   strings.ReplaceAll(gitPage.Example(t, "forge-token"), "https://git.example.com", forge.URL),
		Policy: `permit (principal, action, resource) when { context.args.repo == "acme/api" };`,
		Files:  map[string]string{"forge-token": forge.Token, "tools.yaml": gitPage.Example(t, "tools:")},
	}))
	u.env = append(u.env, "FORGE="+forge.URL)
	refusal := strings.TrimSpace(gitPage.Example(t, "remote rejected"))

	u.sh(0, gitIdentity+`$RUN sh -ec 'git clone '$FORGE'/Acme/api; cd api; git commit --allow-empty -m One; git push origin HEAD:agent/a
		git remote -v; ! git push origin HEAD:main; ! cat '$SITE'/forge-token'`, "[new branch]", "origin\t"+forge.URL+"/Acme/api (fetch)", refusal, "forge-token: Permission denied")
	// What the policy does not give is fetched without a credential, if it is public.
	u.sh(0, "$RUN git clone $FORGE/acme/library.git; test -e library/README.md", "No rule of the policy permits")
	// Submodules are git's own scripts, and each gets its own lease or none.
	u.sh(0, `$RUN sh -ec 'cd api; git submodule add ../library; git commit -m Library; git push origin HEAD:agent/sub; cd ..
		git clone -b agent/sub --recurse-submodules '$FORGE'/acme/api whole; test -e whole/library/README.md'`)
	u.sh(128, "$RUN git clone $FORGE/acme/web.git", "No rule of the policy permits")
	for _, remote := range []string{"git@127.0.0.1:acme/api.git", "ssh://gitea@127.0.0.1:2222/acme/api.git"} {
		u.sh(0, "cd api; git remote set-url origin "+remote+"; git commit --allow-empty -m More; $RUN git push origin HEAD:agent/a", "HEAD -> agent/a")
	}
	u.sh(0, "cd api; git commit --allow-empty -m More; $RUN --allow-host example.com git push origin HEAD:agent/a", "HEAD -> agent/a")
	u.sh(0, "issuer check -c $SITE/issuer.yaml")

	u.site.Start(t)
	// A run that has no config learns the forge from its tool map.
	remote := "issuer run --url " + u.site.URL + " --tools $SITE/tools.yaml --principal-token-file $SITE/principal --agent-token-file $SITE/agent"
	u.sh(128, remote+" git ls-remote $FORGE/acme/api", "forge: "+forge.URL)
	u.sh(0, `sed -i "s,lease: command,&\, forge: $FORGE," $SITE/tools.yaml; `+remote+" git ls-remote $FORGE/acme/api", "refs/heads/agent/a")

	u, _ = u.withTurn(nil)
	git := "http_proxy=http://127.0.0.1:1 issuer exec --action code.push --arg repo=acme/api git "
	u.sh(0, git+"clone git@127.0.0.1:acme/api.git again; cd again; git remote set-url origin $FORGE/acme/api; git commit --allow-empty -m Two; "+git+"push origin HEAD:agent/b")
	u.sh(1, "cd again; "+git+"push origin HEAD:main", refusal)
	// The person's own rules, and other forms of SSH, do not lead round the gateway.
	u.sh(1, `cd again; git config url.git@127.0.0.1:.insteadOf $FORGE/; git config url.git@127.0.0.1:.pushInsteadOf $FORGE/; `+git+"push origin HEAD:main", refusal)
	u.sh(1, "cd api; "+git+"push origin HEAD:main", refusal)
	u.sh(128, "cd again; "+git+"push other@127.0.0.1:acme/api HEAD:main", "transport 'ssh' not allowed")
	u.sh(128, git+"clone $FORGE/acme/web", "the repository must be acme/api")

	u.site.Stop()
	u.site.Write(t, "forge-token", "a-token-that-has-expired")
	u.sh(1, "issuer check -c $SITE/issuer.yaml", "401")
}

// The stand-in cannot filter a fetch, so this also covers the checks against a forge that sends everything.
func TestInitLimitsPushesToGitHub(t *testing.T) {
	t.Parallel()
	hub, _ := githubtest.New(t, githubtest.Options{Enterprise: true, TLS: true})
	hub.AddIssue("acme/api", "The build is red", "")
	gh := testenv.Conda(t, "gh=2.102.0")
	u := newUser(t, nil, gh, filepath.Dir(testenv.Tool(t, "git", "git")))
	u.env = append(u.env, "SSL_CERT_FILE="+hub.CAFile, "GH_HOST="+hub.Host)
	u.sh(0, gitIdentity+strings.TrimSpace(gitPage.Example(t, "issuer init"))+" --write --listen "+testenv.FreeAddr(t)+`
		issuer init --user --app-id `+githubtest.ClientID+" --app-key "+hub.KeyFile+`
		sed -i 's,^\( *\)private_key_file: .*,&\n\1api_url: `+hub.URL+`,' ~/.config/jit-issuer/issuer.yaml
		issuer check; issuer setup github --step register.txt`, "0 fatal, 0 warnings", "contents=write")
	// A new token may not have reached all of GitHub yet.
	var refusedOnce atomic.Bool
	hub.Intercept(func(w http.ResponseWriter, r *http.Request, github http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/info/refs") && refusedOnce.CompareAndSwap(false, true) {
			r.Header.Del("Authorization")
		}
		github.ServeHTTP(w, r)
	})
	u.sh(0, `issuer run --env GH_HOST sh -ec 'git clone git@127.0.0.1:acme/api.git; cd api; git commit --allow-empty -m One; git push origin HEAD:agent/a
		gh api repos/acme/api/issues
		git commit --allow-empty --amend -m Other; ! git push -f origin HEAD:agent/a
		mkdir -p .github/workflows; echo >.github/workflows/x.yml; git add .; git commit -m CI; ! git push origin HEAD:agent/b'`,
		"[new branch]", "The build is red", "may not force-push", `".github", which is protected`)
	if config := u.sh(0, "cat ~/.config/jit-issuer/issuer.yaml"); strings.Contains(config, "contents: write") || hub.Live() != 0 {
		t.Errorf("%d tokens are live, with\n%s", hub.Live(), config)
	}
}
