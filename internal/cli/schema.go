package cli

import (
	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/config"
)

func newSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print a JSON Schema of the config file, for editors",
		Example: "  issuer schema > issuer.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := cmd.OutOrStdout().Write(config.Schema(driversOf(cmd)))
			return err
		},
	}
}
