package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness"
)

// harnessExit converts an error of package harness to one that carries its exit status. If the error reports a SIGINT,
// it ends this process by that signal instead.
func harnessExit(err error) error {
	if err == nil {
		return nil
	}
	harness.DieIfInterrupted(err)
	return harness.AsExit(err)
}

// addWrapperFlags sets up exec or run, which both start another program. It adds the flags that they share, stops
// reading flags at the program's name, and gives usage errors a status that cannot be mistaken for the program's.
func addWrapperFlags(cmd *cobra.Command, s *harness.ConfineOptions, allowPlainHTTP *bool) {
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return harnessExit(pointToHelp(cmd, err)) })
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return harnessExit(errors.New("name the command to run, after --"))
		}
		return nil
	}
	addConfigFlag(cmd)
	addLoginFlag(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVar(&s.Read, "read", nil, "let the command read and run what is at this `path`")
	flags.StringArrayVar(&s.Write, "write", nil, "let the command also change what is at this `path`")
	flags.StringArrayVar(&s.Hide, "hide", nil, "keep the command from this `path` too")
	flags.StringArrayVar(&s.Expose, "expose", nil, "leave this `path` readable though it would be hidden")
	flags.StringArrayVar(&s.AllowHosts, "allow-host", nil,
		"limit the network to granted backends and this `host[:port]`, such as *.example.com; without a port, 80 and 443")
	flags.StringSliceVar(&s.Env, "env", nil, "pass on the variables with these `names`")
	flags.StringSliceVar(&s.AcceptGaps, "accept-gap", nil,
		fmt.Sprintf("go ahead without these `parts` of confinement: %s (%s)",
			strings.Join(confine.GapNames, ", "), harness.GapsVar))
	cmd.PreRun = func(*cobra.Command, []string) {
		s.AcceptGaps = append(s.AcceptGaps, strings.Fields(strings.ReplaceAll(os.Getenv(harness.GapsVar), ",", " "))...)
	}
	flags.BoolVar(&s.Off, "unconfined", false, "do not confine the command, which can then read whatever you can")
	flags.BoolVar(allowPlainHTTP, "allow-plain-http", false, "allow an issuer's http URL off loopback")
}
