package vault

import (
	"context"

	"github.com/jitissuer/jit-issuer/backends"
)

// RenewGuard does now what the backend does every few seconds.
func RenewGuard(ctx context.Context, b backends.Backend) { b.(*backend).guard.login.renew(ctx) }
