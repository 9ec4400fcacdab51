package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/jitissuer/jit-issuer/internal/demo"
)

func newDemo() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See a credential granted, misused and killed; needs nothing installed",
		Long: `Run the real issuer and a sample mail service on loopback, play a short story
against them, and remove every trace.`,
		Example: `  issuer demo
  issuer demo --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			stage, err := demo.Start(ctx)
			if err != nil {
				return err
			}
			story, err := stage.Play(ctx)
			// Closed first, since printing into a closed pipe ends the process.
			if err = errors.Join(err, stage.Close()); wantsJSON(cmd) {
				return errors.Join(err, printJSON(cmd.OutOrStdout(), story))
			}
			return errors.Join(err, story.Print(cmd.OutOrStdout(), wantsColor()))
		},
	}
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func wantsColor() bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(syscall.Stdout)
}
