package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/tokens"
)

func newKeys() *cobra.Command {
	return commandGroup("keys", "Make, list, rotate and retire the issuer's own keys",
		newKeysInit(), newKeysList(), newKeysRotate(), newKeysRetire())
}

// withKeyring is like withStore, and also opens the issuer's keys.
func withKeyring(run func(cmd *cobra.Command, args []string, st *server.Store, keys *tokens.Keyring) error) runFunc {
	return withStore(func(cmd *cobra.Command, args []string, cfg *config.Config, st *server.Store) error {
		keys, err := server.KeysOf(cmd.Context(), cfg, st)
		if err != nil {
			return err
		}
		return run(cmd, args, st, keys)
	})
}

func newKeysInit() *cobra.Command {
	return &cobra.Command{
		Use:     "init",
		Short:   "Make the first keys, without serving or opening the store",
		Example: "  issuer keys init",
		Args:    cobra.NoArgs,
		RunE: withConfig(func(cmd *cobra.Command, _ []string, cfg *config.Config) error {
			dir := server.KeysDir(cfg)
			if _, err := tokens.OpenKeyring(dir, time.Now); err == nil {
				return fmt.Errorf("%s has keys already; to add one, run: issuer keys rotate", dir)
			} else if !errors.Is(err, tokens.ErrNoKeys) {
				return err
			}
			keys, err := tokens.CreateKeyring(dir, time.Now)
			if err != nil {
				return err
			}
			return printf(cmd, "Made key %s in %s. Give the folder to every replica, and back it up.\n",
				keys.ActiveID(), dir)
		}),
	}
}

type listedKey struct {
	tokens.KeyInfo
	State string `json:"state"`
	server.KeyUse
}

func newKeysList() *cobra.Command {
	var jwks bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the keys, and until when each old one is needed",
		Example: "  issuer keys list\n  issuer keys list --jwks > keys.json",
		Args:    cobra.NoArgs,
		RunE: withKeyring(func(cmd *cobra.Command, _ []string, st *server.Store, keys *tokens.Keyring) (err error) {
			if jwks {
				return printf(cmd, "%s\n", keys.PublicKeys())
			}
			var listed []listedKey
			for _, info := range keys.List() {
				key := listedKey{KeyInfo: info}
				switch now := st.Now(); {
				case info.Retired:
					key.State = "retired"
				case info.ID == keys.ActiveID():
					key.State = "active"
				case info.SupersededAt.IsZero() || info.SupersededAt.After(now):
					key.State = "next"
				default:
					key.State = "superseded"
					if key.KeyUse, err = server.UseOfKey(cmd.Context(), st, info, now); err != nil {
						return err
					}
				}
				listed = append(listed, key)
			}
			table := tableText("KEY\tSTATE\tACTIVE FROM\tNEEDED UNTIL", listed, func(k listedKey) []string {
				return []string{k.ID, k.State, timestamp(k.ActiveFrom), timestamp(k.Until)}
			})
			return printResult(cmd, listed, table)
		}),
	}
	cmd.Flags().BoolVar(&jwks, "jwks", false, "print every public key, retired ones too, for audit verify")
	addJSONFlag(cmd)
	return cmd
}

func newKeysRotate() *cobra.Command {
	var after time.Duration
	cmd := &cobra.Command{
		Use:     "rotate",
		Short:   "Add a key, which is published now and used after a delay",
		Example: "  issuer keys rotate\n  issuer keys rotate --after 1h",
		Args:    cobra.NoArgs,
		RunE: withKeyring(func(cmd *cobra.Command, _ []string, _ *server.Store, keys *tokens.Keyring) error {
			key, err := keys.Rotate(after)
			if err != nil {
				return err
			}
			return printResult(cmd, key, fmt.Sprintf(
				"Key %s is used from %s. Every replica needs its file by then, and so does your backup.\n",
				key.ID, timestamp(key.ActiveFrom)))
		}),
	}
	cmd.Flags().DurationVar(&after, "after", 10*time.Minute,
		"the time that replicas, and services that cache the JWKS, get to learn of the key")
	addJSONFlag(cmd)
	return cmd
}

func newKeysRetire() *cobra.Command {
	return &cobra.Command{
		Use:     "retire KEY",
		Short:   "Erase the private halves of a key that nothing needs any more",
		Example: "  issuer keys retire 3f9a1c0b7d2e4a56",
		Args:    cobra.ExactArgs(1),
		RunE: withKeyring(func(cmd *cobra.Command, args []string, st *server.Store, keys *tokens.Keyring) error {
			if err := server.RetireKey(cmd.Context(), st, keys, args[0], st.Now()); err != nil {
				return err
			}
			return printf(cmd, "Key %s is retired. Keep its file: the public key checks old checkpoints.\n", args[0])
		}),
	}
}
