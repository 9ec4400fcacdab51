package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/mcpimport"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

func newReview() *cobra.Command {
	var codes []string
	var add bool
	cmd := &cobra.Command{
		Use:   "review [BACKEND...]",
		Short: "Show how MCP servers' tools differ from their pins, and accept that",
		Long: `Ask each MCP server for its tools, and show those that are new, changed or gone.
They stay hidden until you accept them: at the prompt, or without a terminal by
their codes. A code stands for exactly the definition that was shown with it.

The status is 1 while anything is left to review.`,
		Example: "  issuer review\n  issuer review tracker --add",
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
			changes, listErr := mcpimport.Changes(cmd.Context(), cfg, args)
			accepted, err := chooseChanges(cmd, changes, codes)
			if err != nil {
				return errors.Join(listErr, err)
			}
			notes, err := mcpimport.Accept(cfg, driversOf(cmd), accepted, add)
			if err != nil {
				return errors.Join(listErr, err)
			}
			if accepted != nil {
				notes = append(notes,
					fmt.Sprintf("Accepted %s. A running issuer needs no restart.", count(len(accepted), "change")))
			} else if changes == nil && listErr == nil {
				notes = append(notes, "Every tool is as it was pinned.")
			}
			var text string
			for _, note := range notes {
				text += printable.Line(note) + "\n"
			}
			err = printResult(cmd, map[string]any{"changes": changes, "accepted": len(accepted), "notes": notes}, text)
			if left := len(changes) - len(accepted); left > 0 {
				err = errors.Join(err, fmt.Errorf("left to review: %s", count(left, "change")))
			}
			return errors.Join(listErr, err)
		}),
	}
	cmd.Flags().StringSliceVar(&codes, "accept", nil, "accept the changes that were shown with these `codes`")
	cmd.Flags().BoolVar(&add, "add", false, "also add an action and a permit for each accepted tool that has none")
	addConfigFlag(cmd)
	addJSONFlag(cmd)
	return cmd
}

// chooseChanges returns the changes that have the codes. Without codes it shows each, and asks if there is a terminal.
func chooseChanges(cmd *cobra.Command, changes []mcpimport.Change, codes []string) (accepted []mcpimport.Change, _ error) {
	all := mcpimport.CodeOfAll(changes)
	for _, code := range codes {
		if code != all && !slices.ContainsFunc(changes, func(c mcpimport.Change) bool { return c.Code == code }) {
			return nil, fmt.Errorf("no change has the code %.40q, so nothing was accepted; "+
				"the server may have changed again: run issuer review", code)
		}
	}
	interactive := term.IsTerminal(int(os.Stdin.Fd())) //nolint:gosec // A descriptor fits an int.
	keyboard := bufio.NewScanner(os.Stdin)
	for _, c := range changes {
		if slices.Contains(codes, all) || slices.Contains(codes, c.Code) {
			accepted = append(accepted, c)
		}
		if codes != nil || wantsJSON(cmd) {
			continue
		}
		text := fmt.Sprintf("%s: the tool %+.80q is %s\n%s", c.Backend, c.Tool, c.Kind, c.Diff)
		if c.Suspicions != nil {
			text += "WARNING: it looks poisoned, as it " + strings.Join(c.Suspicions, " and ") + ".\n"
		}
		if interactive {
			text += "Accept it? [y/N] "
		} else {
			text += "To accept it, add: --accept " + c.Code + "\n\n"
		}
		if err := printf(cmd, "%s", text); err != nil {
			return nil, err
		}
		if interactive && readYes(keyboard) {
			accepted = append(accepted, c)
		}
	}
	if !interactive && codes == nil && len(changes) > 1 && !wantsJSON(cmd) {
		return nil, printf(cmd, "To accept all of them, add: --accept %s\n", all)
	}
	return accepted, nil
}

// readYes reads one line, and reports whether it says yes.
func readYes(keyboard *bufio.Scanner) bool {
	if !keyboard.Scan() {
		return false
	}
	answer := strings.ToLower(strings.TrimSpace(keyboard.Text()))
	return answer == "y" || answer == "yes"
}
