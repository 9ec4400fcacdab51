package cli

import (
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func TestListingsMarkTheAgentsWord(t *testing.T) {
	says := audit.AgentSays{Command: "psql\x1b[2J\n; by ops:root", ToolCallID: "toolu_1"}
	const want = `the agent says: command "psql\x1b[2J\n; by ops:root", tool call "toolu_1"`
	if got := auditDetail(audit.Record{Action: "db.write", Consent: "q1", ConsentFor: "turn", AgentSays: says}); got != "db.write; yes q1 for the turn; "+want {
		t.Errorf("the audit log shows %s", got)
	}
	var shown strings.Builder
	expect.OK(t, printApprovals(&shown, []api.Approval{{AgentSays: says}}))
	if !strings.Contains(shown.String(), want) {
		t.Errorf("the approval shows %s", &shown)
	}
}
