package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/harness/broker"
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
	flags.StringSliceVar(&s.AcceptGaps, "accept-gap", nil, fmt.Sprintf("go ahead without these `parts` of confinement: %s (%s)", strings.Join(confine.GapNames, ", "), harness.GapsVar))
	cmd.PreRun = func(*cobra.Command, []string) {
		s.AcceptGaps = append(s.AcceptGaps, strings.Fields(strings.ReplaceAll(os.Getenv(harness.GapsVar), ",", " "))...)
	}
	flags.BoolVar(&s.Off, "unconfined", false, "do not confine the command, which can then read whatever you can")
	flags.BoolVar(allowPlainHTTP, "allow-plain-http", false, "allow an issuer's http URL off loopback")
}

// configIfAny loads the config. It returns nil if no config file was named and the working folder has none.
func configIfAny(cmd *cobra.Command) (*config.Config, error) {
	if !hasConfig(cmd) {
		return nil, nil
	}
	return loadConfig(cmd)
}

// hasConfig reports whether a config file was named, or is where the command looks for one.
func hasConfig(cmd *cobra.Command) bool {
	flag := cmd.Flag("config")
	_, err := os.Stat(flag.Value.String())
	return !errors.Is(err, fs.ErrNotExist) || flag.Changed || os.Getenv("ISSUER_CONFIG") != ""
}

// callFlags collects calls from flags whose order matters. Each --action (or --scope) starts a call, and the flags
// after it, such as --arg, belong to that call.
type callFlags struct {
	cmd *cobra.Command
	// actionFlag is the name of the flag that starts a new call: "action" or "scope".
	actionFlag string
	calls      []broker.Call
}

func addCallFlags(cmd *cobra.Command, actionFlag, usage, argUsage string) *callFlags {
	c := &callFlags{cmd: cmd, actionFlag: actionFlag}
	cmd.Flags().Func(actionFlag, usage, func(action string) error {
		c.calls = append(c.calls, broker.Call{Action: action, Args: map[string][]string{}})
		return nil
	})
	c.addPerCallFlag("arg", argUsage, func(i int, text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			return errors.New("write name=value")
		}
		c.calls[i].Args[name] = append(c.calls[i].Args[name], value)
		return nil
	})
	return c
}

// addPerCallFlag adds a flag that belongs to the latest call. set receives that call's index and the flag's value.
func (c *callFlags) addPerCallFlag(name, usage string, set func(int, string) error) {
	c.cmd.Flags().Func(name, usage, func(text string) error {
		if len(c.calls) == 0 {
			return fmt.Errorf("put it after the --%s that it belongs to", c.actionFlag)
		}
		return set(len(c.calls)-1, text)
	})
}
