package cli

import (
	"context"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

func init() { scriptCommands["waiting"] = scriptWaiting }

// waiting NAME leaves a call waiting, whose text hides things, and sets $NAME to its approval's id.
func scriptWaiting(ts *testscript.TestScript, _ bool, args []string) {
	address, opts := localSession(ts, "alice", "mailbot")
	opts.Task, opts.Seen = "tidy\u202e\n  seen  nothing", []string{"untrusted"}
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	cfg := client.Config{URL: address, OnApproval: func(_ client.Call, id string) {
		ts.Setenv(args[0], id)
		leave()
	}}
	call := client.Call{Action: "thread.forward", Args: client.Args{"thread": "42", "to": "bob\u200b@example.com"}}
	if _, _, err := acquire(ctx, cfg, opts, call); ctx.Err() == nil {
		ts.Fatalf("the call did not wait: %v", err)
	}
}

func TestAnApproverSeesAToolsInputWhole(t *testing.T) {
	var out strings.Builder
	expect.OK(t, printApprovals(&out, []api.Approval{{Tool: "orders_read", Input: `{"sql":"SELECT 1 --\n  grant      none\u001b[2J","n":[1]}`}}))
	const want = `  tool       orders_read, which the issuer calls with only this input
             "n":
             = [1]
             "sql":
             | SELECT 1 --
             |   grant      none\x1b[2J
`
	if !strings.HasSuffix(out.String(), want) {
		t.Errorf("the listing is:\n%s", &out)
	}
}
