package harness_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

const (
	printenvMap = "tools:\n  printenv: {action: contacts.read}\n"
	fetchShared = "printenv ISSUER_ACCESS_TOKEN"
)

func mappedUser(t *testing.T) *user {
	return newUser(t, servertest.New(t, servertest.Options{Files: map[string]string{"tools.yaml": printenvMap}}))
}

func TestTheScopeIsTheBoundary(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	j := u.start("$RUN --scope thread.read --arg thread=42 --arg thread=43 --max-calls 2 -- sh")
	for _, step := range [][2]string{{"44", "outside_scope"}, {"42", "granted"}, {"43", "granted"}, {"42", "budget_spent"}} {
		if got := j.ask("issuer exec --action thread.read --arg thread=" + step[0] + " echo granted"); !strings.Contains(got, step[1]) {
			t.Errorf("thread %s: %s", step[0], got)
		}
	}
	if got := j.ask(fetchShared); !strings.Contains(got, "outside_scope") {
		t.Errorf("a tool outside the scope: %s", got)
	}
	if status := j.end(); status != harness.StatusDenied {
		t.Errorf("the agent's status became %d", status)
	}
}

func TestTheAgentReachesNoKey(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.sh(0, "touch $SITE/notes; $RUN --write $SITE cat $SITE/notes")
	for _, name := range []string{"issuer.yaml", "tools.yaml", "principal", "agent", "mail-secret", "data/issuer.db"} {
		u.sh(1, "$RUN --write $SITE cat $SITE/"+name, "Permission denied")
	}
	u.sh(1, `$RUN sh -c 'cat /proc/$PPID/mem'`, "Permission denied")
	u.sh(0, `$RUN sh -c 'cat $ISSUER_BROKER/password'`)
	u.sh(1, `$RUN sh -c '`+execContacts+`cat $ISSUER_BROKER/password'`, "Permission denied")
}

func TestARunTakesOverFromTheOneThatServed(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	first := u.start("$RUN sh")
	firstToken := first.ask(fetchShared)
	second, third := u.start("$RUN sh"), u.start("$RUN sh")
	token := second.ask(fetchShared)
	third.ask(fetchShared)
	if first.end() != 0 || second.ask(fetchShared) != token || !u.alive(token) || u.alive(firstToken) {
		t.Error("the second run did not outlive the first")
	}
	expect.OK(t, second.cmd.Process.Kill())
	if got := third.ask(execContacts + "echo granted"); got != "granted" || third.end() != 0 {
		t.Errorf("after kill -9 of another run: %s", got)
	}
}

func TestKill9UnderARun(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Start(t)
	j := u.start("$RUN --url " + u.site.URL + " sh")
	shared := j.ask(fetchShared)
	// The broker sees an exec die, and releases at once.
	held := j.ask("mkfifo hold; " + execContacts + showAndWait + " <>hold &")
	j.ask("kill -9 $!; echo")
	u.awaitDeath(held)
	held = j.ask(execContacts + "--ttl 3s " + showAndWait + " <>hold &")
	expect.OK(t, j.cmd.Process.Kill())
	u.awaitDeath(held)
	if !u.alive(shared) {
		t.Error("a lease died before its TTL")
	}
}

func TestAnApprovalWaitIsAnnouncedAndInterruptible(t *testing.T) {
	t.Parallel()
	u := newUser(t, servertest.Start(t, servertest.Options{Policy: "@approval\n" + servertest.PermitAll}))
	direct, _ := u.withTurn(nil)
	for _, j := range []*job{direct.start(execContacts + "touch started"), u.start("$RUN --scope contacts.read " + execContacts + "touch started")} {
		if got := j.line(); !strings.Contains(got, "contacts.read waits for a person") {
			t.Fatal(got)
		}
		expect.OK(t, j.cmd.Process.Signal(syscall.SIGINT))
		if status := j.end(); status != 130 {
			t.Errorf("an interrupted wait ended with %d", status)
		}
	}
	u.sh(1, "test -e started")
}

func TestAnApprovedCallRuns(t *testing.T) {
	t.Parallel()
	// An approved lease dies with its command, so the tool stays until its input ends.
	const toolMap, tool = "tools:\n  bash: {action: contacts.read}\n", `bash -c 'echo $ISSUER_ACCESS_TOKEN; read'`
	u := newUser(t, servertest.Start(t, servertest.Options{Policy: "@approval\n" + servertest.PermitAll, Files: map[string]string{"tools.yaml": toolMap}}))
	approve := func(line string) {
		t.Helper()
		_, id, _ := strings.Cut(line, " waits for a person to approve request ")
		if status := u.site.Admin(t, "POST", "/v1/admin/approvals/"+id, map[string]string{"decision": "approve"}, nil); status != 200 {
			t.Fatalf("after %q, approving got %d", line, status)
		}
	}
	direct, _ := u.withTurn(nil)
	for _, j := range []*job{direct.start(execContacts + showAndWait), u.start("$RUN " + execContacts + showAndWait)} {
		if approve(j.line()); !u.alive(j.line()) || j.end() != 0 {
			t.Error("the approved command did not run with a live token")
		}
	}
	// A tool that is killed while it waits takes up the same request.
	j := u.start("$RUN sh")
	first := j.ask(tool + " &")
	if again := j.ask("kill -9 $!; wait; " + tool); again != first {
		t.Fatalf("%q, and then %q", first, again)
	}
	if approve(first); !u.alive(j.line()) {
		t.Error("the approved tool got no live token")
	}
}

