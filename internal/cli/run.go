package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
)

func newRun() *cobra.Command {
	var opts harness.RunOptions
	cmd := &cobra.Command{
		Use:   "run [--scope ACTION [--arg NAME=VALUE]...]... -- AGENT [ARG...]",
		Short: "Run an agent, confined, whose tools get credentials that die when it exits",
		Long: `Run an agent in a session of its own. Its tools get their credentials from a broker, by the tool map or
with issuer exec. The agent can reach the broker, so the scope and your answers to --ask are the boundary.
Claude Code and Codex need no flags: see issuer profile.

With a config file and no --url, the issuer runs inside this process unless one is running already.
With no config file, it uses the issuer that you have signed in to with issuer login.`,
		Example: `  issuer run -- claude
  issuer run --ask orders.write -- codex
  issuer run --scope orders.read -- sh -c 'issuer exec --action orders.read -- psql -c "TABLE orders"'`,
	}
	addWrapperFlags(cmd, &opts.Confine, &opts.AllowPlainHTTP)
	finishFlags := addSessionFlags(cmd, &opts)
	flags := cmd.Flags()
	flags.StringVar(&opts.Profile, "profile", "", "use the agent's profile of this `name`, or none; by default it goes by the program")
	flags.BoolVar(&opts.OmitCommands, "omit-commands", false, "keep the agent's commands out of the audit log")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		finishFlags()
		if os.Getenv(harness.BrokerVar) != "" {
			return harnessExit(errors.New("this is already inside an `issuer run`; use `issuer exec` here"))
		}
		if opts.Login, err = principalsLogin(cmd, hasConfig(cmd), opts.URL); err == nil && opts.Login == nil {
			opts.Config, err = configIfAny(cmd)
		}
		if err != nil {
			return harnessExit(err)
		}
		named := cmd.Flag("config")
		opts.ConfigFoundHere = !named.Changed && os.Getenv("ISSUER_CONFIG") == "" && !filepath.IsAbs(named.DefValue)
		opts.Reload = func() (*config.Config, error) { return loadConfig(cmd) }
		opts.Command = args
		err = harness.Run(cmd.Context(), opts)
		if opts.URL != "" && errors.Is(err, client.ErrUnreachable) {
			err = fmt.Errorf("%w; check --url or %s, and that the issuer is running", err, harness.URLVar)
		}
		return harnessExit(err)
	}
	return cmd
}

// addSessionFlags gives run or mcp the flags that describe a session. Call finish once they have been parsed.
func addSessionFlags(cmd *cobra.Command, opts *harness.RunOptions) (finish func()) {
	scope := addCallFlags(cmd, "scope", "let the agent ask for this `action`; by default, for those in the tool map and MCP servers' tools",
		"`name=value`, to narrow the scope before it; repeat it to allow several values")
	asks := map[int]bool{}
	cmd.Flags().Func("ask", "let the agent have this `action` only after your yes; it adds to --scope, or else to the tool map", func(action string) error {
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
	flags.StringVar(&opts.Agent.TokenFile, "agent-token-file", "", "the `file` of the agent's JWT; by default one is signed with the local identity")
	flags.StringVar(&opts.Principal.Subject, "principal", "", "the local principal's `name`; your user name by default")
	flags.StringArrayVar(&opts.Principal.Groups, "group", nil, "a `group` that the local principal is in")
	flags.StringArrayVar(&opts.Principal.Claims, "claim", nil, "a claim of the local principal, as `name=value`; repeat it for a list")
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
