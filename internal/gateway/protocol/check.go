package protocol

import (
	"context"
	"net/http"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
)

// Sender sends a request with the upstream's secret, outside any lease.
type Sender func(ctx context.Context, out Request) (*http.Response, error)

// Checker is a compiled grant that can try the upstream for `issuer check`, with requests that change nothing.
type Checker interface {
	Check(ctx context.Context, send Sender) []backends.Finding
}

// Examples returns those of an action's arguments that have an example.
func Examples(action *binding.Action) binding.Args {
	args := binding.Args{}
	for _, arg := range action.Args {
		if value, err := arg.Parse(arg.Example); err == nil {
			args[arg.Name] = value
		}
	}
	return args
}
