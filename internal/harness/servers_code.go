package harness

import (
	"fmt"
	"slices"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// checkServersCode refuses to start if the command could change the code of an MCP server, which gets a backend's secrets.
// That holds whichever process serves the config.
func (c confinement) checkServersCode(cfg *config.Config) error {
	if c.plan == nil || cfg == nil {
		return nil
	}
	installed, searched := server.Code(cfg)
	if i := slices.IndexFunc(installed, c.plan.Changes); i >= 0 {
		return &ExitError{StatusUnconfined, fmt.Errorf("the command could change %s, which a backend runs with its secrets; install that server elsewhere", installed[i])}
	}
	if i := slices.IndexFunc(searched, c.plan.Writable); i >= 0 {
		return &ExitError{StatusUnconfined, fmt.Errorf("the command could write to %s, where a backend looks for its program; write the full path in mcp.command", searched[i])}
	}
	return nil
}
