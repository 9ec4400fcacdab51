package harness_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/servertest"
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

func TestHooksOpenAndEndTurns(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Start(t)
	hook := `if [ -n "$ISSUER_BROKER" ]; then issuer hook; fi`
	u.sh(0, "issuer hook settings claude", "UserPromptSubmit", "SessionEnd", strings.ReplaceAll(hook, `"`, `\"`))
	u.sh(1, "echo nonsense | issuer hook", "JSON")
	j := u.start("$RUN sh")
	fire := func(event string) {
		t.Helper()
		if got := j.ask("echo '" + event + "' | " + hook + "; echo $?"); got != "0" {
			t.Fatalf("%s printed %s", event, got)
		}
	}
	first := j.ask(fetchShared)
	fire(`{"hook_event_name": "PreToolUse", "tool_input": {"command": "ls"}}`)
	fire(`{"hook_event_name": "Stop", "agent_id": "helper"}`)
	if j.ask(fetchShared) != first || !u.alive(first) {
		t.Error("the turn's lease was not kept")
	}
	fire(`{"hook_event_name": "UserPromptSubmit", "prompt_id": "prompt-7", "prompt": "private words"}`)
	second := j.ask(fetchShared)
	if u.alive(first) || !u.alive(second) {
		t.Error("a prompt did not replace the turn")
	}
	fire(`{"hook_event_name": "Stop"}`)
	if u.alive(second) || !strings.Contains(j.ask(fetchShared), "turn_ended") {
		t.Error("a stop did not end the turn")
	}
	fire(`{"hook_event_name": "UserPromptSubmit", "turn_id": "turn-8"}`)
	third := j.ask(fetchShared)
	if !u.alive(third) || j.end() != 0 || u.alive(third) {
		t.Error("without a stop, the lease did not end with the run")
	}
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
	must(t, second.cmd.Process.Kill())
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
	must(t, j.cmd.Process.Kill())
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
		must(t, j.cmd.Process.Signal(syscall.SIGINT))
		if status := j.end(); status != 130 {
			t.Errorf("an interrupted wait ended with %d", status)
		}
	}
	u.sh(1, "test -e started")
}

// Root's own checks could hide a fault, so root hands this one to nobody.
func TestLocalIdentitiesWithoutPrivilege(t *testing.T) {
	t.Parallel()
	u := newUser(t, nil)
	dir, err := os.MkdirTemp("", "unprivileged")
	must(t, err)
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
