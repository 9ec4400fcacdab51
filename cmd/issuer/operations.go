package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
)

// operationsCommands work on the store and the key files, and need no running server.
func operationsCommands() []*cobra.Command {
	commands := []*cobra.Command{newAuditLog(), newTrace(), newKeys(), newBackup(), newRestore()}
	for _, cmd := range commands {
		addConfigFlag(cmd)
	}
	return commands
}

// readingStore makes a RunE of a function that reads the configured store.
func readingStore(run func(cmd *cobra.Command, args []string, cfg *config.Config, st *sqlstore.Store) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		st, err := server.ReadStore(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		return errors.Join(run(cmd, args, cfg, st), st.Close())
	}
}

// commandGroup returns a command that only holds others, and fails on a mistyped one.
func commandGroup(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	for _, sub := range commands {
		cmd.AddCommand(sub)
		cmd.Example += sub.Example + "\n"
	}
	return cmd
}
