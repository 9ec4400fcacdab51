package policy

import (
	"fmt"
	"strings"
)

// OwnAgent returns the name of an agent that only its principal vouches for, such as corp:alice/claude. The principal is
// part of the name, so that each person's agent is limited, revoked and blocked separately. No provider for agents can
// prove such a name, since it has the prefix of a provider for principals. program must have no slash.
func OwnAgent(principal, program string) string { return principal + "/" + program }

// agentInPolicy returns what rules call an agent. Everyone's own agent of one program has one name there, such as
// corp:claude, since rules see the principal anyway.
func agentInPolicy(principal, agent string) string {
	program, isOwn := strings.CutPrefix(agent, OwnAgent(principal, ""))
	if !isOwn {
		return agent
	}
	provider, _, _ := strings.Cut(principal, ":")
	return provider + ":" + program
}

// checkOwnAgentInRule refuses a name that was copied from a listing, since no rule ever sees that.
func checkOwnAgentInRule(agent string) error {
	slash := strings.LastIndexByte(agent, '/')
	if slash < 0 {
		return nil
	}
	principal := agent[:slash]
	return fmt.Errorf("a person's own agent has no such name in a rule; write Agent::%.100q, and name Principal::%.100q",
		agentInPolicy(principal, agent), principal)
}
