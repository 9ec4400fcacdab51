package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/harness/localid"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
)

func newBackup() *cobra.Command {
	return &cobra.Command{
		Use:     "backup FILE",
		Short:   "Copy the SQLite store to a new file, even while the server runs",
		Example: "  issuer backup monday.db",
		Args:    cobra.ExactArgs(1),
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
			if err := server.BackUp(cmd.Context(), cfg, args[0]); err != nil {
				return err
			}
			return printf(cmd, "Wrote %s. It has no keys: back up %s apart from it.\n", args[0], server.KeysDir(cfg))
		}),
	}
}

func newRestore() *cobra.Command {
	var opts server.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore [FILE]",
		Short: "Make a backup fit to serve, by ending every session in it",
		Long: `Run this before any replica starts on a backup, or once running replicas have found that the store lost commits.
FILE is a SQLite backup; the store that it replaces is kept beside it.
For PostgreSQL, load the dump and give no FILE.`,
		Example: "  issuer restore monday.db\n  issuer restore --block 1h",
		Args:    cobra.MaximumNArgs(1),
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
			if opts.Block < 0 {
				return errors.New("--block is negative; write a time such as 1h")
			}
			opts.By = localid.HostAdmin()
			if len(args) > 0 {
				opts.File = args[0]
			}
			done, err := server.Restore(cmd.Context(), cfg, opts)
			out := cmd.OutOrStdout()
			if done.Kept != "" {
				fmt.Fprintf(out, "The store that was there is kept as %s.\n", done.Kept)
			}
			if err != nil {
				return err
			}
			fmt.Fprintf(out, "Ended %s. A running replica, or the next start, revokes %s.\n",
				count(done.Sessions, "session"), count(done.Leases, "lease"))
			if done.Accounts > 0 {
				fmt.Fprintf(out, "Erased the secrets of %s, which people will be asked to connect again.\n",
					count(done.Accounts, "personal account"))
			}
			for _, b := range done.Blocks {
				whoAndWhy := printable.Line(withDetail(cmp.Or(b.Principal, b.Agent, "everyone"), b.Reason))
				fmt.Fprintf(out, "Block %s is in force until %s: %s\n", b.ID, timestamp(b.ExpiresAt), whoAndWhy)
			}
			return printf(cmd, `What happened after %s is lost:
- Blocks set since then are gone. Set them again; the audit stream has them, as admin.revoked.
- Credentials minted since then may work until their valid_until, an hour at most. The postgres backend drops its own.
`, cmp.Or(timestamp(done.LastRecord), "the backup"))
		}),
	}
	cmd.Flags().DurationVar(&opts.Block, "block", 0,
		"refuse all new sessions for this long, while lost blocks are set again")
	cmd.Flags().BoolVar(&opts.Force, "force", false, "go on though the store does not look like a copy, as after a snapshot")
	return cmd
}
