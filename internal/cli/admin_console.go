package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/harness/login"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/server/console"
	"github.com/jitissuer/jit-issuer/secret"
	"github.com/jitissuer/jit-issuer/tokens"
)

func newConsole() *cobra.Command {
	return &cobra.Command{
		Use:   "console",
		Short: "Print a one-time link to the admin console",
		Long: `Print a one-time link to the admin console.

The link signs one browser in, with every right, within five minutes. It is made
with the issuer's keys, so run this on the issuer's host. It needs no identity
provider.`,
		Example: `  issuer admin console
  issuer admin console --config /etc/issuer/issuer.yaml`,
		Args: cobra.NoArgs,
		RunE: printConsoleLink,
	}
}

func printConsoleLink(cmd *cobra.Command, _ []string) error {
	if cmd.Flag("url").Changed || cmd.Flag("token-file").Changed || wantsLogin(cmd) ||
		!hasConfig(cmd) && login.UsersStore().Has(tokens.Admin) {
		return errors.New("a link is made on the issuer's host, without --url and --token-file; " +
			"from elsewhere, open /console and sign in there")
	}
	cfg, err := loadConfig(cmd)
	if err != nil {
		return err
	}
	keys, err := keysForLink(cfg)
	if err != nil {
		return err
	}
	if onLaptop(cfg) && nobodyListens(cmd.Context(), cfg.Listen) {
		cmd.PrintErrln("No issuer is running, and the link needs one. Start it with: issuer serve")
	}
	now := time.Now()
	return printLink(cmd, console.Link(cfg.URL, keys, localid.HostAdmin(), now), now)
}

// keysForLink returns the keys with which a one-time link to the console is made.
func keysForLink(cfg *config.Config) (*tokens.Keyring, error) {
	if cfg.Console.Disabled {
		return nil, errors.New("the console is off; remove console.disabled from the config, and restart the issuer")
	}
	keys, err := tokens.OpenKeyring(server.KeysDir(cfg), time.Now)
	if errors.Is(err, tokens.ErrNoKeys) {
		return nil, fmt.Errorf("there are no keys in %s, so the issuer has never run here; start it first",
			server.KeysDir(cfg))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; run this as the issuer's user", err)
	}
	return keys, nil
}

// printLink prints a one-time link that was made at now.
func printLink(cmd *cobra.Command, secretLink secret.Value, now time.Time) error {
	link := secretLink.Reveal()
	if wantsJSON(cmd) {
		expiresAt := now.Add(console.LinkLifetime).UTC().Truncate(time.Second)
		return printJSON(cmd.OutOrStdout(), map[string]any{"url": link, "expires_at": expiresAt})
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "Open this link within five minutes. It works once, for whoever has it.")
	return printf(cmd, "%s\n", link)
}
