package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/jitissuer/jit-issuer/internal/cli/demo"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

func newDemo() *cobra.Command {
	var withConsole bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See a refusal, a yes and a credential dying; needs nothing installed",
		Long: `Run the real issuer and a sample mail service on loopback, play a short story
against them, and remove every trace.`,
		Example: `  issuer demo
  issuer demo --console
  issuer demo --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			servers, err := demo.Start(ctx)
			if err != nil {
				return err
			}
			transcript, err := servers.RunScript(ctx)
			if withConsole && err == nil {
				return errors.Join(showConsole(ctx, cmd, servers, transcript), servers.Close())
			}
			// Clean up before printing: a write to a closed pipe would end the process and leave the folder behind.
			err = errors.Join(err, servers.Close())
			if wantsJSON(cmd) {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), transcript))
			}
			return errors.Join(err, transcript.Print(cmd.OutOrStdout(), wantsColor()))
		},
	}
	addJSONFlag(cmd)
	cmd.Flags().BoolVar(&withConsole, "console", false, "then keep some agents at work, and print a link to the admin console")
	cmd.MarkFlagsMutuallyExclusive("json", "console")
	return cmd
}

func showConsole(ctx context.Context, cmd *cobra.Command, servers *demo.Servers, transcript demo.Transcript) error {
	link, err := servers.ConsoleLink()
	err = errors.Join(err, transcript.Print(cmd.OutOrStdout(), wantsColor()))
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), `
Three agents are now at work, and one will ask for your approval. Open the console:

  %s

The link works once, within five minutes. For another: issuer admin console --config %s
Press Ctrl-C to stop.
`, link.Reveal(), shell.Quote(servers.Config.Path))
	return servers.RunAgents(ctx)
}

func wantsColor() bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(syscall.Stdout)
}
