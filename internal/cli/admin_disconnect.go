package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/cli/adminclient"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

func newDisconnect() *cobra.Command {
	var order api.Disconnect
	var backend string
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "disconnect",
		Short: "Disconnect a person's own accounts, and revoke them at their providers",
		Long: `Disconnect one or all of a principal's own accounts: end the leases that use them,
revoke them at their providers, and erase their secrets. It is safe to repeat.

It ends no session and sets no block. For someone who has left, also run
"issuer admin revoke --principal".

Exit status:
  0  the leases are dead, and every provider took the revocation
  3  a lease, a grant or a key may still work; the last line says whether
     repeating can help
  1  the order was refused, or no answer came`,
		Example: `  issuer admin disconnect --principal corp:alice --reason "left the company"
  issuer admin disconnect --principal corp:alice --backend calendar --reason "wrong account"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case order.Principal == "":
				return errors.New("--principal is missing; write provider:subject, as listed by: issuer admin accounts")
			case order.Reason == "":
				return errors.New("--reason is missing; say why, for the audit log")
			case cmd.Flag("backend").Changed:
				order.Backend = &backend
			}
			if err := checkNames(cmd); err != nil {
				return err
			}
			return disconnect(cmd, order, wait)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&order.Principal, "principal", "", "whose accounts, written provider:subject (required)")
	flags.StringVar(&backend, "backend", "", "only the account for this backend")
	flags.StringVar(&order.Reason, "reason", "", "why, for the audit log (required)")
	flags.DurationVar(&wait, "wait", 5*time.Second, "how long to wait for the leases and the providers")
	return cmd
}

func disconnect(cmd *cobra.Command, order api.Disconnect, wait time.Duration) error {
	admin, err := adminClient(cmd)
	if err != nil {
		return err
	}
	var reply api.Disconnections
	err = admin.Do(cmd.Context(), http.MethodPost, "/v1/admin/disconnections",
		url.Values{"wait": {wait.String()}}, order, &reply)
	if refused, ok := errors.AsType[*adminclient.Refusal](err); ok && refused.Status == http.StatusNotFound {
		return fmt.Errorf("%w\nTo list the names: issuer admin accounts", err)
	}
	if err != nil {
		return err
	}
	if reply.Disconnections == nil {
		return errors.New("the answer lists no accounts, so nothing is known to be disconnected; check the address")
	}
	pending, unsure := tallyDisconnections(reply.Disconnections)
	err = printResult(cmd, reply, disconnectionsText(order.Principal, reply.Disconnections))
	if pending > 0 && cmd.Annotations[servesIssuer] != "" {
		cmd.PrintErrln("No issuer is running, so this goes on at the next `issuer run`, or now with: issuer serve")
	}
	if pending+unsure > 0 {
		return &harness.ExitError{Status: statusStillRevoking, Err: err}
	}
	return err
}

// tallyDisconnections counts those that are unfinished, and those that have finished with a caveat.
func tallyDisconnections(all []api.Disconnection) (pending, unsure int) {
	for _, d := range all {
		switch {
		case !d.Done:
			pending++
		case d.Account.Caveat != "" || d.Receipt.AllDeadBy == nil:
			unsure++
		}
	}
	return pending, unsure
}

func disconnectionsText(principal string, all []api.Disconnection) string {
	if len(all) == 0 {
		return printable.Line("Nothing to disconnect: "+principal+" has never connected an account.") + "\n"
	}
	w := &strings.Builder{}
	fmt.Fprintln(w, tableText("BACKEND\tSTATE\tLEASES ENDED\tERROR", all, func(d api.Disconnection) []string {
		var ended int
		for _, l := range d.Receipt.Leases {
			if !mayWork(l) {
				ended++
			}
		}
		leases := fmt.Sprintf("%d of %d", ended, len(d.Receipt.Leases)+d.Receipt.LeasesOmitted)
		return []string{d.Account.Backend, accountState(d.Account), leases, d.Account.Error}
	}))
	for _, d := range all {
		if d.Account.Caveat != "" {
			fmt.Fprintln(w, printable.Line("Caveat on "+d.Account.Backend+": "+d.Account.Caveat))
		}
		for _, line := range harness.Caveats(d.Receipt) {
			fmt.Fprintln(w, printable.Line("Caveat "+line))
		}
	}
	accounts := count(len(all), "account")
	switch pending, unsure := tallyDisconnections(all); {
	case pending > 0:
		fmt.Fprintf(w, "STILL DISCONNECTING: %d of %s.\nThe issuer keeps trying. "+
			"Repeat this for a newer answer, or watch: issuer admin accounts --state disconnecting\n",
			pending, accounts)
	case unsure > 0:
		fmt.Fprintf(w, "NOT KNOWN DEAD: %d of %s may still work outside the issuer.\n"+
			"The issuer has done all that it can, so repeating this will not help.\n",
			unsure, accounts)
	default:
		fmt.Fprintf(w, "All disconnected: %s revoked at the provider.\n", accounts)
	}
	return w.String()
}
