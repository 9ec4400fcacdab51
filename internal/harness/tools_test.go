package harness_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/githubtest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// toolSite's tool map is the manual's.
func toolSite(t testing.TB, backend, actions string, tools ...string) *servertest.Site {
	toolMap := "tools:\n"
	for line := range strings.Lines(execPage.Example(t, "tools:")) {
		for _, tool := range tools {
			if strings.HasPrefix(line, "  "+tool+":") {
				toolMap += line
			}
		}
	}
	return servertest.New(t, servertest.Options{YAML: "backends:\n  - " + backend + "\nactions:\n" + actions, Files: map[string]string{"tools.yaml": toolMap}})
}

// readable returns the flag for the installation that a folder of programs is in.
func readable(t testing.TB, bin string) string {
	bin, err := filepath.EvalSymlinks(bin)
	expect.OK(t, err)
	return " --read " + filepath.Dir(bin) + " "
}

// stillRevoking is what exec says when a revocation outlasts the second that it waits for one.
const stillRevoking = "its revocation goes on"

// refusedAfterExec requires that a credential is refused as soon as exec has returned, or later if it said stillRevoking.
func refusedAfterExec(t *testing.T, output string, refused func() error) {
	t.Helper()
	if strings.Contains(output, stillRevoking) {
		testenv.Eventually(t, "the revocation", refused)
	}
	expect.OK(t, refused())
}

func TestPsql(t *testing.T) {
	t.Parallel()
	stack := vaulttest.Start(t)
	bin := filepath.Dir(stack.Postgres.Psql)
	u := newUser(t, toolSite(t, stack.BackendYAML, "  - {name: orders.read, backend: db, grant: {role: orders-read}}\n  - {name: orders.write, backend: db, grant: {role: orders-write}}\n", "psql"), bin)
	login := func(saved string) error {
		name, password, _ := strings.Cut(saved, " ")
		return stack.Try(t.Context(), name, password, "TABLE orders")
	}
	refused := func() error {
		if err := login(u.read("saved")); err == nil || !strings.Contains(err.Error(), "28P01") {
			return fmt.Errorf("the saved login: %w", err)
		}
		return nil
	}
	const query = `psql -XAt -c 'SELECT item FROM orders' -c '\! echo $PGUSER $PGPASSWORD >saved'`
	u.sh(0, "$RUN"+readable(t, bin)+query, "teapot")
	expect.OK(t, refused())
	u.sh(1, "$RUN"+readable(t, bin)+"psql -Xc 'TABLE salaries'", "permission denied for table")

	u.site.Start(t)
	u, _ = u.withTurn(nil)
	exec := "issuer exec --action orders.read" + readable(t, bin)
	sibling := u.start(exec + `sh -c 'echo $PGUSER $PGPASSWORD; exec cat'`).line()
	refusedAfterExec(t, u.sh(0, exec+query, "teapot"), refused)
	expect.OK(t, login(sibling))
	u.sh(0, execPage.Example(t, "count(*)"), "3")

	j := u.start(exec + `--ttl 3s sh -c 'echo $PGUSER $PGPASSWORD | tee saved; exec cat'`)
	j.line()
	expect.OK(t, j.cmd.Process.Kill())
	testenv.Eventually(t, "the login's end after kill -9", refused)
	expect.OK(t, login(sibling))
}

func TestAWS(t *testing.T) {
	t.Parallel()
	m := testenv.StartMinIO(t)
	m.MakeBucket(t, "reports")
	m.PutObject(t, "reports", "2026/q1.csv", "first quarter")
	m.PutObject(t, "reports", "2025/q1.csv", "last year")
	bin := filepath.Dir(testenv.AWSCLI(t))
	u := newUser(t, toolSite(t, fmt.Sprintf("{name: s3, type: aws, dialect: minio, endpoint: %q, credentials_file: %q}", m.URL, m.CredentialsFile), `
  - name: reports.read
    backend: s3
    args: [{name: folder, type: path}]
    grant: {allow: [{actions: ["s3:GetObject"], resources: ["arn:aws:s3:::reports/{folder}/*"]}]}
`, "aws"), bin)
	const get = `for year in 2026 2025; do aws s3 cp s3://reports/$year/q1.csv -; done'`
	// Each way first shows that it passes the endpoint on, lest the command go to AWS.
	u.site.Start(t)
	direct, _ := u.withTurn(nil)
	direct.sh(1, "issuer exec --action reports.read --arg folder=2026"+readable(t, bin)+`sh -c 'test "$AWS_ENDPOINT_URL" = `+m.URL+" || exit 99; "+get, "first quarter", "403", "is valid until")
	u.site.Stop()

	u.sh(0, `mkdir stub; printf '#!/bin/sh\necho $AWS_ENDPOINT_URL\n' >stub/aws; chmod +x stub/aws; PATH=$PWD/stub:$PATH $RUN aws s3`, m.URL)
	// One lease serves every fetch. MinIO cannot end it early, and the run says so.
	u.sh(1, "$RUN --scope reports.read --arg folder=2026 --max-calls 1"+readable(t, bin)+"sh -c '"+get, "first quarter", "403", "may work until")
	u.sh(1, "$RUN --read "+filepath.Dir(m.CredentialsFile)+" cat "+m.CredentialsFile, "Permission denied")
}

