package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/harness"
)

func newRun() *cobra.Command {
	var opts harness.RunOptions
	cmd := &cobra.Command{
		Use:   "run [--scope ACTION [--arg NAME=VALUE]...]... -- AGENT [ARG...]",
		Short: "Run an agent, confined, whose tools get credentials that die when it exits",
		Long: `Run an agent in a session of its own. Its tools get their credentials from a broker, by the tool map or
with issuer exec. The agent can reach the broker, so the scope and your answers to --ask are the boundary.
Claude Code and Codex need no flags: see issuer profile.

With a config file and no --url, the issuer runs inside this process unless one is running already.
With no config file, it uses the issuer that you have signed in to with issuer login.`,
		Example: `  issuer run -- claude
  issuer run --ask orders.write -- codex
  issuer run --scope orders.read -- sh -c 'issuer exec --action orders.read -- psql -c "TABLE orders"'`,
	}
	addWrapperFlags(cmd, &opts.Confine, &opts.AllowPlainHTTP)
	finishFlags := addSessionFlags(cmd, &opts)
	flags := cmd.Flags()
	flags.StringVar(&opts.Profile, "profile", "",
		"use the agent's profile of this `name`, or none; by default it goes by the program")
	flags.BoolVar(&opts.OmitCommands, "omit-commands", false, "keep the agent's commands out of the audit log")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		finishFlags()
		if os.Getenv(harness.BrokerVar) != "" {
			return harnessExit(errors.New("this is already inside an `issuer run`; use `issuer exec` here"))
		}
		if opts.Login, err = principalsLogin(cmd, hasConfig(cmd), opts.URL); err == nil && opts.Login == nil {
			opts.Config, err = configIfAny(cmd)
		}
		if err != nil {
			return harnessExit(err)
		}
		named := cmd.Flag("config")
		opts.ConfigFoundHere = !named.Changed && os.Getenv("ISSUER_CONFIG") == "" && !filepath.IsAbs(named.DefValue)
		opts.Reload = configReloader(cmd)
		opts.Command = args
		err = harness.Run(cmd.Context(), opts)
		if opts.URL != "" && errors.Is(err, client.ErrUnreachable) {
			err = fmt.Errorf("%w; check --url or %s, and that the issuer is running", err, harness.URLVar)
		}
		return harnessExit(err)
	}
	return cmd
}
