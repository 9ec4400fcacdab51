package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/profile"
)

// newHook returns the command that Claude Code and Codex call, inside a run, at each prompt and stop.
func newHook() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hook",
		Short: "Open and end turns as Claude Code or Codex does, under issuer run",
		Long: "Read one hook event on standard input: a prompt opens a turn, and a stop ends it with its credentials. " +
			"An agent's profile installs this hook. Outside issuer run it does nothing.",
		Example: `  issuer hook settings claude
  echo '{"hook_event_name": "Stop"}' | issuer hook`,
		Args: cobra.NoArgs,
		// A failure must exit with status 1, since Claude Code and Codex take 2 to mean "block the prompt".
		RunE: func(cmd *cobra.Command, _ []string) error {
			return harness.Hook(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use:   "settings claude|codex",
		Short: "Print the JSON that makes an agent call the hook when it runs without its profile",
		Example: `  issuer hook settings claude > .claude/settings.local.json
  issuer hook settings codex > ~/.codex/hooks.json`,
		Args:      cobra.ExactArgs(1),
		ValidArgs: []string{"claude", "codex"},
		RunE: func(cmd *cobra.Command, args []string) error {
			settings, err := harness.HookSettings(args[0])
			if err != nil {
				return err
			}
			return printJSON(cmd.OutOrStdout(), settings)
		},
	})
	return cmd
}

func newActions() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "actions",
		Short:   "List what the agent may use and ask for, under issuer run",
		Example: "  issuer run -- issuer actions",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			offers, text, err := harness.Actions(cmd.Context())
			if err != nil {
				return harnessExit(err)
			}
			return printResult(cmd, map[string]any{"actions": offers}, text)
		},
	}
	addJSONFlag(cmd)
	return cmd
}

func newProfile() *cobra.Command {
	names := profile.Set{}.Names()
	return &cobra.Command{
		Use:       "profile " + strings.Join(names, "|"),
		Short:     "Print what issuer run does for an agent that it knows",
		Example:   "  issuer profile claude",
		Args:      cobra.ExactArgs(1),
		ValidArgs: names,
		RunE: func(cmd *cobra.Command, args []string) error {
			text, ok := profile.Builtin(args[0])
			if !ok {
				return fmt.Errorf("name a built-in profile: %s", strings.Join(names, " or "))
			}
			_, err := cmd.OutOrStdout().Write(text)
			return err
		},
	}
}

// newHelper returns the hidden command through which an agent's tools get credentials. The shims, the AWS config and
// the git settings that `issuer run` writes all call it.
func newHelper() *cobra.Command {
	return &cobra.Command{
		Use:                "helper aws | git OPERATION | git-remote TRANSPORT FORGE ARG... | shim TOOL [ARG...]",
		Short:              "Fetch a tool's credential from the broker of issuer run",
		Example:            "  issuer helper shim psql -c 'SELECT 1'",
		Hidden:             true,
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 1 && args[0] == "aws":
				return harnessExit(harness.AWSCredentialProcess(cmd.Context(), cmd.OutOrStdout()))
			case len(args) == 2 && args[0] == "git":
				return harnessExit(harness.GitCredentialHelper(cmd.Context(), args[1], cmd.InOrStdin(), cmd.OutOrStdout()))
			case len(args) > 3 && args[0] == "git-remote":
				return harnessExit(harness.GitRemote(cmd.Context(), args[1], args[2], args[3:]))
			case len(args) > 1 && args[0] == "shim":
				return harnessExit(harness.Shim(cmd.Context(), args[1:]))
			case len(args) > 0 && args[0] == "--help":
				return cmd.Help()
			}
			return errors.New("write: issuer " + cmd.Use)
		},
	}
}
