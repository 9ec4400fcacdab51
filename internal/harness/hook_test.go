package harness_test

import (
	"fmt"
	"strings"
	"testing"
)

const hook = `if [ -n "$ISSUER_BROKER" ]; then issuer hook; fi`

// fire has a job that is a shell send an event with more members, and requires the hook to print nothing.
func (j *job) fire(name, members string) {
	j.t.Helper()
	if got := j.ask(`echo '{` + members + `"hook_event_name": "` + name + `"}' | ` + hook + "; echo $?"); got != "0" {
		j.t.Fatalf("%s printed %s", name, got)
	}
}

func (u *user) auditLog() string {
	var page map[string]any
	u.site.Admin(u.t, "GET", "/v1/admin/audit?limit=1000", nil, &page)
	return fmt.Sprint(page)
}

func TestHooksOpenAndEndTurns(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Start(t)
	u.sh(0, "issuer hook settings claude", "UserPromptSubmit", "SessionEnd", strings.ReplaceAll(hook, `"`, `\"`))
	u.sh(1, "echo nonsense | issuer hook", "JSON")
	j := u.start("$RUN sh")
	first := j.ask(fetchShared)
	j.fire("UserPromptSubmit", `"prompt_id": "prompt-7", "prompt": "private words",`)
	token := j.ask(fetchShared)
	if u.alive(first) || !u.alive(token) {
		t.Error("a prompt did not replace the turn")
	}
	for _, event := range [][2]string{
		{"PreToolUse", `"tool_input": {"command": "ls"},`}, {"PreToolUse", `"tool_input": "text",`}, {"PostToolUse", `"tool_response": [1],`},
		{"Stop", `"agent_id": "helper",`}, {"Stop", `"background_tasks": [{}],`},
		{"UserPromptSubmit", `"prompt_id": "prompt-7",`}, {"UserPromptSubmit", `"prompt_id": "other", "prompt": "<task-notification>",`},
	} {
		if j.fire(event[0], event[1]); !u.alive(token) {
			t.Fatalf("%s ended the turn", event)
		}
	}
	// No event can make a later one count for less.
	for _, name := range []string{"Stop", "StopFailure", "SessionEnd", "Interrupt", "UserPromptSubmit"} {
		j.fire("UserPromptSubmit", `"session_id": "forged", "turn_id": "turn-8",`)
		token = j.ask(fetchShared)
		alive := u.alive(token)
		if j.fire(name, `"session_id": "real",`); !alive || u.alive(token) {
			t.Errorf("%s did not end the turn", name)
		}
	}
	j.fire("Stop", "")
	if token = j.ask(fetchShared); !u.alive(token) || j.end() != 0 || u.alive(token) {
		t.Error("a call between prompts did not get a lease that ended with the run")
	}
	if log := u.auditLog(); !strings.Contains(log, "prompt-7") || !strings.Contains(log, "turn-8") || strings.Contains(log, "private words") {
		t.Errorf("the audit log should have each prompt's id, and not its words: %s", log)
	}
}

func TestARunningCommandOutlivesTheAnswerButNotAnInterrupt(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Start(t)
	j := u.start("$RUN sh")
	own := j.ask("mkfifo hold; " + execContacts + showAndWait + " <>hold &")
	for _, name := range []string{"Stop", "UserPromptSubmit"} {
		shared := j.ask(fetchShared)
		alive := u.alive(shared)
		if j.fire(name, ""); !alive || u.alive(shared) || !u.alive(own) {
			t.Errorf("%s should end the shared lease alone", name)
		}
	}
	if j.fire("Interrupt", ""); u.alive(own) {
		t.Error("an interrupt left a command its lease")
	}
}

func TestTheAgentCannotTakeItsHooksAway(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	for _, path := range []string{"socket", "password", "../bin/issuer", "../bin/printenv"} {
		u.sh(1, `$RUN sh -c 'mv $ISSUER_BROKER/`+path+` $TMPDIR/moved'`, "Permission denied")
	}
}

func TestTheAuditLogNamesTheCommandAndItsToolCall(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Start(t)
	for flags, logged := range map[string]bool{"": true, "--omit-commands": false} {
		name := fmt.Sprint("V_", logged)
		j := u.start("$RUN " + flags + " sh")
		j.ask("echo printenv " + name + " >job.sh; echo")
		j.fire("PreToolUse", `"tool_use_id": "id_`+name+`", "tool_input": {"command": "sh job.sh"},`)
		j.fire("PreToolUse", `"tool_use_id": "id_unrelated", "tool_input": {"command": "ls"},`)
		j.ask("sh job.sh; echo")
		log := u.auditLog()
		if strings.Contains(log, "printenv "+name+"  # in: sh job.sh") != logged || !strings.Contains(log, "id_"+name) || strings.Contains(log, "id_unrelated") {
			t.Errorf("with %q, the log is %s", flags, log)
		}
	}
}

func TestAQuotedPasswordStaysOutOfTheAuditLog(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Start(t)
	u.sh(1, `$RUN printenv "ALTER ROLE app PASSWORD 'hunter2'" "password='hunter2'"`)
	if log := u.auditLog(); strings.Contains(log, "hunter2") || !strings.Contains(log, "ALTER ROLE app") {
		t.Error(log)
	}
}
