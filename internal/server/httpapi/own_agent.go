package httpapi

import (
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/policy"
	"github.com/jitissuer/jit-issuer/internal/refusal"
)

// ownAgent returns the agent that a verified principal names. Only a person who has signed in with
// `issuer login` may vouch for one.
func (a *API) ownAgent(principal binding.Identity, token, program string) (binding.Identity, error) {
	if !a.isSignedIn(principal, token) {
		return binding.Identity{}, refusal.New(refusal.Forbidden,
			"agent_name needs a principal_token that login.provider issued to login.client_id, and is not for a child session; send agent_token.")
	}
	if err := binding.CheckName(program); err != nil {
		return binding.Identity{}, refusal.New(refusal.InvalidRequest, "The agent's name %v.", err)
	}
	return binding.Identity{Name: policy.OwnAgent(principal.Name, program)}, nil
}
