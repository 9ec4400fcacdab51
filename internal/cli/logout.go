package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/tokens"
)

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
			found = found || out != nil
			failures = errors.Join(failures, err)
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
		text += fmt.Sprintf("  The issuer would accept a copy of the last token until %s.\n", timestamp(l.Expiry))
	}
	if role == tokens.Principal {
		text += "  Agents that are running keep their sessions until those end.\n"
	}
	return errors.Join(printf(cmd, "%s", text), failure)
}
