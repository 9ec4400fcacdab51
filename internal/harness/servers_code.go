package harness

import (
	"fmt"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/server"
)

// checkServersCode refuses to start if the agent could change the code of an MCP server, which gets a backend's secrets.
// That holds whichever process serves the config.
func (o *RunOptions) checkServersCode(confined confinement) error {
	if confined.plan == nil || o.Config == nil {
		return nil
	}
	installed, searched := server.Code(o.Config)
	if i := slices.IndexFunc(installed, confined.plan.Changes); i >= 0 {
		return &ExitError{StatusUnconfined, fmt.Errorf("the agent could change %s, which a backend runs with its secrets; install that server elsewhere", installed[i])}
	}
	if i := slices.IndexFunc(searched, confined.plan.Writable); i >= 0 {
		return &ExitError{StatusUnconfined, fmt.Errorf("the agent could write to %s, where a backend looks for its program; write the full path in mcp.command", searched[i])}
	}
	return nil
}
