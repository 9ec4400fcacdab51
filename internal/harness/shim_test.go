package harness_test

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/profile"
	"github.com/jitissuer/jit-issuer/internal/shell"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// env runs any command, so it can stand for any tool.
const perCommandMap = `tools:
  env: {action: contacts.read, lease: command, also: [{action: thread.read, args: {thread: "42"}, when: '^THREAD='}]}
  "true": {action: contacts.read, lease: command}
  printenv: {action: contacts.read}
`

func perCommandUser(t testing.TB, opts servertest.Options) *user {
	opts.Files = map[string]string{"tools.yaml": perCommandMap}
	return newUser(t, servertest.Start(t, opts))
}

func TestALeaseEndsWithItsCommand(t *testing.T) {
	t.Parallel()
	u := perCommandUser(t, servertest.Options{})
	j := u.start("$RUN sh")
	sibling := j.ask("mkfifo hold; env " + showAndWait + " <>hold &")
	token, _, _ := strings.Cut(j.ask(`echo $(env sh -c 'echo $ISSUER_ACCESS_TOKEN') exited`), " ")
	if !strings.HasPrefix(token, "eyJ") || u.alive(token) || !u.alive(sibling) {
		t.Error("the lease did not end with its own command")
	}
	j.ask("kill -9 $!; echo")
	u.awaitDeath(sibling)
	if got := j.ask(`echo 5 >five; env sh -c 'read n <&7; exit $n' 7<five; echo $?`); got != "5" {
		t.Errorf("a descriptor and the status came through as %s", got)
	}
}

func TestAToolWithSeveralActions(t *testing.T) {
	t.Parallel()
	u := perCommandUser(t, servertest.Options{Policy: servertest.PermitAll + `forbid (principal, action == Action::"thread.read", resource);`})
	u.sh(0, "$RUN env echo granted", "granted")
	u.sh(harness.StatusDenied, "$RUN env THREAD=1 echo", "thread.read", "policy_denied")
	u.sh(harness.StatusDenied, "$RUN sh -c 'ISSUER_ACTION=thread.read env echo'", "policy_denied")
	u.sh(0, "$RUN sh -c 'ISSUER_ACTION=thread.read printenv ISSUER_SERVICE_URL'", "mail")
	u.sh(harness.StatusFailed, "$RUN sh -c 'ISSUER_ACTION=typo env echo'", "one of: contacts.read, thread.read")
	u.sh(0, "$RUN --scope contacts.read env THREAD=1 echo granted", "granted")
	u.sh(0, "$RUN --ask thread.read issuer actions", "use: env ...", "asks the person", `only with thread="42"`, "use: ISSUER_ACTION=thread.read env")
	u.sh(0, "$RUN --scope thread.forward issuer actions --json", `"name": "thread.forward"`)
	u.sh(harness.StatusFailed, "issuer actions", "inside")
}

func TestANarrowScopeServesAWiderMap(t *testing.T) {
	t.Parallel()
	u := newUser(t, servertest.New(t, servertest.Options{
		YAML:  servertest.Mail + "  - {name: contacts.write, backend: mail}\n",
		Files: map[string]string{"tools.yaml": "tools:\n  printenv: {action: contacts.write}\n"},
	}))
	u.sh(0, "$RUN --scope contacts.read "+fetchShared, "eyJ")
	u.sh(harness.StatusDenied, "$RUN --scope contacts.read issuer exec --action contacts.write true", "outside_scope")
}

func TestWithNoTerminalAQuestionIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	u := perCommandUser(t, servertest.Options{})
	u.sh(harness.StatusDenied, "$RUN --ask thread.read sh -ec 'env echo granted; env THREAD=1 touch started'", "granted", "nobody_to_ask")
	u.sh(harness.StatusDenied, "$RUN --ask thread.read issuer exec --action thread.read --arg thread=43 true", "outside_scope")
	// The agent can use any tool's entry.
	u.site.Write(t, "tools.yaml", strings.Replace(perCommandMap, "printenv: {", "printenv: {ask: true, ", 1))
	u.sh(harness.StatusDenied, "$RUN env touch started", "nobody_to_ask")
	u.sh(harness.StatusDenied, "$RUN --scope contacts.read env touch started", "nobody_to_ask")
	u.sh(harness.StatusDenied, "$RUN --ask thread.read --max-calls 2 issuer exec --action thread.read --arg thread=43 true", "outside_scope")
	u.sh(harness.StatusFailed, "$RUN --scope thread.read --ask thread.read true", "put --ask first")
	u.sh(1, "test -e started")
}

