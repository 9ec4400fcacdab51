package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cedar-policy/cedar-go/types"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

// identityRef is a principal, group or agent that a rule names.
type identityRef struct {
	entity   types.EntityUID
	location string
}

// CheckProviders reports each principal, group or agent whose prefix is not the
// name of a provider for that role, and so could never match. A role without
// providers is not checked, so that a policy can be tried before they are set up.
func (p *Policy) CheckProviders(forPrincipals, forAgents []string) error {
	var faults []error
	for _, ref := range p.identityRefs {
		if err := checkProvider(ref.entity, forPrincipals, forAgents); err != nil && len(faults) < maxFaults {
			faults = append(faults, fmt.Errorf("%s: %.100s: %w", ref.location, ref.entity, err))
		}
	}
	return errors.Join(faults...)
}

func checkProvider(entity types.EntityUID, forPrincipals, forAgents []string) error {
	role, providers := "principals", forPrincipals
	if entity.Type == agentType {
		role, providers = "agents", forAgents
	}
	provider, _, _ := strings.Cut(string(entity.ID), ":")
	switch {
	case len(providers) > 0 && !slices.Contains(providers, provider):
		return fmt.Errorf("%s is not a provider for %s; %s", provider, role, setting.Suggest(provider, providers))
	case entity.Type == agentType && slices.Contains(forPrincipals, provider):
		return checkOwnAgentInRule(string(entity.ID))
	}
	return nil
}
