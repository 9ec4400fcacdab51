package cli

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/harness"
)

const highestFD = 255

func newExec() *cobra.Command {
	var opts harness.ExecOptions
	cmd := &cobra.Command{
		Use:   "exec --action ACTION [--arg NAME=VALUE]... -- COMMAND [ARG...]",
		Short: "Run one command, confined, with a credential that dies when it exits",
		Long: `Run one command, confined, with a credential that dies when it exits.

It asks through the broker of issuer run, or with ISSUER_URL, ISSUER_TURN_TOKEN_FILE and ISSUER_KEY_FILE.
Otherwise, after issuer login, it opens a session for this one command.
The exit status is the command's; or, if that did not start: 120 unavailable, 121 denied,
122 the turn has ended, 123 cannot confine, 125 bad usage, 126 cannot run, 127 not found.`,
		Example: `  issuer exec --action orders.read -- psql -c 'SELECT count(*) FROM orders'
  issuer exec --action repo.read --arg repo=acme/api -- git clone https://github.com/acme/api`,
	}
	addWrapperFlags(cmd, &opts.Confine, &opts.AllowPlainHTTP)
	actions := addCallFlags(cmd, "action", "ask for this `action`; several are all granted or all released",
		"`name=value`, for the action before it; repeat it for a list")
	actions.addPerCallFlag("ttl", "the `duration` of the lease for the action before it",
		func(i int, text string) (err error) {
			actions.calls[i].TTL, err = time.ParseDuration(text)
			if err != nil || actions.calls[i].TTL < time.Second {
				return errors.New("write 1s or more, with its unit")
			}
			return nil
		})
	actions.addPerCallFlag("call-id", "the tool call's `id`, for the action before it; random by default",
		func(i int, text string) error {
			actions.calls[i].ID = text
			return nil
		})
	fds := map[int]int{}
	const fdUsage = "hand the secret of the action before it over on this `descriptor`, and not in a variable"
	actions.addPerCallFlag("fd", fdUsage, func(i int, text string) (err error) {
		fds[i], err = strconv.Atoi(text)
		if err != nil || fds[i] < 3 || fds[i] > highestFD {
			return fmt.Errorf("write a number from 3 to %d", highestFD)
		}
		return nil
	})
	cmd.Flags().Func("port", "let the command connect to this TCP `port` too", func(text string) error {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return errors.New("write a number up to 65535")
		}
		opts.Ports = append(opts.Ports, uint16(port))
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(actions.calls) == 0 {
			return harnessExit(errors.New("say what the command needs, with --action"))
		}
		for i, call := range actions.calls {
			opts.Requests = append(opts.Requests, harness.LeaseRequest{Call: call, FD: fds[i]})
		}
		if !harness.IsOfferedTurn() {
			if opts.Login, err = principalsLogin(cmd, hasConfig(cmd), os.Getenv(harness.URLVar)); err != nil {
				return harnessExit(err)
			}
		}
		// Inside `issuer run` there is no need to load the config: the run has hidden its files, or listed them for us.
		if (os.Getenv(harness.BrokerVar) == "" || cmd.Flag("config").Changed) && !opts.Confine.Off && opts.Login == nil {
			if opts.Config, err = configIfAny(cmd); err != nil {
				return harnessExit(fmt.Errorf("the config file says which files to hide: %w", err))
			}
		}
		opts.Command = args
		return harnessExit(harness.Exec(cmd.Context(), opts))
	}
	return cmd
}
