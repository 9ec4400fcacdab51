package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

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
	cmd.Flags().BoolVar(&device, "device", false, "sign in on another device, with a code; the default where there is no browser")
	cmd.Flags().BoolVar(&admin, "admin", false, "sign in as an admin or approver, for issuer admin; no agent's session uses this login")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if os.Getenv(harness.BrokerVar) != "" {
			return errors.New("this is inside an `issuer run`, whose tools get credentials by themselves; the person signs in outside it")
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
			opts.Say("The provider gave no refresh token, so this login ends at %s. The client must be allowed offline_access.", moment(signedIn.Expiry))
		}
		if exists(userConfig()) {
			opts.Say("Your own config, %s, goes before this login; add --login to a command to use the login.", userConfig())
		}
		return printf(cmd, "Signed in to %s as %s.\n", signedIn.URL, printable.Line(signedIn.Name))
	}
	return cmd
}

func moment(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func newLogout() *cobra.Command {
	var onlyAdmin bool
	cmd := &cobra.Command{
		Use:   "logout",
		Short: "Remove your logins from this machine, and revoke them at the provider",
		Long: `Remove your logins from this machine, and revoke them at the provider. It says what stays valid, and until when.
The exit status is 1 if the provider did not take a revocation that it should have.`,
		Example: "  issuer logout\n  issuer logout --admin",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&onlyAdmin, "admin", false, "end only the login that --admin made")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (failures error) {
		roles, found := []tokens.Role{tokens.Admin, tokens.Principal}, false
		if onlyAdmin {
			roles = roles[:1]
		}
		for _, role := range roles {
			out, err := login.UsersStore().SignOut(cmd.Context(), role)
			if err == nil && out != nil {
				err = reportSignOut(cmd, role, out)
			}
			found, failures = found || out != nil, errors.Join(failures, err)
		}
		if !found && failures == nil {
			return printf(cmd, "You are not signed in.\n")
		}
		return failures
	}
	return cmd
}

func reportSignOut(cmd *cobra.Command, role tokens.Role, out *login.SignedOut) error {
	const byHand = "a copy of its refresh token would work until it lapses, or you end it in your account at the provider"
	l := out.Login
	if l == nil {
		return fmt.Errorf("the %s's login is removed but not revoked, since %w; %s", role, out.NotRevoked, byHand)
	}
	text := fmt.Sprintf("Signed out of %s as %s.\n", l.URL, printable.Line(l.Name))
	var failure error
	switch {
	case errors.Is(out.NotRevoked, login.ErrCannotRevoke):
		text += fmt.Sprintf("  The login is not revoked, since %v: %s.\n", out.NotRevoked, byHand)
	case out.NotRevoked != nil:
		failure = fmt.Errorf("the %s's login is removed but not revoked, since %w; %s", role, out.NotRevoked, byHand)
	case !l.RefreshToken.IsZero():
		text += "  The provider has taken the revocation of the refresh token.\n"
	}
	if time.Now().Before(l.Expiry) {
		text += fmt.Sprintf("  The issuer would accept a copy of the last token until %s.\n", moment(l.Expiry))
	}
	if role == tokens.Principal {
		text += "  Agents that are running keep their sessions until those end.\n"
	}
	return errors.Join(printf(cmd, "%s", text), failure)
}
