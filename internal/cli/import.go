package cli

import "github.com/spf13/cobra"

func newImport() *cobra.Command {
	cmd := commandGroup("import", "Write actions from a service's own description", newImportOpenAPI(), newImportMCP())
	addConfigFlag(cmd)
	return cmd
}
