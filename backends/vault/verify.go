package vault

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/secret"
)

const (
	survivorPrefix = "survived "
	survivorMemory = 10 * 365 * 24 * time.Hour
	// survivorRetry spaces the looks at a survivor, each of which costs a login.
	survivorRetry = time.Minute
)

// verify looks for itself, since Vault also says yes to a lease that it does not
// know. A login that has once outlived its revocation is remembered: from then on
// Vault's yes means nothing, nor does a refusal, which may be only its password's expiry.
func (b *backend) verify(ctx context.Context, h handle) (backends.How, error) {
	key := survivorPrefix + h.Username + " "
	survivor := fmt.Sprintf("login %s still works after Vault took its revocation; end its connections and drop it by hand, and correct the role's revocation_statements", h.Username)
	conn, probe := b.connect(ctx, h.Username, secret.New(h.Password))
	if probe == nil {
		_ = conn.Close(ctx) // What matters is that it opened.
	}
	if probe == nil || atItsConnectionLimit(probe) {
		_ = b.ledger.Put(ctx, key, nil, b.now().Add(survivorMemory)) // The next attempt tries again.
		return "", errors.New(survivor)
	}
	seen, err := b.ledger.List(ctx, key)
	switch {
	case err != nil:
		return "", errors.New("the issuer cannot read its store")
	case len(seen) == 0 && loginRefused(probe):
		return backends.Verified, nil
	case len(seen) == 0:
		return backends.Accepted, nil
	case loginRefused(probe) && b.isDropped(ctx, h):
		return backends.Verified, nil
	}
	return "", &backends.RetryError{At: b.now().Add(survivorRetry), Reason: survivor}
}

// atItsConnectionLimit is a refusal that comes only after the password was taken.
func atItsConnectionLimit(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && refusal.Code == "53300" && refusal.Routine == "InitializeSessionUserId"
}

// isDropped asks the database, through a new login of the same Vault role.
func (b *backend) isDropped(ctx context.Context, h handle) bool {
	witness, err := b.mint(ctx, backends.Request{
		Lease: binding.NewID('w', b.now()), ExpiresAt: b.now(), Record: func(context.Context, []byte) error { return nil },
	}, path.Base(path.Dir(h.Lease)))
	if err != nil {
		return false
	}
	defer func() { _ = b.revokeLease(ctx, witness.LeaseID) }() // Nobody holds it, and it lapses.
	username, _ := witness.Data["username"].(string)
	password, _ := witness.Data["password"].(string)
	conn, err := b.connect(ctx, username, secret.New(password))
	if err != nil {
		return false
	}
	defer conn.Close(ctx)
	found := conn.ExecParams(ctx, "SELECT FROM pg_catalog.pg_roles WHERE rolname = $1", [][]byte{[]byte(h.Username)}, nil, nil, nil).Read()
	return found.Err == nil && found.CommandTag.RowsAffected() == 0
}
