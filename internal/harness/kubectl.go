package harness

import (
	"cmp"
	"path/filepath"
	"slices"
)

// keepKubectlOutOfHome points kubectl away from ~/.kube, which is hidden: it would complain that it cannot read its
// preferences, and repeat discovery for each command.
func keepKubectlOutOfHome(env environment) {
	env["KUBERC"] = cmp.Or(env["KUBERC"], "off")
	env["KUBECACHEDIR"] = cmp.Or(env["KUBECACHEDIR"], filepath.Join(inRunFolder(tempDir), "kube-cache"))
}

// isLocalKubectl reports whether a command is one of kubectl's that ask no cluster.
func isLocalKubectl(args []string) bool {
	if len(args) < 2 || args[0] != "kubectl" {
		return false
	}
	return args[1] == "completion" || args[1] == "help" || args[1] == "version" && slices.Contains(args, "--client")
}
