package cli

import "github.com/spf13/cobra"

func newImport() *cobra.Command {
	cmd := commandGroup("import", "Write actions from a service's own description", newImportOpenAPI())
	addConfigFlag(cmd)
	return cmd
}
