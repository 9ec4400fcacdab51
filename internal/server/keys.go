package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/tokens"
)

const reloadKeysEvery = 5 * time.Second

// KeysDir returns the folder of the issuer's keys.
func KeysDir(cfg *config.Config) string { return filepath.Join(string(cfg.DataDir), "keys") }

// watchKeys opens the keys, and then keeps reading their folder, so that a rotation needs no restart.
func (s *Server) watchKeys(ctx context.Context) (err error) {
	if s.keys, err = openKeys(ctx, KeysDir(s.config.Load()), s.store); err != nil {
		return err
	}
	// A server that cannot write grants nothing, and must still start, to revoke.
	if err := s.recordActiveKey(ctx); err != nil {
		s.log.Error("cannot record the active key", "error", err)
	}
	s.every(reloadKeysEvery, "record the active key", s.recordActiveKey)
	known := s.keys.IDs()
	s.every(reloadKeysEvery, "reload the keys", func(ctx context.Context) error {
		if err := s.keys.Reload(); err != nil || slices.Equal(known, s.keys.IDs()) {
			return err
		}
		err := recordKeys(ctx, s.keys, s.store)
		if err == nil {
			known = s.keys.IDs()
		}
		return err
	})
	return nil
}

// openKeys opens the keys in dir. It creates them only if the store has never been used with any: new keys could
// decrypt nothing in a used store, so its credentials could no longer be revoked.
func openKeys(ctx context.Context, dir string, st store.Store) (keys *tokens.Keyring, err error) {
	ledger := st.Ledger(keysLedger)
	// Most starts have nothing to record, and so need no store that takes writes.
	if used, err := ledger.List(ctx, ""); err == nil && len(used) > 0 {
		if keys, err := tokens.OpenKeyring(dir, st.Now); err == nil && len(keys.IDs()) == len(used) {
			return keys, checkKeys(used, keys, dir)
		}
	}
	err = ledger.Exclusive(ctx, "start", func(ctx context.Context) error {
		used, err := ledger.List(ctx, "")
		if err != nil {
			return err
		}
		open := tokens.OpenKeyring
		if len(used) == 0 {
			open = tokens.CreateKeyring
		}
		keys, err = open(dir, st.Now)
		if err != nil && !errors.Is(err, tokens.ErrNoKeys) {
			return err
		}
		if err := cmp.Or(checkKeys(used, keys, dir), err); err != nil {
			return err
		}
		return recordKeys(ctx, keys, st)
	})
	return keys, err
}

// checkKeys fails unless keys, which may be nil, has every key that the store has been used with.
func checkKeys(used map[string][]byte, keys *tokens.Keyring, dir string) error {
	for id := range used {
		if keys == nil || !slices.Contains(keys.IDs(), id) {
			return fmt.Errorf("the store was written with key %s, which is not in %s; "+
				"restore the folder from its backup, or give this replica the others' keys", id, dir)
		}
	}
	return nil
}

// KeysOf opens the keys for a command, and refuses a folder that is not the store's.
func KeysOf(ctx context.Context, cfg *config.Config, st store.Store) (*tokens.Keyring, error) {
	keys, err := tokens.OpenKeyring(KeysDir(cfg), st.Now)
	if err != nil {
		return nil, err
	}
	used, err := st.Ledger(keysLedger).List(ctx, "")
	if err != nil {
		return nil, err
	}
	return keys, checkKeys(used, keys, KeysDir(cfg))
}

// recordKeys adds the id of every key to keysLedger.
func recordKeys(ctx context.Context, keys *tokens.Keyring, st store.Store) error {
	for _, id := range keys.IDs() {
		if err := st.Ledger(keysLedger).Put(ctx, id, nil, farFuture); err != nil {
			return err
		}
	}
	return nil
}
