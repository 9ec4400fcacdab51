package cli

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/cli/check"
	"github.com/jitissuer/jit-issuer/internal/harness"
)

func newCheck() *cobra.Command {
	var offline bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the config and policy, and have each backend mint and revoke",
		Long: `Check the config, the policy, the certificate and the providers' keys. Then have
each backend check itself, and mint and revoke a credential for one of its actions.

It is safe beside a running issuer, and before the first start. The exit status is
1 if anything is fatal; warnings leave it 0.`,
		Example: `  issuer check
  issuer check --offline --config deploy/issuer.yaml --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An interrupt must not leave a trial credential behind.
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			var results []check.Result
			if cfg, faults := loadConfig(cmd); faults == nil {
				results = check.Run(ctx, cfg, offline)
			} else {
				for fault := range strings.SplitSeq(faults.Error(), "\n") {
					results = append(results, check.Result{Level: check.Fatal, Part: "config", Message: fault})
				}
			}
			err := printResult(cmd, map[string]any{"ok": !check.Failed(results), "results": results}, checkText(results))
			if check.Failed(results) {
				return &harness.ExitError{Status: 1, Err: err}
			}
			return err
		},
	}
	addConfigFlag(cmd)
	cmd.Flags().BoolVar(&offline, "offline", false, "use no network, and read no backend's secret")
	addJSONFlag(cmd)
	return cmd
}

func checkText(results []check.Result) string {
	tally := map[check.Level]int{}
	for _, r := range results {
		tally[r.Level]++
	}
	table := tableText("RESULT\tPART\tDETAIL", results, func(r check.Result) []string {
		level := string(r.Level)
		if r.Level == check.Fatal || r.Level == check.Warning {
			level = strings.ToUpper(level)
		}
		return []string{level, r.Part, r.Message}
	})
	return fmt.Sprintf("%s\n%d fatal, %s, %d skipped.\n",
		table, tally[check.Fatal], count(tally[check.Warning], "warning"), tally[check.Skipped])
}
