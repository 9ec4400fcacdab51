package mcp_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/apitest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/mcptest"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func TestAReloadEndsOnlyTheWaitingCallsWhoseActionItChanges(t *testing.T) {
	const (
		stays = servertest.PermitAll + "\n" + `@approval permit (principal, action == Action::"kept", resource);` + "\n"
		goes  = `@approval permit (principal, action in [Action::"moved", Action::"changed"], resource);`
	)
	a, _ := start(t, servertest.Options{Policy: stays + goes, YAML: `backends:
  - {name: notes, type: scripted}
  - {name: api, type: gateway, upstream: "http://` + testenv.FreeAddr(t) + `", secret_file: mail-secret}
actions:
  - {name: moved, backend: api, grant: {method: GET, path: /moved}}
  - {name: changed, backend: api, grant: {method: GET, path: /before}}
  - {name: kept, backend: notes}
`})
	sent, pending := map[string]<-chan mcptest.Result{}, map[string]apitest.Reply{}
	for _, tool := range []string{"moved", "changed", "kept"} {
		session, turn := turnOf(a, "")
		sent[tool] = mcptest.Connect(t, a.URL, turn, mcptest.Newer, nil).Start(tool, `{}`)
		pending[tool] = nextApproval(t, a, session)
	}
	text, err := os.ReadFile(a.ConfigPath)
	expect.OK(t, err)
	edit := strings.NewReplacer("backend: api, grant: {method: GET, path: /moved}", "backend: notes", "/before", "/after")
	a.Write(t, filepath.Base(a.ConfigPath), edit.Replace(string(text)))
	// Under the old policy, the change of a grant would void its approval.
	a.Write(t, "policy.cedar", stays)
	expect.OK(t, a.Server.Reload())
	for tool, approval := range pending {
		decide(a, approval, `{"decision":"approve"}`)
		if tool == "kept" {
			(<-sent[tool]).OK()
		} else if result := (<-sent[tool]).Failed("has changed", "list the tools again"); result.Lease("lease_id") != "" {
			t.Errorf("%s got a lease: %v", tool, result.Meta)
		}
	}
}
