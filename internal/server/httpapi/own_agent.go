package httpapi

import (
	"strings"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// ownAgent returns the agent that a verified principal names. Only people of the login provider may vouch for one.
func (a *API) ownAgent(principal binding.Identity, program string) (binding.Identity, error) {
	login := a.Config().Login
	if login == nil || !strings.HasPrefix(principal.Name, login.Provider+":") {
		return binding.Identity{}, refusal.New(refusal.Forbidden, "Only a principal of the issuer's login.provider may name an agent, and not for a child session; send agent_token.")
	}
	if err := binding.CheckName(program); err != nil {
		return binding.Identity{}, refusal.New(refusal.InvalidRequest, "The agent's name %v.", err)
	}
	return binding.Identity{Name: policy.OwnAgent(principal.Name, program)}, nil
}
