package cli

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/cli/adminclient"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

func newAdminAccounts() *cobra.Command {
	cmd := listing[api.Accounts, api.Account]{
		noun: "accounts",
		filters: map[string]string{
			"principal": principalHelp, "backend": "only this backend's",
			"state": "connected, lost, disconnecting or disconnected",
		},
		items: func(p api.Accounts) ([]api.Account, string, string) { return p.Accounts, p.Next, p.Warning },
		show: asTable("PRINCIPAL\tBACKEND\tSTATE\tSINCE\tDETAIL", func(a api.Account) []string {
			return []string{a.Principal, a.Backend, accountState(a), timestamp(a.Since), cmp.Or(a.Error, a.Caveat, a.Scope)}
		}),
	}.command(&cobra.Command{
		Use:   "accounts",
		Short: "List people's own accounts: who has connected what",
		Example: `  issuer admin accounts --principal corp:alice
  issuer admin accounts --state disconnecting`,
	})
	cmd.Flag("limit").Usage = "the most to list, by principal and backend; 0 for all"
	return cmd
}

func accountState(a api.Account) string {
	if a.Caveat != "" {
		return withDetail(a.State, "may still work")
	}
	return a.State
}

// noteConnectedAccounts reminds an admin that a revoked principal's own accounts are still connected. It is only advice,
// so it prints nothing if the request fails.
func noteConnectedAccounts(cmd *cobra.Command, admin *adminclient.Client, principal string) {
	var page api.Accounts
	query := url.Values{"principal": {principal}, "state": {"connected"}}
	if admin.Do(cmd.Context(), http.MethodGet, "/v1/admin/accounts", query, nil, &page) == nil && len(page.Accounts) > 0 {
		cmd.PrintErrln(printable.Line(fmt.Sprintf("%s still has %s. If they have left, see: issuer admin disconnect --help",
			principal, count(len(page.Accounts), "connected account"))))
	}
}
