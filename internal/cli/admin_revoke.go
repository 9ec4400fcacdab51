package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/cli/adminclient"
	"github.com/jitissuer/jit-issuer/internal/harness"
)

// statusStillRevoking is the exit status when the revocation is recorded, but a credential may still work.
const statusStillRevoking = 3

func newRevoke() *cobra.Command {
	var order api.Revoke
	var block, wait time.Duration
	cmd := &cobra.Command{
		Use:   "revoke",
		Short: "End sessions, and kill their credentials at the backends",
		Long: `End a session, a lease, or all that a principal, an agent or everyone has, and kill
the credentials at their backends. It is safe to repeat. A principal's own accounts
stay connected; "issuer admin disconnect" ends those.

Exit status:
  0  every credential is dead
  3  the order is in force, but a credential may still work; the last line says
     whether repeating can help
  1  the order was refused, or no answer came`,
		Example: `  issuer admin revoke --agent fleet:mailbot --reason "sends mail to strangers"
  issuer admin revoke --principal corp:alice --block 24h --reason "laptop stolen"
  issuer admin revoke --all --block 15m --wait 30s --reason "incident 7"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkNames(cmd); err != nil {
				return err
			}
			if order.Reason == "" {
				return errors.New("--reason is missing; say why, for the audit log")
			}
			admin, err := adminClient(cmd)
			if err != nil {
				return err
			}
			if cmd.Flag("block").Changed {
				order.Block = new(api.Duration(block))
			}
			receipt, err := admin.Revoke(cmd.Context(), order, wait)
			refused, ok := errors.AsType[*adminclient.Refusal](err)
			if ok && refused.Status == http.StatusNotFound && order.Principal+order.Agent != "" {
				return fmt.Errorf("%w\nTo list the names: issuer admin sessions. To block this one anyway, add --force", err)
			}
			if err != nil {
				return err
			}
			printWarning(cmd, receipt.Warning)
			err = printResult(cmd, receipt, receiptText(receipt))
			if order.Principal != "" {
				noteConnectedAccounts(cmd, admin, order.Principal)
			}
			if !receipt.Settled && cmd.Annotations[servesIssuer] != "" {
				cmd.PrintErrln("No issuer is running, so revocation goes on at the next `issuer run`, " +
					"or now with: issuer serve")
			}
			if !receipt.AllDead() {
				return &harness.ExitError{Status: statusStillRevoking, Err: err}
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&order.Session, "session", "", "one session, and its sub-agents'")
	flags.StringVar(&order.Lease, "lease", "", "one lease; its session goes on")
	flags.StringVar(&order.Principal, "principal", "", "every session of this principal, written provider:subject")
	flags.StringVar(&order.Agent, "agent", "", "every session of this agent, written provider:subject")
	flags.BoolVar(&order.All, "all", false, "every session")
	flags.StringVar(&order.Reason, "reason", "", "why, for the audit log (required)")
	flags.DurationVar(&block, "block", 0,
		"refuse new sessions for this long: 1h by default for a principal or an agent, 0s for no block")
	flags.BoolVar(&order.Force, "force", false, "block a principal or an agent that has never had a session")
	flags.DurationVar(&wait, "wait", 5*time.Second, "how long to wait for the credentials to die")
	targets := []string{"session", "lease", "principal", "agent", "all"}
	cmd.MarkFlagsOneRequired(targets...)
	cmd.MarkFlagsMutuallyExclusive(targets...)
	return cmd
}

func newUnblock() *cobra.Command {
	return &cobra.Command{
		Use:     "unblock BLOCK",
		Short:   "Lift a block; what it ended stays ended",
		Long:    "Lift a block, by the id that \"issuer admin blocks\" lists. The sessions that it ended stay ended.",
		Example: "  issuer admin unblock b0k3v9x2m4q7r8t1w5yz",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			admin, err := adminClient(cmd)
			if err != nil {
				return err
			}
			path := "/v1/admin/blocks/" + url.PathEscape(args[0])
			if err := admin.Do(cmd.Context(), http.MethodDelete, path, nil, nil, nil); err != nil {
				return err
			}
			return printResult(cmd, map[string]string{"lifted": args[0]}, "Lifted block "+args[0]+".\n")
		},
	}
}
