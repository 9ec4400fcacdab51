package git_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	zero   = "0000000000000000000000000000000000000000"
	config = `
backends:
  - {name: forge, type: gateway, upstream: FORGE, secret_file: forge-token}
  - {name: small, type: gateway, upstream: FORGE, secret_file: forge-token, git: {max_pack_bytes: 100000, max_inflated_bytes: 1000000}}
  - {name: own,   type: gateway, upstream: FORGE, account: {api_key: true}}
actions:
  - {name: own,     backend: own,   ARGS, grant: {git: {repo: "{repo}", push: ["refs/heads/agent/*"]}}}
  - {name: fetch,   backend: forge, ARGS, grant: {git: {repo: "{repo}"}}}
  - {name: push,    backend: forge, ARGS, grant: {git: {repo: "{repo}", push: ["refs/heads/agent/*"]}}}
  - {name: once,    backend: forge, ARGS, grant: {git: {repo: "{repo}", push: ["refs/heads/agent/*"]}, max_uses: 1}}
  - {name: small,   backend: small, ARGS, grant: {git: {repo: "{repo}", push: ["refs/heads/agent/*"]}}}
  - {name: tag,     backend: forge, ARGS, grant: {git: {repo: "{repo}", push: ["refs/tags/v*"], protect: [.github]}}}
  - {name: guarded, backend: forge, ARGS, grant: {git: {repo: "{repo}", push: ["refs/heads/agent/*"], protect: [.github/workflows, "**/CODEOWNERS"]}}}
  - name: rewrite
    backend: forge
    ARGS
    grant: {git: {repo: "{repo}", push: ["refs/heads/*"], force: true, delete: true, push_options: ["topic=*"], protect: [.github]}}
`
	// functions are for the scripts. "commit FILE" adds a line to a file and commits it.
	functions = `commit() { mkdir -p "$(dirname "$1")"; echo "line $(date +%s%N)" >>"$1"; git add -A; git commit -qm "Change $1"; }
`
)

// world is a real forge behind an issuer.
type world struct {
	*servertest.Site
	forge *testenv.Gitea
	turn  *client.Turn
	repos atomic.Int32
}

func options(forge *testenv.Gitea, yaml string) servertest.Options {
	yaml = strings.NewReplacer("FORGE", forge.URL, "ARGS", "args: [{name: repo, type: repo}]").Replace(yaml)
	return servertest.Options{YAML: yaml, Files: map[string]string{"forge-token": forge.Token}}
}

func start(t testing.TB) *world {
	w := &world{forge: testenv.StartGitea(t)}
	w.Site = servertest.Start(t, options(w.forge, config))
	_, w.turn = w.Turn(t, nil)
	return w
}

// repo is a private repository whose main has a workflow, with a clone for a person and one for the agent.
type repo struct {
	*world
	t         testing.TB
	name, dir string
	// path is PATH, which chooses the version of git.
	path string
}

func (w *world) newRepo(t testing.TB) *repo {
	r := &repo{world: w, t: t, name: fmt.Sprint("acme/api", w.repos.Add(1)), dir: t.TempDir(), path: os.Getenv("PATH")}
	w.forge.API(t, http.MethodPost, "/user/repos", map[string]any{"name": strings.TrimPrefix(r.name, "acme/"), "private": true}, nil)
	for _, clone := range []string{"person", "agent"} {
		expect.OK(t, os.Mkdir(filepath.Join(r.dir, clone), 0o700))
	}
	r.person(`git init -qb main; commit README.md; commit .github/workflows/ci.yml; commit src/a.go; git remote add origin $URL; git push -qu origin main
		git clone -q . ../agent`)
	return r
}

func (r *repo) sh(clone, url string, status int, script string, want ...string) string {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", functions+script) //nolint:gosec // The scripts are the tests'.
	cmd.Dir = filepath.Join(r.dir, clone)
	cmd.Env = []string{
		"PATH=" + r.path, "HOME=" + r.dir, "URL=" + url, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0", "LC_ALL=C",
		"GIT_AUTHOR_NAME=A", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=A", "GIT_COMMITTER_EMAIL=a@example.com",
	}
	var stdout, both bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &both
	_ = cmd.Run() // The status is checked.
	both.Write(stdout.Bytes())
	if cmd.ProcessState.ExitCode() != status || slices.ContainsFunc(want, func(w string) bool { return !strings.Contains(both.String(), w) }) {
		r.t.Fatalf("%s\nwant status %d and %q, got status %d:\n%.3000s", script, status, want, cmd.ProcessState.ExitCode(), &both)
	}
	return stdout.String()
}

