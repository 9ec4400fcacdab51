package gateway

import (
	"context"
	"fmt"

	"github.com/jitissuer/jit-issuer/backends"
)

// Check implements backends.Checker. It sends the upstream nothing, as any request could have an effect.
func (b *Backend) Check(ctx context.Context, actions []backends.Action) []backends.Finding {
	if checker, ok := b.github.(backends.Checker); ok {
		var inner []backends.Action
		for _, action := range actions {
			if g, ok := action.Grant.(*Grant); ok {
				inner = append(inner, backends.Action{Action: action.Action, Grant: g.github})
			}
		}
		return checker.Check(ctx, inner)
	}
	if _, err := b.source.get(ctx); err != nil {
		return []backends.Finding{{Fatal: true, Message: fmt.Sprintf("cannot get the upstream's secret: %v", err)}}
	}
	return nil
}