func TestAnApprovalCoversOneCommand(t *testing.T) {
	t.Parallel()
	u := perCommandUser(t, servertest.Options{Policy: "@approval\n" + servertest.PermitAll})
	j := u.start("$RUN sh")
	first := j.ask(fetchShared + "; echo exited")
	_, id, _ := strings.Cut(first, " request ")
	u.site.Admin(t, "POST", "/v1/admin/approvals/"+id, map[string]string{"decision": "approve"}, nil)
	if token := j.line(); !strings.HasPrefix(token, "eyJ") || j.line() != "exited" || u.alive(token) {
		t.Error("the approved lease did not end with its command")
	}
	if second := j.ask("printenv HOME"); second == first || !strings.Contains(second, "waits for a person") {
		t.Errorf("the next command got %s", second)
	}
}

func TestARunGoesOnAfterASleep(t *testing.T) {
	t.Parallel()
	u := perCommandUser(t, servertest.Options{YAML: servertest.Mail + "sessions: {idle_timeout: 6s}\n", Policy: servertest.PermitAll +
		`forbid (principal, action == Action::"thread.forward", resource) when { context.seen.contains("untrusted") };`})
	const (
		read    = "issuer exec --action thread.read --arg thread=1 echo granted"
		forward = "issuer exec --action thread.forward --arg thread=1 --arg to=a@example.com echo granted"
	)
	j := u.start("$RUN --url " + u.site.URL + " --scope thread.read --max-calls 2 --scope thread.forward --scope contacts.read sh")
	j.ask(read + " >/dev/null; echo") // An active lease would keep the session from going idle.
	expect.OK(t, j.cmd.Process.Signal(syscall.SIGSTOP))
	time.Sleep(7 * time.Second) // The clock is another process's.
	expect.OK(t, j.cmd.Process.Signal(syscall.SIGCONT))
	for _, step := range [][2]string{{forward, "policy_denied"}, {read, "granted"}, {read, "budget_spent"}} {
		if got := j.ask(step[0]); !strings.Contains(got, step[1]) {
			t.Errorf("want %s, got %s", step[1], got)
		}
	}
	if !strings.Contains(u.auditLog(), "idle_timeout") {
		t.Error("the session never timed out")
	}
	u.site.Admin(t, "POST", "/v1/admin/revocations", map[string]any{"all": true, "reason": "a test"}, nil)
	if got := j.ask(execContacts + "echo granted"); !strings.Contains(got, "session_ended") {
		t.Errorf("after an admin's revocation: %s", got)
	}
}

// BenchmarkMappedCall is the time that a lease of its own adds to a command. Its backend is the issuer's own tokens.
func BenchmarkMappedCall(b *testing.B) {
	j := perCommandUser(b, servertest.Options{}).start("$RUN sh")
	timed := func(script string) time.Duration {
		start := time.Now()
		if got := j.ask(script + "; echo $?"); got != "0" {
			b.Fatal(got)
		}
		return time.Since(start)
	}
	claude, err := profile.Set{}.Get("claude")
	expect.OK(b, err)
	var settings struct {
		Hooks map[string][]struct{ Hooks []struct{ Command string } }
	}
	expect.OK(b, json.Unmarshal([]byte(claude.Files["hooks/hooks.json"]), &settings))
	hook := func(name string) time.Duration {
		return timed(`echo '{"hook_event_name": "` + name + `", "tool_input": {"command": "true"}}' | sh -c ` + shell.Quote(settings.Hooks[name][0].Hooks[0].Command))
	}
	var added, hooks []time.Duration
	for b.Loop() {
		bare := timed("/bin/true")
		added = append(added, timed("$ISSUER_BROKER/../bin/true")-bare)
		hooks = append(hooks, hook("PreToolUse")+hook("PostToolUse"))
	}
	for unit, times := range map[string][]time.Duration{"ms-added": added, "ms-of-hooks": hooks} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, unit)
	}
}
