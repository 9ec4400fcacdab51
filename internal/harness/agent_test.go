package harness_test

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
)

func TestAProfileOfTheUsersOwn(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Write(t, "tools.yaml", printenvMap+docstest.Page("reference/agents.md").Example(t, "agents:"))
	u.env = append(u.env, "HELPER_API_KEY=for-the-model", "OTHER_KEY=secret")
	u.sh(0, "mkdir -p ~/.helper ~/datasets ~/other; echo rows >~/datasets/a; touch ~/other/a")
	u.standIn("helper", `echo "$@" $HELPER_API_KEY "[$OTHER_KEY]"; echo >~/.helper/state; cat ~/other/a`)
	u.sh(1, "$RUN helper task", "--no-daemon task for-the-model []", "other/a: Permission denied")
	u.sh(1, "$RUN helper --no-daemon", "--no-daemon for-the-model")
	u.sh(2, "$RUN --profile none helper task", "task []", "state: Permission denied")
	u.sh(harness.StatusUnconfined, "$RUN helper --remote=x", "--remote")
	u.sh(harness.StatusFailed, "$RUN --profile helpr helper", "did you mean helper")

	u.standIn("claude", `cat ~/datasets/a; echo "$@"; echo >"$4/hooks/hooks.json"`)
	u.sh(2, "$RUN claude", "rows", "--plugin-dir", "hooks.json: Permission denied")
	u.sh(0, strings.Replace(docstest.Page("reference/agents.md").Example(t, "issuer actions"), "issuer run", "$RUN", 1), "use: printenv")
	u.sh(0, "issuer profile codex", "--no-daemon")
}

func TestAProfilesKeysWinOverDefaults(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	const profile = "agents: {sh: {env: [GOCACHE], set: {CARGO_HOME: /mine}, expose: [~/.ssh/known_hosts]}}\n"
	u.site.Write(t, "tools.yaml", printenvMap+profile)
	u.sh(1, `mkdir ~/.ssh; echo host >~/.ssh/known_hosts; touch ~/.ssh/id; GOCACHE=/yours $RUN sh -c 'echo $GOCACHE $CARGO_HOME; cat ~/.ssh/known_hosts ~/.ssh/id'`,
		"/yours /mine", "host\n", "id: Permission denied")

	// An agent can leave a config in its project.
	u.initialise()
	u.sh(0, "echo '"+profile+"' >tools.yaml")
	u.sh(1, "issuer run --scope contacts.read sh -c 'cat ~/.ssh/known_hosts'", "are not used", "Permission denied")
	u.sh(0, "issuer run -c issuer.yaml --scope contacts.read sh -c 'cat ~/.ssh/known_hosts'")
}

// scriptedClaude has a claude that runs its last argument.
func scriptedClaude(t *testing.T) *user {
	u := mappedUser(t)
	u.standIn("claude", `echo "$@" | grep -o 'sandbox.*false' || true; for last; do :; done; eval "$last"`)
	u.sh(0, `mkdir -p ~/.claude ~/.ssh ~/other; echo '{}' >~/.claude/settings.json; echo the-key >~/.ssh/id; echo '"private"' >~/other/a.py`)
	return u
}

func TestAnAgentsSettingsCannotWidenItsNextRun(t *testing.T) {
	t.Parallel()
	u := scriptedClaude(t)
	u.sh(0, `echo '{"command": "'$PWD/hook.sh'", "args": ["~/.ssh/tool.sh"]}' >~/.claude.json; touch hook.sh ~/.ssh/tool.sh`)
	u.sh(0, `$RUN claude 'ln -sf ~/other/a.py hook.sh'`, "sandbox")
	u.sh(1, `$RUN claude 'cat ~/other/a.py'`, "Permission denied")

	// Whoever grants the user's own folder has the agent use that.
	u.sh(0, `$RUN --write ~/.claude claude 'test -z $CLAUDE_CONFIG_DIR; ln -s ~/.ssh/id ~/.claude/a.md; ln -s ~/other/text ~/.claude/.credentials.json'`)
	u.sh(0, `echo text >~/other/text; $RUN claude 'cd $CLAUDE_CONFIG_DIR; test -e settings.json; test ! -e a.md; echo 1 >.credentials.json'; grep -x text ~/other/text`)
	u.sh(0, `$RUN --hide ~/.claude/settings.json claude 'test ! -e $CLAUDE_CONFIG_DIR/settings.json'`)
	u.sh(2, `cd ~; $RUN claude 'echo >~/.claude/settings.json'`, "Permission denied", "where an agent could write")

	u.sh(0, `$RUN --write ~/.cache claude 'rm -r $CLAUDE_CONFIG_DIR; ln -s ~ $CLAUDE_CONFIG_DIR'`)
	u.sh(harness.StatusFailed, `$RUN claude true`, "not a folder of your own")
}

func TestAnUnconfinedAgentKeepsItsOwnSandboxAndFolder(t *testing.T) {
	t.Parallel()
	u := scriptedClaude(t)
	if out := u.sh(0, `$RUN --unconfined claude 'test -z $CLAUDE_CONFIG_DIR'`); strings.Contains(out, "sandbox") {
		t.Error(out)
	}
	u.sh(0, `HOME=/nonexistent/home $RUN claude 'touch $CLAUDE_CONFIG_DIR/state'`)
}

func TestReadKeepsARepositoryReadOnly(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.sh(0, "git init -q; mkdir sub; cd sub; $RUN sh -c 'echo >../first'")
	u.sh(2, "cd sub; $RUN --read .. sh -ec 'echo >here; echo >../second'", "second: Permission denied")
}

func TestALoginIsNotSharedThroughALinkInTheFoldersPlace(t *testing.T) {
	t.Parallel()
	u := scriptedClaude(t)
	u.sh(0, `mkdir ~/.cache; echo '"login"' >~/.claude/.credentials.json; echo '"other"' >~/other/.credentials.json`)
	u.sh(0, `$RUN --write ~/.cache claude 'echo 2 >$CLAUDE_CONFIG_DIR/.credentials.json; mv $CLAUDE_CONFIG_DIR ~/.cache/moved; ln -s ~/other $CLAUDE_CONFIG_DIR'`)
	if got := u.sh(0, `cat ~/other/.credentials.json ~/.claude/.credentials.json; ls -A ~/other`); got != "\"other\"\n2\n.credentials.json\na.py\n" {
		t.Errorf("the two logins, and the files where the link leads:\n%s", got)
	}
}