func TestAnEmbeddedIssuerFollowsThePolicy(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	const call = execContacts + "echo granted"
	first := u.start("$RUN sh")
	first.ask(call)
	second := u.start("$RUN sh")
	if got := second.ask(call); got != "granted" {
		t.Fatal(got)
	}
	u.site.Write(t, "policy.cedar", servertest.PermitAll+"forbid (principal, action, resource);\n")
	testenv.Eventually(t, "the new policy", func() error {
		if got := second.ask(call); !strings.Contains(got, "policy_denied") {
			return fmt.Errorf("got %s", got)
		}
		return nil
	})
	first.end()
	if got := second.ask(call); !strings.Contains(got, "policy_denied") {
		t.Errorf("after a takeover: %s", got)
	}
}

func TestAnIdleRunKeepsItsSession(t *testing.T) {
	t.Parallel()
	u := newUser(t, servertest.New(t, servertest.Options{YAML: servertest.Mail + "sessions: {idle_timeout: 3s}\n"}))
	const call, fire = execContacts + "echo granted", `echo '{"hook_event_name": "%s"}' | issuer hook; `
	inTurn, between := u.start("$RUN --scope contacts.read sh"), u.start("$RUN --scope contacts.read sh")
	inTurn.ask(call)
	between.ask(fmt.Sprintf(fire, "Stop") + "echo")
	time.Sleep(4 * time.Second) // The clock is another process's.
	if got := inTurn.ask(call) + between.ask(fmt.Sprintf(fire, "UserPromptSubmit")+call); got != "grantedgranted" {
		t.Error(got)
	}
}

func TestExecHidesWhatAnUnconfinedRunDoesNot(t *testing.T) {
	t.Parallel()
	u, other := mappedUser(t), servertest.New(t, servertest.Options{})
	cat := "$RUN --unconfined " + execContacts + "--read $SITE --read " + other.Dir
	u.sh(0, cat+" cat "+other.Dir+"/mail-secret")
	u.sh(1, cat+" cat $SITE/mail-secret", "Permission denied")
	u.sh(1, cat+" -c "+other.ConfigPath+" cat "+other.Dir+"/mail-secret", "Permission denied")
}

func TestOtherTerminalsNeedAGrant(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "script", "util-linux")
	u := mappedUser(t)
	inTerminal := func(script string) string { return "script -qec 'T=$(tty); $RUN " + script + "' /dev/null" }
	u.sh(0, inTerminal(`sh -c "echo own >$T"`), "own")
	u.sh(1, inTerminal(`head -c0 $T </dev/null >out 2>&1`)+" || { cat out; exit 1; }", "Permission denied")
	u.sh(0, inTerminal(`--write /dev/pts head -c0 $T </dev/null >out 2>&1`))
}

func TestTheAgentCannotChangeWhatTheIssuerUses(t *testing.T) {
	t.Parallel()
	u := newUser(t, servertest.New(t, servertest.Options{YAML: `backends:
  - {name: s3, type: aws, dialect: minio, endpoint: "http://` + testenv.FreeAddr(t) + `", profile: none}
actions:
  - {name: read, backend: s3, grant: {allow: [{actions: ["s3:GetObject"], resources: ["arn:aws:s3:::reports/*"]}]}}
`}))
	u.sh(harness.StatusUnconfined, "AWS_EC2_METADATA_DISABLED=true PATH=$PWD/bin:$PATH $RUN --scope read true", "take it off PATH")
	u = mappedUser(t)
	u.sh(2, `echo roots >ca; touch notes; AWS_CA_BUNDLE=ca $RUN sh -ec 'echo >notes; cat ca; echo >ca'`, "roots", "ca: Permission denied")
}

// Root's own checks could hide a fault, so root hands this one to nobody.
func TestLocalIdentitiesWithoutPrivilege(t *testing.T) {
	t.Parallel()
	u := newUser(t, nil)
	dir, err := os.MkdirTemp("", "unprivileged")
	expect.OK(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	u.work = dir
	u.sh(0, "mkdir bin work .ssh; touch .ssh/id; cp $(command -v issuer) bin/")
	if os.Getuid() == 0 {
		u.sh(0, "chown -R 65534:65534 .")
		u.account = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	u.env = append(u.env, "HOME="+dir, "PATH="+dir+"/bin:/usr/bin:/bin")
	u.initialise()
	run := "issuer run --scope contacts.read "
	u.sh(0, run+execContacts+"touch work/made")
	for _, path := range []string{"identities/agent.pem", "identities/admin.pem", "data/issuer.db", ".ssh/id", "/proc/$PPID/environ"} {
		u.sh(1, run+"sh -c 'cat "+path+"'", "Permission denied", "nothing can be added")
	}
}
