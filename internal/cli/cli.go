// Package cli holds the commands of the issuer program. A command reads its flags, calls the package that does the
// work, and prints the result. No command decides what an agent may do, and text that came from an agent or a server is
// escaped before it reaches a terminal.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// Run runs this process's command line, and returns its exit status. The version may be
// empty, and extra adds types of backend to the built-in ones.
func Run(version string, extra drivers) int {
	err := execute(version, extra)
	if err == nil {
		return 0
	}
	status := 1
	if exit, ok := errors.AsType[*harness.ExitError](err); ok {
		status, err = exit.Status, exit.Err
	}
	if err != nil {
		// Cobra indents its suggestions with a tab, which would be shown as an escape.
		text := strings.TrimRight(strings.ReplaceAll(err.Error(), "\n\t", "\n  "), "\n")
		fmt.Fprintln(os.Stderr, "issuer:", printable.Text(text))
	}
	return status
}

// drivers is the types of backend that this program knows, by name.
type drivers = map[string]func() backends.Driver

// driversKey is the key under which a command's context holds the drivers.
type driversKey struct{}

func driversOf(cmd *cobra.Command) drivers { return cmd.Context().Value(driversKey{}).(drivers) }

func execute(version string, extra drivers) error {
	all := server.Drivers()
	for name, driver := range extra {
		if all[name] != nil {
			return fmt.Errorf("this build adds a type of backend named %s, which is built in; give it another name", name)
		}
		all[name] = driver
	}
	return newRoot(version, all).ExecuteContext(context.WithValue(context.Background(), driversKey{}, all))
}

func newRoot(version string, all drivers) *cobra.Command {
	root := &cobra.Command{
		Use:           "issuer",
		Short:         "Just-in-time credentials for AI agents, revoked for real when the task ends",
		Example:       "  issuer demo\n  issuer init my-issuer",
		Version:       cmp.Or(version, moduleVersion()),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(pointToHelp)
	root.AddCommand(
		newDemo(), newInit(all), newCheck(), newSetup(all), newServe(), newToken(), newAdmin(), newVersion(),
		newLogin(), newLogout(), newAccounts(),
		newExec(), newRun(), newMCP(), newHook(), newActions(), newProfile(), newHelper(), newPolicy(), newSchema(),
		newImport(), newReview(),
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

// explainBadArgs rewords cobra's error about args, so that it says what to write instead.
func explainBadArgs(cmd *cobra.Command, args []string, err error) error {
	if _, own := errors.AsType[*harness.ExitError](err); own {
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

// commandGroup returns a command that only holds subcommands, and shows their examples as its own. It prints its help
// if it is run alone, and fails on a mistyped subcommand.
func commandGroup(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, sub := range commands {
		cmd.AddCommand(sub)
		cmd.Example += sub.Example + "\n"
	}
	return cmd
}
