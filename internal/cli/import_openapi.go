package cli

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/openapi"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

func newImportOpenAPI() *cobra.Command {
	var opts openapi.Options
	cmd := &cobra.Command{
		Use:   "openapi FILE [[NAME=]OPERATION...]",
		Short: "Write gateway actions for operations of an OpenAPI or Swagger file",
		Long: `Add an action and a permit to the config for each OPERATION, which is an
operation's id, or its method and path in quotes. With none, list them.

What an operation requires becomes the action's arguments. A read may use its
optional parameters. A write is allowed once, with nothing optional unless
--bind or --free names it.`,
		Example: `  issuer import openapi swagger.json
  issuer import openapi swagger.json issue.close=issueEditIssue --bind state --with getVersion --backend forge --upstream https://git.example.com`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			description, err := openapi.Read(args[0])
			if err != nil {
				return err
			}
			opts.Picks = args[1:]
			if len(opts.Picks) == 0 {
				return listOperations(cmd, description)
			}
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			return importOperations(cmd, cfg.Path, description, opts)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.Backend, "backend", "", "the gateway backend's `name`, which is added if the config lacks it")
	flags.StringVar(&opts.Upstream, "upstream", "",
		"a new backend's base `URL`, as you would give it to the SDK; by default the file's")
	flags.StringSliceVar(&opts.Bind, "bind", nil, "make this optional `parameter` or member an argument")
	flags.StringSliceVar(&opts.Free, "free", nil, "let the agent choose this `parameter` or member")
	flags.StringSliceVar(&opts.With, "with", nil,
		"also allow this `operation` in each action, such as an SDK's request for the version")
	flags.StringToStringVar(&opts.Permissions, "permission", nil,
		"for a backend with github, what each lease's token may do: `issues=write`")
	addJSONFlag(cmd)
	return cmd
}

func listOperations(cmd *cobra.Command, description *openapi.Description) error {
	// This is not a table, since one long id or path would widen every line.
	var list strings.Builder
	for _, o := range description.Operations {
		fmt.Fprintln(&list, printable.Line(strings.TrimSpace(o.ID+"  "+o.Request()+"  "+o.Summary)))
	}
	return printResult(cmd, map[string]any{"operations": description.Operations},
		list.String()+"\nName the operations to import after the file.\n")
}

func importOperations(cmd *cobra.Command, path string, description *openapi.Description, opts openapi.Options) error {
	var plan openapi.Plan
	added, err := scaffold.Add(path, driversOf(cmd), func(cfg *config.Config) (_ []backends.Scaffold, err error) {
		plan, err = description.Plan(cfg, opts)
		return []backends.Scaffold{plan.Scaffold}, err
	})
	if err != nil {
		return err
	}
	for _, warning := range append(plan.Warnings, added.Warnings...) {
		printWarning(cmd, warning)
	}
	text := filesText(filepath.Dir(path), added.Files)
	if plan.Actions != "" {
		text += "\nThe new actions, which the policy now permits to everyone:\n\n" + printable.Text(plan.Actions)
	}
	text += toDoText(plan.ToDo)
	return printResult(cmd, map[string]any{"files": added.Files, "actions": plan.Names, "to_do": plan.ToDo}, text)
}
