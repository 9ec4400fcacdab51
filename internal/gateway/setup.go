package gateway

import (
	"errors"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
)

// Setup implements backends.Guide. Only for GitHub and Kubernetes can the gateway tell what rights its secret needs.
func (c *Config) Setup(actions []backends.Action) ([]backends.Step, error) {
	var grants []kubernetes.Rules
	for _, action := range actions {
		if g, ok := action.Grant.(*Grant); ok && g.Kubernetes != nil {
			grants = append(grants, g.Kubernetes)
		}
	}
	switch {
	case grants == nil && c.GitHub != nil:
		return c.GitHub.Setup(actions)
	case grants == nil:
		return nil, errors.New("this gateway has no kubernetes grant, so it needs no setup from here; " +
			"make its secret at the upstream, with the least rights that cover the grants, and run: issuer check")
	}
	step, err := kubernetes.Setup(actions[0].Backend, c.Kubernetes, grants)
	return []backends.Step{step}, err
}
