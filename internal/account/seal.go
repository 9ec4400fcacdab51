package account

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/secret"
)

// secrets is what an account seals. An API key is an access token that has no refresh token.
type secrets struct{ access, refresh secret.Value }

// sealedSecrets is the stored format of secrets.
type sealedSecrets struct {
	Access  string `json:"access"`
	Refresh string `json:"refresh,omitempty"`
}

// sealContext keeps someone who can write the store from moving secrets to another principal or upstream.
func sealContext(a *store.PersonalAccount) string {
	return fmt.Sprintf("account %q", []string{a.ID, a.Principal, a.Backend, a.Upstream, a.Client})
}

func (k *Keeper) seal(a *store.PersonalAccount, s secrets) {
	plain, _ := json.Marshal(sealedSecrets{s.access.Reveal(), s.refresh.Reveal()}) // Strings always encode.
	a.Sealed, a.KeyID = k.opts.Sealer.Seal(plain, sealContext(a))
}

func (k *Keeper) unseal(a *store.PersonalAccount) (secrets, error) {
	plain, err := k.opts.Sealer.Unseal(a.Sealed, sealContext(a))
	var s sealedSecrets
	if err == nil {
		err = json.Unmarshal(plain, &s)
	}
	if err != nil {
		return secrets{}, fmt.Errorf("reading the account of %s for %s: %w", a.Principal, a.Backend, err)
	}
	return secrets{secret.New(s.Access), secret.New(s.Refresh)}, nil
}

// Reseal moves every account from an old key to the active one.
func (k *Keeper) Reseal(ctx context.Context, oldKey string) error {
	accounts, err := k.opts.Store.Read(ctx).PersonalAccounts(store.AccountFilter{KeyID: oldKey})
	for _, listed := range accounts {
		var unreadable error
		_, storeErr := k.update(ctx, listed.Principal, listed.Backend, func(_ store.Tx, a *store.PersonalAccount) bool {
			if a.KeyID != oldKey {
				return false
			}
			var s secrets
			if s, unreadable = k.unseal(a); unreadable == nil {
				k.seal(a, s)
			}
			return unreadable == nil
		})
		if storeErr != nil {
			return storeErr
		}
		err = errors.Join(err, unreadable)
	}
	return err
}
