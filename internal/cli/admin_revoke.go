package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/cli/adminclient"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

const (
	// statusStillRevoking is the exit status when the revocation is recorded, but a credential may still work.
	statusStillRevoking = 3
	// receiptRows is the most leases that a receipt lists, so that it fits on one screen with its summary.
	receiptRows = 20
)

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
				cmd.PrintErrln("No issuer is running, so revocation goes on at the next `issuer run`, or now with: issuer serve")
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
	flags.DurationVar(&block, "block", 0, "refuse new sessions for this long: 1h by default for a principal or an agent, 0s for no block")
	flags.BoolVar(&order.Force, "force", false, "block a principal or an agent that has never had a session")
	flags.DurationVar(&wait, "wait", 5*time.Second, "how long to wait for the credentials to die")
	targets := []string{"session", "lease", "principal", "agent", "all"}
	cmd.MarkFlagsOneRequired(targets...)
	cmd.MarkFlagsMutuallyExclusive(targets...)
	return cmd
}

func mayWork(l api.Lease) bool { return l.State != "ended" || l.Caveat != "" }

// receiptText describes what a revocation ended, with the credentials that may still work first.
func receiptText(receipt api.Receipt) string {
	w := &strings.Builder{}
	alive := slices.DeleteFunc(slices.Clone(receipt.Leases), func(l api.Lease) bool { return !mayWork(l) })
	rows := slices.Concat(alive, slices.DeleteFunc(slices.Clone(receipt.Leases), mayWork))
	if len(rows) > 0 {
		w.WriteString(tableText(leaseHeader, rows[:min(len(rows), receiptRows)], func(l api.Lease) []string {
			if l.Caveat != "" {
				l.Caveat = "see the caveat" // Each sentence is printed once, below.
			}
			return leaseRow(l)
		}))
		if len(rows) > receiptRows {
			fmt.Fprintf(w, "... and %d more, which --json lists.\n", len(rows)-receiptRows)
		}
	}
	if receipt.LeasesOmitted > 0 {
		fmt.Fprintf(w, "The receipt leaves out %s. To list them: issuer admin leases\n", count(receipt.LeasesOmitted, "more lease"))
	}
	if w.Len() > 0 {
		fmt.Fprintln(w)
	}
	fmt.Fprintf(w, "Ended %s.\n", count(*receipt.Sessions, "session"))
	if b := receipt.Block; b != nil {
		fmt.Fprintln(w, printable.Line(fmt.Sprintf("Blocked %s until %s. To lift it: issuer admin unblock %s", blocked(*b),
			timestamp(b.ExpiresAt), b.ID)))
	}
	for _, line := range harness.Caveats(receipt) {
		fmt.Fprintln(w, printable.Line("Caveat "+line))
	}
	return w.String() + verdictOf(receipt, len(alive)) + "\n"
}

// verdictOf sums a receipt up. alive counts the listed leases that may still work; the list alone proves no death.
func verdictOf(receipt api.Receipt, alive int) string {
	total := len(receipt.Leases) + receipt.LeasesOmitted
	which := fmt.Sprintf("%d of %s may still work.", alive, count(total, "credential"))
	switch {
	case alive == 0:
		which = "credentials that are not listed may still work."
	case receipt.LeasesOmitted > 0 || receipt.Caveat != "":
		which = "at least " + which
	}
	switch {
	case receipt.AllDead() && total == 0:
		return "All dead: no credential was alive."
	case receipt.AllDead():
		return fmt.Sprintf("All dead: %s revoked.", count(total, "credential"))
	case receipt.Settled:
		return "NOT KNOWN DEAD: " + which + "\nThe issuer has done all that it can, so repeating this will not help."
	}
	outlook := "No time can be promised for the end."
	if receipt.AllDeadBy != nil {
		outlook = fmt.Sprintf("At worst, all lapse by %s.", timestamp(*receipt.AllDeadBy))
	}
	return fmt.Sprintf("STILL REVOKING: %s %s\nThe issuer keeps trying. Repeat this for a newer receipt, or watch: issuer admin leases --state revoking",
		which, outlook)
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
			if err := admin.Do(cmd.Context(), http.MethodDelete, "/v1/admin/blocks/"+url.PathEscape(args[0]), nil, nil, nil); err != nil {
				return err
			}
			return printResult(cmd, map[string]string{"lifted": args[0]}, "Lifted block "+args[0]+".\n")
		},
	}
}
