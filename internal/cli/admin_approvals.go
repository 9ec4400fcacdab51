package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

func newApprovals() *cobra.Command {
	return listing[api.Approvals, api.Approval]{
		noun: "approvals",
		filters: map[string]string{
			"state":   "pending (the default), approved, denied, cancelled, expired or all",
			"session": "only this session's", "principal": principalHelp, "agent": agentHelp, "action": "only this action's",
		},
		items: func(p api.Approvals) ([]api.Approval, string, string) { return p.Approvals, p.Next, p.Warning },
		show:  printApprovals,
	}.command(&cobra.Command{
		Use:   "approvals",
		Short: "List the calls that wait for a person, and what each would get",
		Example: `  issuer admin approvals
  issuer admin approvals --state all --agent fleet:mailbot --json`,
	})
}

// newDecision returns the command `admin approve` or `admin deny`.
func newDecision(decision, short, exampleReason string) *cobra.Command {
	body := api.Decide{Decision: decision}
	cmd := &cobra.Command{
		Use:     decision + " APPROVAL",
		Short:   short,
		Example: fmt.Sprintf("  issuer admin %s a01k3m9x2q7vt5c8hd4e --reason %q", decision, exampleReason),
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return errors.New("the approval's id is empty; give one that \"issuer admin approvals\" lists")
			}
			admin, err := adminClient(cmd)
			if err != nil {
				return err
			}
			var decided api.Approval
			path := "/v1/admin/approvals/" + url.PathEscape(args[0])
			if err := admin.Do(cmd.Context(), http.MethodPost, path, nil, body, &decided); err != nil {
				return err
			}
			if wantsJSON(cmd) {
				return printJSON(cmd.OutOrStdout(), decided)
			}
			return printApprovals(cmd.OutOrStdout(), []api.Approval{decided})
		},
	}
	cmd.Flags().StringVar(&body.Reason, "reason", "", "why, for the audit log")
	return cmd
}

// printApprovals uses no table and cuts nothing short, since a person decides on what is shown.
func printApprovals(w io.Writer, approvals []api.Approval) error {
	var text strings.Builder
	for i, a := range approvals {
		if i > 0 {
			text.WriteByte('\n')
		}
		state := a.State
		switch {
		case a.State == "pending":
			state += " until " + timestamp(a.ExpiresAt)
		case a.State == "cancelled" && a.By != "":
			state = withDetail("cancelled after a yes by "+a.By, a.Cause)
		case a.State == "cancelled":
			state = withDetail(state, a.Cause)
		case a.By != "":
			state = withDetail(state+" by "+a.By, a.Reason)
		}
		fmt.Fprintln(&text, printable.Line(a.ID+"  "+state))
		for _, field := range [][2]string{
			{"principal", a.Principal},
			{"agent", strings.Join(append([]string{a.Agent}, a.Parents...), ", under ")},
			{"task", a.Task},
			{"turn", withDetail(fmt.Sprintf("%d of session %s", a.Turn, a.SessionID), a.Ref)},
			{"call", binding.Call{Type: a.Action, Args: a.Args}.String()},
			{"seen", strings.Join(a.Seen, ", ")},
			{"rules", strings.Join(a.Rules, ", ")},
			{"grant", fmt.Sprintf("%v at %s: %s", time.Duration(a.TTL), a.Backend, a.Grant)},
		} {
			fmt.Fprintf(&text, "  %-9s  %s\n", field[0], cmp.Or(printable.Line(field[1]), "-"))
		}
		if a.Tool != "" {
			fmt.Fprintf(&text, "  %-9s  %s, which the issuer calls with only this input\n", "tool", printable.Line(a.Tool))
			for _, line := range printable.Input(a.Input, nil) {
				fmt.Fprintf(&text, "%13s%s\n", "", line)
			}
		}
		if says := a.AgentSays.String(); says != "" {
			fmt.Fprintf(&text, "  %s\n", printable.Line(says))
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
