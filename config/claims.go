package config

import (
	"fmt"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/claim"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

// claimSpecs returns the claims of all providers. complete is false if any has an error: good rules and arguments
// could then be reported for naming it.
func (c *Config) claimSpecs(root yamlfile.Node) (specs []claim.Spec, complete bool) {
	for i, p := range c.Providers {
		if !root.At(fmt.Sprintf("providers[%d].claims", i)).OK() {
			return nil, false
		}
		specs = append(specs, p.Claims...)
	}
	return specs, true
}

// checkClaimArgs checks each argument that comes from a claim. entries are the nodes of c.Actions.
func (c *Config) checkClaimArgs(entries []yamlfile.Node, specs []claim.Spec) {
	for i, action := range c.Actions {
		for j, arg := range action.Args {
			if arg.FromClaim == "" {
				continue
			}
			if at := entries[i].At(fmt.Sprintf("args[%d]", j)); at.OK() {
				at.At("from_claim").Report(claim.CheckArg(arg, specs))
			}
		}
	}
}

// claimTypes returns the claims' names and types, as the policy takes them.
func claimTypes(specs []claim.Spec) (args []binding.Arg) {
	for _, s := range specs {
		args = append(args, s.Arg())
	}
	return args
}
