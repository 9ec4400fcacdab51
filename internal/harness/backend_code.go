package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// checkServerCode refuses to start if the command could change the code of an MCP server, which gets a backend's secrets.
// That holds whichever process serves the config.
func (c confinement) checkServerCode(cfg *config.Config) error {
	if c.plan == nil || cfg == nil {
		return nil
	}
	installed, searched := server.Code(cfg)
	if i := slices.IndexFunc(installed, c.plan.Changes); i >= 0 {
		return &ExitError{StatusUnconfined,
			fmt.Errorf("the command could change %s, which a backend runs with its secrets; "+
				"install that server elsewhere", installed[i])}
	}
	if i := slices.IndexFunc(searched, c.plan.Writable); i >= 0 {
		return &ExitError{StatusUnconfined,
			fmt.Errorf("the command could write to %s, where a backend looks for its program; "+
				"write the full path in mcp.command", searched[i])}
	}
	return nil
}

// checkPATH refuses to start if the agent could write to a folder on PATH while a backend of the embedded issuer runs
// programs. The issuer is not confined, so a program that the agent put there would run with the user's full access.
func (o *RunOptions) checkPATH(confined confinement) error {
	if confined.plan == nil || !o.mayEmbed() {
		return nil
	}
	for _, backend := range o.Config.Backends {
		if !traitsOf(o.Config, backend.Name).RunsPrograms {
			continue
		}
		for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
			if confined.plan.Writable(folder) {
				return &ExitError{StatusUnconfined,
					fmt.Errorf("the agent could write to %q, which is on the PATH where backend %s looks for programs; "+
						"take it off PATH, or use a running issuer with --url", folder, backend.Name)}
			}
		}
	}
	return nil
}

// traitsOf returns the traits of the backend with that name, or none.
func traitsOf(cfg *config.Config, name string) backends.Traits {
	for _, backend := range cfg.Backends {
		if describer, ok := backend.Driver.(backends.Describer); ok && backend.Name == name {
			return describer.Traits()
		}
	}
	return backends.Traits{}
}
