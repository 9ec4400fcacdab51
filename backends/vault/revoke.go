package vault

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/vaultclient"
)

// handle is stored, so its JSON names never change.
type handle struct {
	// Accessor identifies the Vault token that was about to read a login. It is set only while the Vault lease,
	// Lease, is not yet known.
	Accessor string `json:"accessor,omitempty"`
	Lease    string `json:"lease,omitempty"`
	// Username and Password are stored only if a database is configured, where verify can try them after the
	// revocation.
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// OID is the login's in PostgreSQL, or 0 if that is unknown. Its connections keep it after the login is dropped.
	OID uint32 `json:"oid,omitempty"`
	// Engine is empty for PostgreSQL.
	Engine engine `json:"engine,omitempty"`
	// Found says that the guard saw the new login in MySQL, so that its absence there means something.
	Found bool `json:"found,omitempty"`
	// Undelivered says that Issue failed, so nobody can have connected.
	Undelivered bool `json:"undelivered,omitempty"`
}

// role returns the Vault role that made the login.
func (h handle) role() string { return path.Base(path.Dir(h.Lease)) }

func (h handle) encode() []byte {
	data, _ := json.Marshal(h) //nolint:gosec // Strings always encode, and handles are stored encrypted.
	return data
}

func (b *backend) Revoke(ctx context.Context, rev backends.Revocation) (backends.How, error) {
	var h handle
	if err := json.Unmarshal(rev.Handle, &h); err != nil || h.Lease == "" && h.Accessor == "" {
		return "", errors.New("the lease was not made by a vault backend; give its backend the type that it had")
	}
	if h.Lease == "" {
		// Issue failed or was interrupted. Vault revokes the token's leases in the background, which is enough,
		// since their passwords were never delivered.
		ctx, cancel := context.WithTimeout(ctx, vaultclient.SilenceLimit)
		defer cancel()
		_, err := b.vault.Do(ctx, http.MethodPost, "auth/token/revoke-accessor", map[string]any{"accessor": h.Accessor})
		if err != nil && !vaultclient.Mentions(err, "invalid accessor") {
			return "", err
		}
		return backends.Accepted, nil
	}
	if err := b.endLogin(ctx, h); err != nil {
		return "", err
	}
	if h.Undelivered {
		return backends.Accepted, nil
	}
	how, caveat := backends.Accepted, caveatNoDatabase
	if h.Engine == engineOther {
		caveat = caveatOtherEngine
	}
	if b.guard != nil && h.Password != "" {
		var err error
		if how, caveat, err = b.verify(ctx, h); err != nil {
			return "", err
		}
	}
	if caveat != "" && rev.Caveat != nil {
		rev.Caveat(caveat)
	}
	return how, nil
}

// endLogin has Vault revoke the login. Meanwhile the guard ends its connections, so that a slow Vault cannot keep them
// open.
func (b *backend) endLogin(ctx context.Context, h handle) error {
	if b.guard == nil || h.Username == "" {
		return b.revokeLease(ctx, h.Lease)
	}
	stop := b.keepKilling(ctx, h)
	defer stop()
	err := b.revokeLease(ctx, h.Lease)
	if b.guard.relieve(ctx, err) {
		return b.revokeLease(ctx, h.Lease)
	}
	return err
}

// revokeLease revokes a Vault lease, and waits until the database has run the statements. The id goes in the URL,
// where a Vault policy can limit it to one role. Vault finishes slow statements after we stop waiting, so a later
// try succeeds.
func (b *backend) revokeLease(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, vaultclient.SilenceLimit)
	defer cancel()
	_, err := b.vault.Do(ctx, http.MethodPut, "sys/leases/revoke/"+id, map[string]any{"sync": true})
	if vaultclient.Denied(err) {
		b.revocable.Clear()
		return fmt.Errorf("the issuer may not revoke these logins; "+
			"allow update on sys/leases/revoke/%s/* in its Vault policy, as `issuer setup vault` prints it", path.Dir(id))
	}
	return explainDatabase(err)
}

// mayRevoke returns nil if the issuer may revoke the role's leases. It finds out by revoking a lease that does not
// exist: Vault checks the policy and then does nothing, so the test needs no further permission.
func (b *backend) mayRevoke(ctx context.Context, role string) error {
	if b.isCached(&b.revocable, role) {
		return nil
	}
	if err := b.revokeLease(ctx, b.config.credsPath(role)+"/permission-check"); err != nil {
		return err
	}
	b.revocable.Store(role, b.now().Add(cacheTTL))
	return nil
}
