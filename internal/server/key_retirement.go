package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/tokens"
)

// keyUseGrace is how long a key still counts as in use after it is superseded, or after a replica last reported it.
const keyUseGrace = 3 * reloadKeysEvery

// recordActiveKey reports that this replica is using its active key. That keeps the key from being retired, however
// late the next key's file reaches this replica.
func (s *Server) recordActiveKey(ctx context.Context) error {
	until := s.sql.Now().Add(keyUseGrace).UTC().Format(time.RFC3339Nano)
	err := s.sql.Ledger(keyUseLedger).Put(ctx, s.keys.ActiveID(), []byte(until), farFuture)
	s.unwritable.Store(err != nil)
	return err
}

// endOfKeyUse returns the time after which no replica signs or seals with a superseded key.
func endOfKeyUse(ctx context.Context, st *sqlstore.Store, key tokens.KeyInfo) (time.Time, error) {
	last := key.SupersededAt.Add(keyUseGrace)
	entries, err := st.Ledger(keyUseLedger).List(ctx, key.ID)
	if err != nil || entries[key.ID] == nil {
		return last, err
	}
	usedUntil, err := time.Parse(time.RFC3339Nano, string(entries[key.ID]))
	if usedUntil.After(last) {
		last = usedUntil
	}
	return last, err
}

// KeyUse is what still needs a superseded key.
type KeyUse struct {
	// Sessions counts the live sessions that may hold a token signed by the key. Leases counts those sealed with it.
	Sessions int `json:"sessions,omitzero"`
	Leases   int `json:"leases,omitzero"`
	// Accounts counts the personal accounts that a running issuer has yet to seal with a newer key.
	Accounts int `json:"accounts,omitzero"`
	// Until is when the last of them ends by itself. It is zero if nothing needs the key.
	Until time.Time `json:"needed_until,omitzero"`
}

// UseOfKey returns what needs a superseded key at now.
func UseOfKey(ctx context.Context, st *sqlstore.Store, key tokens.KeyInfo, now time.Time) (use KeyUse, err error) {
	needUntil := func(t time.Time) {
		if t.After(use.Until) {
			use.Until = t
		}
	}
	lastUsed, err := endOfKeyUse(ctx, st, key)
	if err != nil {
		return use, err
	}
	if lastUsed.After(now) {
		needUntil(lastUsed)
	}
	sessions, err := st.Read(ctx).Sessions(store.SessionFilter{Live: true})
	if err != nil {
		return use, err
	}
	for _, s := range sessions {
		if s.CreatedAt.Before(lastUsed) && s.ExpiresAt.After(now) {
			use.Sessions++
			needUntil(s.ExpiresAt)
		}
	}
	accounts, err := st.Read(ctx).PersonalAccounts(store.AccountFilter{KeyID: key.ID})
	if err != nil {
		return use, err
	}
	use.Accounts = len(accounts)
	if use.Accounts > 0 {
		needUntil(now.Add(reloadKeysEvery))
	}
	leases, err := st.LeasesSealedWith(ctx, key.ID)
	for _, l := range leases {
		use.Leases++
		needUntil(l.ValidUntil)
	}
	return use, err
}

// RetireKey erases a generation's signing and sealing keys, unless a replica, a session, a lease or an account
// still needs them at now.
func RetireKey(ctx context.Context, st *sqlstore.Store, keys *tokens.Keyring, id string, now time.Time) error {
	if copied, err := st.IsCopy(ctx); err != nil {
		return err
	} else if copied {
		return errors.New("the store is a backup, and cannot tell what needs the key; use the store that is served")
	}
	for _, key := range keys.List() {
		if key.ID != id || key.Retired || key.SupersededAt.IsZero() {
			continue
		}
		use, err := UseOfKey(ctx, st, key, now)
		until := use.Until.UTC().Add(time.Second - 1).Format(time.RFC3339)
		switch {
		case err != nil:
			return err
		case use.Until.IsZero():
		case use.Accounts > 0:
			return fmt.Errorf("key %s seals personal accounts (there are %d); "+
				"let the issuer run with the newer key for a minute, which seals them again", id, use.Accounts)
		case use.Sessions+use.Leases == 0:
			return fmt.Errorf("replicas may sign with key %s until %s; "+
				"see that each has the newer key's file, and try again then", id, until)
		case use.Until.After(now):
			return fmt.Errorf("key %s is needed until %s (live sessions: %d, sealed leases: %d); "+
				"try again then, or revoke them", id, until, use.Sessions, use.Leases)
		default:
			return fmt.Errorf("key %s is needed until its overdue leases have been revoked (there are %d); "+
				"check that the issuer runs, and reaches their backends", id, use.Leases)
		}
	}
	return keys.Retire(id)
}
