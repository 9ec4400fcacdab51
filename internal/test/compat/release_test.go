package compat

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/test/clienttest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/secret"
)

// firstRelease is the commit whose program, clients and sample configs these tests use, unchanged.
const firstRelease = "f4fca44"

// releasedSite is a folder that the first release's init made.
type releasedSite struct {
	*servertest.Site
	released string // The first release's program.
}

func initReleased(t *testing.T, flags ...string) releasedSite {
	addr := testenv.FreeAddr(t)
	s := releasedSite{&servertest.Site{URL: "http://" + addr, Addr: addr, Dir: t.TempDir()}, testenv.BuildCommit(t, firstRelease)}
	s.ConfigPath = filepath.Join(s.Dir, "issuer.yaml")
	s.run(t, s.released, append([]string{"init", "--listen", addr}, flags...)...)
	s.Write(t, "mail-secret", servertest.MailSecret) // Site.Active knows this one.
	return s
}

func (s releasedSite) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return clienttest.Run(t, s.Dir, nil, program, args...)
}

// releasedSource returns a folder with the first release's files.
func releasedSource(t *testing.T) string {
	dir := t.TempDir()
	clienttest.Run(t, testenv.Root(), nil, "sh", "-ec", `git archive "$1" | tar -x -C "$2"`, "sh", firstRelease, dir)
	return dir
}

func TestATaskOutlastsAnUpgradeFromTheFirstRelease(t *testing.T) {
	site, current, ctx := initReleased(t), testenv.Build(t, "./cmd/issuer"), t.Context()
	old := site.StartProgram(t, site.released, syscall.SIGTERM)
	identity := func(role string) secret.Value {
		return secret.New(site.run(t, site.released, "token", role, "--subject", "alice"))
	}
	session, err := site.Client(t).OpenSession(ctx, client.SessionOptions{
		PrincipalToken: identity("principal"), AgentToken: identity("agent"), Task: "an upgrade",
	})
	expect.OK(t, err)
	turn, err := session.OpenTurn(ctx, client.TurnOptions{Intent: client.Limits{{Type: "thread.read", MaxCalls: new(4)}}})
	expect.OK(t, err)
	read := client.Call{Action: "thread.read", Args: client.Args{"thread": "42"}}
	acquire := func() *client.Lease {
		lease, err := turn.Acquire(ctx, read)
		expect.OK(t, err)
		return lease
	}
	endedBefore, endedAfter, kept := acquire(), acquire(), acquire()
	expect.OK(t, endedBefore.Release(ctx))
	old.Stop(syscall.SIGTERM)

	upgraded := site.StartProgram(t, current, syscall.SIGTERM)
	expect.OK(t, endedAfter.Release(ctx))
	fresh := acquire()
	for lease, want := range map[*client.Lease]bool{endedBefore: false, endedAfter: false, kept: true, fresh: true} {
		if got := site.Active(t, lease.Token); got != want {
			t.Errorf("lease %s is active: %t, want %t", lease.ID, got, want)
		}
	}
	if _, err := turn.Acquire(ctx, read); client.Reason(err) != "budget_spent" {
		t.Errorf("a fifth call of four got %v", err)
	}
	site.run(t, site.released, "admin", "revoke", "--all", "--reason", "a test")
	if site.Active(t, kept.Token) || site.Active(t, fresh.Token) {
		t.Error("a lease outlived the revocation of all")
	}
	upgraded.Stop(syscall.SIGTERM)
	site.run(t, current, "audit", "verify")
}

func TestTheFirstReleasesClientsDoATask(t *testing.T) {
	site, source := initReleased(t), releasedSource(t)
	site.Start(t)
	task := filepath.Join(source, "task")
	expect.OK(t, os.CopyFS(task, os.DirFS("testdata/task")))
	const want = `offered: thread.read
granted: alive alive
refused: outside_intent
released: dead alive
completed: dead dead
session: ended
`
	t.Run("Go", func(t *testing.T) {
		// The file's suffix keeps it from counting as a package of this tree.
		expect.OK(t, os.Rename(filepath.Join(task, "main.go.txt"), filepath.Join(task, "main.go")))
		clienttest.Run(t, task, nil, "go", "build", "-buildvcs=false", "-o", "task", ".")
		if got := site.run(t, filepath.Join(task, "task"), site.URL); got != want {
			t.Errorf("it printed:\n%s", got)
		}
	})
	t.Run("Python", func(t *testing.T) {
		python := filepath.Join(testenv.Conda(t, "python=3.11.17", "httpx=0.28.1", "cryptography=50.0.2"), "python")
		env := []string{"PYTHONPATH=" + filepath.Join(source, "python", "src")}
		if got := clienttest.Run(t, site.Dir, env, python, filepath.Join(task, "task.py"), site.URL); got != want {
			t.Errorf("it printed:\n%s", got)
		}
	})
}

func TestTheFirstReleasesConfigsLoad(t *testing.T) {
	const jobs = "--write --repo acme/api --app-id 1 --bucket reports --role-arn arn:aws:iam::111122223333:role/agent " +
		"--database postgres://db.example.com/shop --table orders"
	site, source := initReleased(t, strings.Fields(jobs)...), releasedSource(t)
	for name, dir := range map[string]string{
		"init":         site.Dir,
		"compose":      filepath.Join(source, "examples/compose"),
		"policy tests": filepath.Join(source, "examples/policy-tests"),
		"Kubernetes":   filepath.Join(source, "deploy/kubernetes"),
	} {
		if _, err := config.Load(filepath.Join(dir, "issuer.yaml"), config.Options{Drivers: server.Drivers()}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
