package issuer

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

// Issued is an active lease with its credential.
type Issued struct {
	Lease      *store.Lease
	Fields     map[string]secret.Value
	Connection map[string]string
	// AccessToken stands for the credential in OAuth: the token itself if it is one,
	// and else its fields as base64url JSON.
	AccessToken secret.Value
}

// LeaseOf returns the lease of an access token if the token may be used now, and else nil.
func (i *Issuer) LeaseOf(ctx context.Context, accessToken string) (*store.Lease, error) {
	l, err := i.findLease(ctx, accessToken)
	if l == nil || !l.Alive(i.now()) {
		return nil, err
	}
	return l, nil
}

// findLease returns nil for a token that is no lease's.
func (i *Issuer) findLease(ctx context.Context, accessToken string) (*store.Lease, error) {
	l, err := i.store.Read(ctx).LeaseOfToken(store.KeyOf(accessToken))
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	return l, err
}

// kept is what a lease holds encrypted. Its JSON is a stored format.
type kept struct {
	Fields     map[string]string `json:"fields,omitempty"`
	Connection map[string]string `json:"connection,omitempty"`
	Handle     []byte            `json:"handle,omitempty"`
}

// packed is a credential, ready both for the store and for its caller.
type packed struct {
	issued      *Issued
	name, keyID string
	validUntil  time.Time
	tokenKey    store.TokenKey
	sealed      []byte
}

func (i *Issuer) pack(lease, holder string, cred backends.Credential) packed {
	k := kept{Fields: map[string]string{}, Connection: cred.Connection, Handle: cred.Handle}
	for name, value := range cred.Fields {
		k.Fields[name] = value.Reveal()
	}
	issued := k.issued(nil)
	if holder == "" {
		// Nobody may fetch it again, so only the means to revoke it are kept.
		k = kept{Handle: k.Handle}
	}
	sealed, keyID := i.encrypt(lease, k)
	return packed{issued, cred.Name, keyID, cred.ValidUntil.UTC(), store.KeyOf(issued.AccessToken.Reveal()), sealed}
}

func (k kept) issued(l *store.Lease) *Issued {
	issued := &Issued{Lease: l, Fields: map[string]secret.Value{}, Connection: k.Connection}
	for name, value := range k.Fields {
		issued.Fields[name] = secret.New(value)
	}
	if issued.AccessToken = issued.Fields["token"]; issued.AccessToken.IsZero() {
		text, _ := json.Marshal(k.Fields) // A map of strings always encodes, and in key order.
		issued.AccessToken = secret.New(base64.RawURLEncoding.EncodeToString(text))
	}
	return issued
}

// encrypt binds the ciphertext to the lease, so that it cannot be moved to another row.
func (i *Issuer) encrypt(lease string, k kept) (sealed []byte, keyID string) {
	plain, _ := json.Marshal(k) // Strings and bytes always encode.
	return i.opts.Sealer.Seal(plain, "lease "+lease)
}

// keepHandle leaves a lease with only the means to revoke it.
func (i *Issuer) keepHandle(l *store.Lease, handle []byte) {
	l.Sealed, l.KeyID = i.encrypt(l.ID, kept{Handle: handle})
}

func (i *Issuer) unseal(l *store.Lease) (k kept, err error) {
	if len(l.Sealed) == 0 {
		return k, nil
	}
	plain, err := i.opts.Sealer.Unseal(l.Sealed, "lease "+l.ID)
	if err != nil {
		return k, fmt.Errorf("cannot decrypt lease %s with key %s: %w", l.ID, l.KeyID, err)
	}
	err = json.Unmarshal(plain, &k)
	return k, err
}
