package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/cli/policytool"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// statusDiffers is the exit status when a test case fails or a replayed decision changes. If the policy could not be
// tried at all, the status is 1.
const statusDiffers = 2

func newPolicy() *cobra.Command {
	cmd := commandGroup("policy", "Try a policy before it ships", newPolicyTest(), newPolicyExplain(), newPolicyReplay())
	addConfigFlag(cmd)
	cmd.PersistentFlags().String("policy", "", "a Cedar file to try in place of the config's")
	cmd.PersistentFlags().Bool("json", false, "print JSON")
	return cmd
}

func newPolicyTest() *cobra.Command {
	return &cobra.Command{
		Use:   "test FILE...",
		Short: "Run allow, deny and approval cases against the policy",
		Long: `Run the cases in YAML files through the issuer's own rules, minting nothing.
The status is 0 if all pass, 2 if any fails, and 1 if they could not be run.

  defaults: {principal: user:alice, agent: agent:mailbot}
  cases:
    - {ask: thread.read, args: {thread: "42"}, expect: allow}`,
		Example: "  issuer policy test policy_test.yaml\n  issuer policy test --policy new.cedar --json tests/*.yaml",
		Args:    cobra.MinimumNArgs(1),
		RunE: withConfig(func(cmd *cobra.Command, paths []string, cfg *config.Config) error {
			results, err := policytool.Test(cmd.Context(), cfg, paths)
			if err != nil {
				return err
			}
			var text strings.Builder
			failed := 0
			for _, r := range results {
				if r.Failure != "" {
					failed++
					heading := strings.TrimSpace(fmt.Sprintf("%s:%d: FAIL %s", r.File, r.Line, r.Name))
					fmt.Fprintf(&text, "%s\n    %s\n", printable.Line(heading), printable.Line(r.Failure))
				}
			}
			passed := len(results) - failed
			fmt.Fprintf(&text, "%d passed, %d failed.\n", passed, failed)
			err = printResult(cmd, map[string]any{"passed": passed, "failed": failed, "cases": results}, text.String())
			if failed > 0 {
				return &harness.ExitError{Status: statusDiffers, Err: err}
			}
			return err
		}),
	}
}

func newPolicyExplain() *cobra.Command {
	var req policytool.Request
	var claims []string
	cmd := &cobra.Command{
		Use:   "explain ACTION [NAME=VALUE...]",
		Short: "Show the decision on one request, its rules, and the grant that it would yield",
		Long: "Show the decision on one request, its rules, and the grant that it would yield, minting nothing. " +
			"Repeat NAME=VALUE for each item of a list.",
		Example: `  issuer policy explain thread.read thread=42 --principal user:alice --agent agent:mailbot
  issuer policy explain contacts.read --principal user:alice --agent agent:mailbot --seen untrusted --json`,
		Args: cobra.MinimumNArgs(1),
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) (err error) {
			req.Action, req.Args = args[0], args[1:]
			if req.Claims, err = claim.ParsePairs(claims); err != nil {
				return err
			}
			if req.Time.IsZero() {
				req.Time = time.Now()
			}
			e, err := policytool.Explain(cmd.Context(), cfg, req)
			if err != nil {
				return err
			}
			return printResult(cmd, e, explanationText(e))
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Principal, "principal", "", "whom the agent works for, written provider:subject")
	flags.StringArrayVar(&req.Groups, "group", nil, "a group of the principal's, written provider:group; may be repeated")
	flags.StringArrayVar(&claims, "claim", nil, "a claim of the principal's, as `name=value`; repeat it for a list")
	flags.StringVar(&req.Agent, "agent", "", "the agent that asks, written provider:subject")
	flags.StringArrayVar(&req.Parents, "parent", nil, "an agent above a sub-agent, nearest first; may be repeated")
	flags.StringSliceVar(&req.Seen, "seen", nil, "the labels that the session has seen, with commas between")
	flags.IntVar(&req.Turn, "turn", 1, "the turn's number")
	flags.TimeVar(&req.Time, "time", time.Time{},
		[]string{time.RFC3339}, "when it asks, such as 2026-01-31T09:00:00Z; now by default")
	flags.DurationVar(&req.TTL, "ttl", 0, "the life that it asks for; the action's own by default")
	return cmd
}

func explanationText(e policytool.Explanation) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n%s\n", printable.Line(e.Call.String()), printable.Line(e.String()))
	for _, name := range slices.Sorted(maps.Keys(e.RuleTexts)) {
		fmt.Fprintf(&text, "\nRule %s:\n%s\n", printable.Line(name), printable.Text(e.RuleTexts[name]))
	}
	if e.Grant != nil {
		fmt.Fprintf(&text, "\nGrant at backend %s (%s):\n", e.Backend, e.BackendType)
		_ = printJSON(&text, e.Grant) // It was decoded from JSON, so it encodes.
	}
	if e.SessionPolicy != nil {
		text.WriteString("\nIAM session policy:\n")
		_ = printJSON(&text, e.SessionPolicy) // A JSON encoder wrote it, so it is valid.
	}
	return text.String()
}