func withPassword(url, password string) string {
	return strings.Replace(url, "://", "://x:"+password+"@", 1)
}

// person runs a script with the forge's own token.
func (r *repo) person(script string) string {
	r.t.Helper()
	return r.sh("person", withPassword(r.forge.URL, r.forge.Token)+"/"+r.name+".git", 0, script)
}

func (r *repo) lease(action string) *client.Lease {
	r.t.Helper()
	lease, err := r.turn.Acquire(r.t.Context(), client.Call{Action: action, Args: client.Args{"repo": r.name}})
	expect.OK(r.t, err)
	return lease
}

// with runs a script of the agent's in which $URL, and the remote origin, lead through the gateway.
func (r *repo) with(lease *client.Lease, status int, script string, want ...string) string {
	r.t.Helper()
	url := withPassword(lease.Connection["url"], lease.Token.Reveal()) + "/" + r.name + ".git"
	return r.sh("agent", url, status, "git remote set-url origin $URL\n"+script, want...)
}

func (r *repo) allowed(action, script string, want ...string) string {
	r.t.Helper()
	return r.with(r.lease(action), 0, script, want...)
}

// refused requires git to fail with the reason, and the forge's refs to stay as they are.
func (r *repo) refused(action, script string, want ...string) {
	r.t.Helper()
	before := r.refs()
	r.with(r.lease(action), 1, script, append(want, "[remote rejected]")...)
	if after := r.refs(); after != before {
		r.t.Fatalf("%s\nchanged the forge's refs from\n%sto\n%s", script, before, after)
	}
}

func (r *repo) refs() string { return r.person("git ls-remote origin") }

// local runs a script in the agent's clone, and returns its output.
func (r *repo) local(script string) string {
	r.t.Helper()
	return r.sh("agent", "", 0, script)
}

func (r *repo) id(revision string) string {
	return strings.TrimSpace(r.local("git rev-parse " + revision))
}

func packet(data string) string { return fmt.Sprintf("%04x%s", len(data)+4, data) }

// send makes a request by hand, as git would not. headers are names and values in turn.
func (r *repo) send(lease *client.Lease, method, path string, body io.Reader, headers ...string) (status int, text string) {
	r.t.Helper()
	req, err := http.NewRequestWithContext(r.t.Context(), method, lease.Connection["url"]+"/"+r.name+".git/"+path, body)
	expect.OK(r.t, err)
	req.SetBasicAuth("x", lease.Token.Reveal())
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := http.DefaultClient.Do(req) //nolint:gosec // The test's own server.
	expect.OK(r.t, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	expect.OK(r.t, err)
	return resp.StatusCode, string(reply)
}

// refusesByHand requires that a push which is written by hand is refused, and changes nothing.
func (r *repo) refusesByHand(action, body, want string) {
	r.t.Helper()
	before := r.refs()
	if _, reply := r.send(r.lease(action), http.MethodPost, "git-receive-pack", strings.NewReader(body)); !strings.Contains(reply, want) || r.refs() != before {
		r.t.Errorf("want a refusal with %q, got %q and the refs\n%s", want, reply, r.refs())
	}
}

// audit returns the events of a lease, each with its detail.
func (w *world) audit(t testing.TB, lease *client.Lease) string {
	t.Helper()
	var page struct {
		Records []struct {
			Event  string `json:"event"`
			Detail string `json:"detail"`
		} `json:"records"`
	}
	w.Admin(t, http.MethodGet, "/v1/admin/audit?limit=500&lease="+lease.ID, nil, &page)
	var text strings.Builder
	for _, record := range page.Records {
		fmt.Fprintln(&text, record.Event, record.Detail)
	}
	return text.String()
}