func githubUser(t *testing.T) (*user, *githubtest.Server, string) {
	hub, backend := githubtest.New(t, githubtest.Options{Enterprise: true, TLS: true})
	hub.AddIssue("acme/api", "The build is red", "")
	bin := testenv.Conda(t, "gh=2.102.0")
	u := newUser(t, toolSite(t, backend, `
  - {name: repo.write, backend: github, args: [{name: repo, type: repo}], grant: {repositories: ["{repo}"], permissions: {contents: write}}}
  - {name: issues.read, backend: github, args: [{name: repo, type: repo}], grant: {repositories: ["{repo}"], permissions: {issues: read}}}
`, "git", "gh"), bin, filepath.Dir(testenv.Tool(t, "git", "git")))
	u.env = append(u.env, "GIT_SSL_CAINFO="+hub.CAFile, "SSL_CERT_FILE="+hub.CAFile, "GH_HOST="+hub.Host, "GH_DIR="+bin)
	// Whatever the shim does, gh must not go to the real GitHub.
	for i, entry := range u.env {
		if strings.HasPrefix(entry, "RUN=") {
			u.env[i] += " --env GH_HOST"
		}
	}
	u.sh(0, `git config --global user.name 'Alice "Al" A'; git config --global user.email alice@example.com; git config --global credential.helper store`)
	return u, hub, "gh api repos/acme/api/issues"
}

func refusesSaved(t *testing.T, hub *githubtest.Server, token string) {
	t.Helper()
	if _, err := hub.Call(token, http.MethodGet, "/repos/acme/api/issues", ""); token == "" || err == nil || !strings.HasPrefix(err.Error(), "401") || hub.Live() != 0 {
		t.Errorf("the saved token: %v; %d are live", err, hub.Live())
	}
}

func TestGitAndGHThroughExec(t *testing.T) {
	t.Parallel()
	u, hub, listIssues := githubUser(t)
	u.site.Start(t)
	u, _ = u.withTurn(nil)
	git := "issuer exec --action repo.write --arg repo=acme/api git "
	u.sh(0, git+"clone "+hub.CloneURL("acme/api")+"; cd api; git commit --allow-empty -m Pushed; "+git+"push; cd ..; "+git+"clone "+hub.CloneURL("acme/api")+" again; git -C again log", "Pushed")
	u.sh(128, git+"clone "+hub.CloneURL("acme/web"), "not found")
	u.sh(0, "issuer exec --action issues.read --arg repo=acme/api --read $GH_DIR sh -ec 'echo $GH_ENTERPRISE_TOKEN >saved; test -z $GH_TOKEN; test $GH_HOST = "+hub.Host+"; "+listIssues+"'", "The build is red")
	refusesSaved(t, hub, u.read("saved"))
}

func TestGitAndGHThroughRun(t *testing.T) {
	t.Parallel()
	u, hub, listIssues := githubUser(t)
	run := "$RUN --scope repo.write --arg repo=acme/api --max-calls 1 --scope issues.read --arg repo=acme/api "
	u.sh(0, run+"sh -ec 'git clone "+hub.CloneURL("acme/api")+"; cd api; git commit --allow-empty -m Pushed; git push; git log origin/main; "+listIssues+"'",
		"Pushed", `Alice "Al" A`, "The build is red")
	u.sh(128, run+"git clone "+hub.CloneURL("acme/web"), "outside_scope")
	u.sh(harness.StatusDenied, run+strings.Replace(listIssues, "acme/api", "acme/web", 1), "outside_scope")

	// With no budget, only a check that comes before the lease can give this answer.
	u.sh(harness.StatusFailed, "$RUN --scope issues.read --max-calls 0 gh issue list -R 127.0.0.1:1/acme/api", "not for")

	// The keys that git 2.41 and 2.46 added.
	ask := `printf 'capability[]=authtype\ncapability[]=state\nprotocol=%s\nhost=%s\npath=acme/api.git\nwwwauth[]=Basic realm="x"\n' `
	u.sh(0, ask+"https "+hub.Host+" | "+run+"issuer helper git get | sed -n s/^password=//p >saved; test ! -e ~/.git-credentials")
	refusesSaved(t, hub, u.read("saved"))
	for _, elsewhere := range []string{"https git.example.com", "http " + hub.Host} {
		if out := u.sh(harness.StatusFailed, ask+elsewhere+" | "+run+"issuer helper git get", "not for"); strings.Contains(out, "password") {
			t.Errorf("%s was answered", elsewhere)
		}
	}
}

func TestARevocationThatAnEmbeddedIssuerCannotFinish(t *testing.T) {
	t.Parallel()
	u, hub, listIssues := githubUser(t)
	var down atomic.Bool
	hub.Intercept(func(w http.ResponseWriter, r *http.Request, github http.Handler) {
		if r.Method == http.MethodDelete && down.Load() {
			githubtest.Down(w, r, github)
		} else {
			github.ServeHTTP(w, r)
		}
	})
	down.Store(true)
	u.sh(harness.StatusUnrevoked, "$RUN --wait 0s "+listIssues, "may work until", "issuer serve")
	if hub.Live() != 1 {
		t.Fatalf("%d tokens are live", hub.Live())
	}
	// The next run stays until GitHub is back, and takes up the first one's token too.
	j := u.start("$RUN --wait 1m sh -c '" + listIssues + " >/dev/null'")
	if got := j.line(); !strings.Contains(got, "waiting") {
		t.Fatal(got)
	}
	other := u.start("$RUN cat")
	other.ask("started")
	down.Store(false)
	if status := j.end(); status != 0 {
		t.Errorf("the run ended with %d", status)
	}
	testenv.Eventually(t, "both revocations", func() error {
		if hub.Live() != 0 {
			return fmt.Errorf("%d tokens are live", hub.Live())
		}
		return nil
	})
}
