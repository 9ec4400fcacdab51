package cli

import (
	"cmp"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
)

// addSessionFlags gives run or mcp the flags that describe a session. Call finish once they have been parsed.
func addSessionFlags(cmd *cobra.Command, opts *harness.RunOptions) (finish func()) {
	scope := addCallFlags(cmd, "scope", "let the agent ask for this `action`; "+
		"by default, for those in the tool map and MCP servers' tools",
		"`name=value`, to narrow the scope before it; repeat it to allow several values")
	asks := map[int]bool{}
	cmd.Flags().Func("ask", "let the agent have this `action` only after your yes; "+
		"it adds to --scope, or else to the tool map", func(action string) error {
		asks[len(scope.calls)] = true
		scope.calls = append(scope.calls, broker.Call{Action: action, Args: map[string][]string{}})
		return nil
	})
	budgets := map[int]*int{}
	scope.addPerCallFlag("max-calls", "the most `leases` that the scope before it allows", func(i int, text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			return errors.New("write 0 or more")
		}
		budgets[i] = &n
		return nil
	})
	flags := cmd.Flags()
	flags.StringVar(&opts.ToolsFile, "tools", "", "the tool map's `file`; tools.yaml beside the config file by default")
	flags.StringVar(&opts.Task, "task", "", "what the agent is to do, for the audit log and for approvers")
	flags.DurationVar(&opts.TTL, "ttl", 0, "end the session after this long")
	flags.DurationVar(&opts.Wait, "wait", 30*time.Second, "how long an embedded issuer stays to finish revocations")
	addURLFlag(cmd, &opts.URL, "use the running issuer at this URL (ISSUER_URL)")
	flags.StringVar(&opts.Principal.TokenFile, "principal-token-file", "",
		"the `file` of the principal's JWT; by default one is signed with the local identity")
	flags.StringVar(&opts.Agent.TokenFile, "agent-token-file", "",
		"the `file` of the agent's JWT; by default one is signed with the local identity")
	flags.StringVar(&opts.Principal.Subject, "principal", "", "the local principal's `name`; your user name by default")
	flags.StringArrayVar(&opts.Principal.Groups, "group", nil, "a `group` that the local principal is in")
	flags.StringArrayVar(&opts.Principal.Claims, "claim", nil,
		"a claim of the local principal, as `name=value`; repeat it for a list")
	flags.StringVar(&opts.Agent.Subject, "agent", "", "the `name` of your own or the local agent; the program's by default")
	cmd.MarkFlagsMutuallyExclusive("principal-token-file", "principal")
	cmd.MarkFlagsMutuallyExclusive("principal-token-file", "group")
	cmd.MarkFlagsMutuallyExclusive("principal-token-file", "claim")
	cmd.MarkFlagsMutuallyExclusive("agent-token-file", "agent")
	return func() {
		for i, call := range scope.calls {
			opts.Scope = append(opts.Scope, harness.ScopeEntry{Call: call, MaxCalls: budgets[i], Ask: asks[i]})
		}
		opts.URL = cmp.Or(opts.URL, os.Getenv(harness.URLVar))
	}
}
