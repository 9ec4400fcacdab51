package gateway

import (
	"net/http"
	"strings"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/gateway/git"
	"github.com/jitissuer/jit-issuer/internal/gateway/kubernetes"
	"github.com/jitissuer/jit-issuer/internal/gateway/protocol"
)

// A lease's token starts with its protocol's prefix, so that a client is refused in its own terms even when the lease
// is gone.
const (
	httpPrefix       = "gw_"
	gitPrefix        = "gw_git_"
	kubernetesPrefix = "gw_k8s_"
)

// scopeOf returns the part of the grant that serves its requests, and the prefix of its tokens. The scope is nil if
// the grant is not a gateway's.
func (b *Backend) scopeOf(s *renderedGrant) (_ protocol.Scope, prefix string) {
	switch {
	case s.Git != nil:
		return b.git.For(s.Git), gitPrefix
	case s.Kubernetes != nil:
		return b.kube.For(s.Kubernetes), kubernetesPrefix
	case s.Tool != nil:
		return s.Tool, httpPrefix
	case !s.HTTP.IsZero():
		return &s.HTTP, httpPrefix
	}
	return nil, ""
}

// refusalWriter returns what writes the body of a refusal, in the form that the client shows to its user.
func refusalWriter(r *http.Request, token string) func(w http.ResponseWriter, status int, reason, message string) {
	switch {
	case strings.HasPrefix(token, kubernetesPrefix):
		return kubernetes.WriteRefusal
	case strings.HasPrefix(token, gitPrefix), !strings.HasPrefix(token, httpPrefix) && git.IsRequest(r):
		return git.WriteRefusal
	}
	return writeJSONRefusal
}

// Deliver implements backends.Deliverer. An HTTP API's token goes under the neutral names.
func (*Config) Deliver(cred backends.Credential) backends.Delivery {
	switch token := cred.Fields["token"].Reveal(); {
	case strings.HasPrefix(token, gitPrefix):
		return git.Deliver(cred)
	case strings.HasPrefix(token, kubernetesPrefix):
		return kubernetes.Deliver(cred)
	}
	return backends.Delivery{}
}

// Traits implements backends.Describer.
func (c *Config) Traits() backends.Traits {
	if c.MCP != nil {
		return backends.Traits{}
	}
	traits := backends.Traits{GitForge: c.gitURL()}
	if c.GitHub != nil {
		traits.Account = c.GitHub.Traits().Account
	}
	return traits
}
