// Command issuer is the just-in-time credential issuer for AI agents: its server,
// and the tools around it.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/printable"
)

func main() { os.Exit(run()) }

func run() int {
	err := newRoot().ExecuteContext(context.Background())
	if err == nil {
		return 0
	}
	status := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.err
	}
	if err != nil {
		// Cobra indents its suggestions with a tab, which would be shown as an escape.
		text := strings.TrimRight(strings.ReplaceAll(err.Error(), "\n\t", "\n  "), "\n")
		fmt.Fprintln(os.Stderr, "issuer:", printable.Text(text))
	}
	return status
}

// exitError ends the program with its own status. A nil err prints nothing.
type exitError struct {
	status int
	err    error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.err) }

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "issuer",
		Short:         "Just-in-time credentials for AI agents, revoked for real when the task ends",
		Example:       "  issuer demo\n  issuer init my-issuer",
		Version:       currentVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(pointToHelp)
	root.AddCommand(
		newDemo(), newInit(), newCheck(), newSetup(), newServe(), newToken(), newAdmin(), newVersion(),
		newExec(), newRun(), newHook(), newHelper(), newPolicy(), newSchema(),
	)
	// These work on the store and the key files, and need no running server.
	for _, cmd := range []*cobra.Command{newAuditLog(), newTrace(), newKeys(), newBackup(), newRestore()} {
		addConfigFlag(cmd)
		root.AddCommand(cmd)
	}
	explainArgs(root)
	return root
}

func pointToHelp(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w; see: %s --help", err, cmd.CommandPath())
}

// explainArgs adds a next step to cobra's complaints about the arguments of the commands under parent.
func explainArgs(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if check := cmd.Args; check != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error {
				if err := check(cmd, args); err != nil {
					return explainBadArgs(cmd, args, err)
				}
				return nil
			}
		}
		explainArgs(cmd)
	}
}

func explainBadArgs(cmd *cobra.Command, args []string, err error) error {
	if _, own := errors.AsType[*exitError](err); own {
		return err
	}
	_, wanted, _ := strings.Cut(cmd.Use, " ")
	switch {
	case cmd.HasSubCommands():
		cmd.SuggestionsMinimumDistance = 2
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			err = fmt.Errorf("%w (did you mean %s?)", err, strings.Join(near, " or "))
		}
	case wanted != "":
		err = fmt.Errorf("write: %s %s", cmd.CommandPath(), wanted)
	case cmd.Flag("config") != nil && filepath.Ext(args[0]) == ".yaml":
		return fmt.Errorf("%s takes no arguments; name the config file with --config", cmd.CommandPath())
	default:
		err = fmt.Errorf("%s takes no arguments, and was given %q", cmd.CommandPath(), args[0])
	}
	return pointToHelp(cmd, err)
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
