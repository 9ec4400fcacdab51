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
	u.sh(harness.StatusFailed, "$RUN --profile helpr helper", `"helper"`)

	u.standIn("claude", `cat ~/datasets/a; echo "$@"; echo >"$4/hooks/hooks.json"`)
	u.sh(2, "$RUN claude", "rows", "--plugin-dir", "hooks.json: Permission denied")
	u.sh(0, strings.Replace(docstest.Page("reference/agents.md").Example(t, "issuer actions"), "issuer run", "$RUN", 1), "use: printenv")
	u.sh(0, "issuer profile codex", "--no-daemon")
}
