package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/tokens"
)

func newLogin() *cobra.Command {
	var device, admin bool
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Sign in to a team's issuer, at your company's identity provider",
		Long: `Sign in to a team's issuer, at your company's identity provider. After that, run, mcp and exec need no config
file and no token files. Nor does admin, after a sign-in with --admin.

Whoever runs the issuer at URL gets proof of who you are, so take the address from a source that you trust.`,
		Example: `  issuer login https://issuer.example.com
  issuer login --admin --device https://issuer.example.com`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVar(&device, "device", false,
		"sign in on another device, with a code; the default where there is no browser")
	cmd.Flags().BoolVar(&admin, "admin", false,
		"sign in as an admin or approver, for issuer admin; no agent's session uses this login")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if os.Getenv(harness.BrokerVar) != "" {
			return errors.New("this is inside an `issuer run`, whose tools get credentials by themselves; " +
				"the person signs in outside it")
		}
		opts := login.Options{URL: args[0], Role: tokens.Principal, Device: device, Browse: login.UsersBrowser()}
		opts.Say = func(format string, args ...any) { cmd.PrintErrln(printable.Line(fmt.Sprintf(format, args...))) }
		if admin {
			opts.Role = tokens.Admin
		}
		signedIn, err := login.UsersStore().SignIn(cmd.Context(), opts)
		if err != nil {
			return err
		}
		if signedIn.RefreshToken.IsZero() {
			opts.Say("The provider gave no refresh token, so this login ends at %s. "+
				"The client must be allowed offline_access.", timestamp(signedIn.Expiry))
		}
		if exists(userConfig()) {
			opts.Say("Your own config, %s, goes before this login; add --login to a command to use the login.", userConfig())
		}
		return printf(cmd, "Signed in to %s as %s.\n", signedIn.URL, printable.Line(signedIn.Name))
	}
	return cmd
}
