package cli

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/check"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

func newSetup(all drivers) *cobra.Command {
	var dir, only string
	var remove, withPassword bool
	cmd := &cobra.Command{
		Use:   "setup TYPE|BACKEND",
		Short: "Print what Vault, PostgreSQL, AWS, GitHub or Kubernetes needs for the catalogue",
		Long: `Print the SQL, roles, policies or manifest that give a backend the least that its
actions need. Name a backend, or its type if it is the only one of that type.
Nothing is applied and no network is used. Only --with-password reads a secret.

What it prints runs as it is: the file of the only step, or of the one that --step
names, or else a shell script that writes the steps' files.`,
		Example: `  issuer setup postgres > setup.sql
  issuer setup postgres --with-password | psql -U postgres shop
  issuer setup postgres --remove > remove.sql
  issuer setup vault --out vault-setup
  issuer setup aws --step issuer-policy.json
  issuer setup github --json
  issuer setup cluster | kubectl apply -f -`,
		Args: cobra.ExactArgs(1),
		RunE: withConfig(func(cmd *cobra.Command, args []string, cfg *config.Config) error {
			steps, err := setupSteps(cfg, args[0], remove, withPassword)
			if err == nil && cmd.Flag("step").Changed {
				steps, err = chooseStep(steps, only)
			}
			if err == nil && dir != "" {
				err = writeSteps(dir, steps)
			}
			switch {
			case err != nil:
				return err
			case wantsJSON(cmd):
				return printJSON(cmd.OutOrStdout(), map[string]any{"steps": steps})
			case dir != "":
				return printf(cmd, "%s", stepsTable("WROTE", dir, steps))
			}
			return printSteps(cmd, steps)
		}),
	}
	for _, kind := range slices.Sorted(maps.Keys(all)) {
		if _, ok := all[kind]().(backends.Guide); ok {
			cmd.ValidArgs = append(cmd.ValidArgs, kind)
		}
	}
	addConfigFlag(cmd)
	cmd.Flags().StringVar(&dir, "out", "", "write each step to a file in this folder; none is ever replaced")
	cmd.Flags().StringVar(&only, "step", "", "give only the step with this file `name`")
	cmd.Flags().BoolVar(&remove, "remove", false, "give the steps that undo the setup")
	cmd.Flags().BoolVar(&withPassword, "with-password", false, "also set the password of the issuer's account, by its hash")
	cmd.MarkFlagsMutuallyExclusive("with-password", "remove")
	cmd.MarkFlagsMutuallyExclusive("with-password", "out")
	addJSONFlag(cmd)
	return cmd
}

// passwordGuide is a Guide whose steps can also set the password of the issuer's own account.
type passwordGuide interface {
	SetupWithPassword(actions []backends.Action) ([]backends.Step, error)
}

func setupSteps(cfg *config.Config, nameOrType string, remove, withPassword bool) ([]backends.Step, error) {
	backend, err := findBackend(cfg, nameOrType)
	if err != nil {
		return nil, err
	}
	actions := check.AccountActions(cfg, backend)
	guide, isGuide := backend.Driver.(backends.Guide)
	remover, isRemover := backend.Driver.(backends.Remover)
	setter, setsPassword := backend.Driver.(passwordGuide)
	switch {
	case remove && isRemover:
		return remover.Remove(actions)
	case !isGuide:
		return nil, fmt.Errorf("backend %s is of type %s, which needs no setup", backend.Name, backend.Type)
	case remove:
		return nil, fmt.Errorf("backend %s is of type %s, which has no steps for --remove; "+
			"delete by hand what its setup had you make",
			backend.Name, backend.Type)
	case len(actions) == 0:
		return nil, fmt.Errorf("no action uses backend %s, so it needs no rights; add one to actions", backend.Name)
	case withPassword && setsPassword:
		return setter.SetupWithPassword(actions)
	case withPassword:
		return nil, fmt.Errorf("backend %s is of type %s, whose setup sets no password; leave --with-password out",
			backend.Name, backend.Type)
	}
	return guide.Setup(actions)
}

func chooseStep(steps []backends.Step, name string) ([]backends.Step, error) {
	i := slices.IndexFunc(steps, func(s backends.Step) bool { return s.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("there is no step %.80q; name one of these:\n%s", name, stepsTable("STEP", "", steps))
	}
	return steps[i : i+1], nil
}

// printSteps prints what runs as it is: the file of the only step, or else a script that writes the files.
func printSteps(cmd *cobra.Command, steps []backends.Step) error {
	switch len(steps) {
	case 0:
		cmd.PrintErrln("There is nothing to do.")
		return nil
	case 1:
		cmd.PrintErrln(printable.Line(steps[0].Name + ": " + steps[0].Title))
		return printf(cmd, "%s", steps[0].Text)
	}
	// psql runs on past lines that it cannot read, and would apply the SQL among them out of its context.
	text := "#!/bin/sh\n# Run with sh, this writes the file of each step into the current folder. " +
		"It is not for psql: \\q\nset -eC\n"
	for i, step := range steps {
		end := fmt.Sprintf("END_%.4x", sha256.Sum256([]byte(step.Text)))
		text += fmt.Sprintf("\n# Step %d of %d: %s\n", i+1, len(steps), printable.Line(step.Name))
		text += "# " + printable.Line(step.Title) + "\n"
		text += fmt.Sprintf("cat >%s <<'%s'\n%s\n%[2]s\n", shell.Quote(step.Name), end, strings.TrimSuffix(step.Text, "\n"))
	}
	return printf(cmd, "%s", text)
}

func findBackend(cfg *config.Config, nameOrType string) (found config.Backend, err error) {
	var all, ofType []string
	for _, b := range cfg.Backends {
		if b.Name == nameOrType {
			return b, nil
		}
		all = append(all, withDetail(b.Name, b.Type))
		if b.Type == nameOrType {
			found, ofType = b, append(ofType, b.Name)
		}
	}
	switch len(ofType) {
	case 0:
		err = fmt.Errorf("no backend has the name or type %q; add one to %s, which has: %s",
			nameOrType, cfg.Path, strings.Join(all, ", "))
	case 1:
	default:
		err = fmt.Errorf("several backends are of type %s; name one of: %s", nameOrType, strings.Join(ofType, ", "))
	}
	return found, err
}

func writeSteps(dir string, steps []backends.Step) error {
	files := make([]scaffold.File, len(steps))
	for i, step := range steps {
		files[i] = scaffold.File{Name: step.Name, Text: []byte(step.Text)}
	}
	return scaffold.Create(dir, files)
}

// stepsTable lists the steps in order, each by its path in dir.
func stepsTable(heading, dir string, steps []backends.Step) string {
	return tableText(heading+"\tWHAT TO DO", steps, func(s backends.Step) []string {
		return []string{filepath.Join(dir, s.Name), s.Title}
	})
}
