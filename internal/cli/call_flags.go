package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/internal/harness/broker"
)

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
