package server

import (
	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/aws"
	"github.com/jitissuer/jit-issuer/backends/github"
	"github.com/jitissuer/jit-issuer/backends/postgres"
	"github.com/jitissuer/jit-issuer/backends/token"
	"github.com/jitissuer/jit-issuer/backends/vault"
	"github.com/jitissuer/jit-issuer/internal/gateway"
)

// Drivers returns every type of backend, for config.Load.
func Drivers() map[string]func() backends.Driver {
	return map[string]func() backends.Driver{
		"token":    func() backends.Driver { return &token.Config{} },
		"vault":    func() backends.Driver { return &vault.Config{} },
		"aws":      func() backends.Driver { return &aws.Config{} },
		"github":   func() backends.Driver { return &github.Config{} },
		"postgres": func() backends.Driver { return &postgres.Config{} },
		"gateway":  func() backends.Driver { return &gateway.Config{} },
	}
}
