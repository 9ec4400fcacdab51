package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	reloadKeysEvery = 5 * time.Second
	// keysLedger lists the keys that the store has been used with. No backend can have the name.
	keysLedger = "issuer keys"
)

var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// KeysDir returns the folder of the issuer's keys.
func KeysDir(cfg *config.Config) string { return filepath.Join(string(cfg.DataDir), "keys") }

// SQLitePath returns the store's file, if the store is SQLite.
func SQLitePath(cfg *config.Config) string { return filepath.Join(string(cfg.DataDir), "issuer.db") }

func (s *Server) openState(ctx context.Context) error {
	cfg := s.config.Load()
	opened, err := openStore(ctx, cfg)
	if err != nil {
		return err
	}
	s.sql, s.store, s.closers = opened, opened, append(s.closers, opened.Close)
	if s.opts.WrapStore != nil {
		s.store = s.opts.WrapStore(s.store)
	}
	if s.keys, err = openKeys(ctx, KeysDir(cfg), s.store); err != nil {
		return err
	}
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

func openStore(ctx context.Context, cfg *config.Config) (*sqlstore.Store, error) {
	if cfg.Store != "" {
		return sqlstore.OpenPostgres(ctx, cfg.Store)
	}
	if err := os.MkdirAll(string(cfg.DataDir), 0o700); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	return sqlstore.OpenSQLite(ctx, SQLitePath(cfg))
}

// openKeys makes keys only for a store that has never had any. New ones could
// decrypt nothing in it, and its credentials could no longer be revoked.
func openKeys(ctx context.Context, dir string, st store.Store) (keys *tokens.Keyring, err error) {
	ledger := st.Ledger(keysLedger)
	err = ledger.Exclusive(ctx, "start", func(ctx context.Context) error {
		used, err := ledger.List(ctx, "")
		if err != nil {
			return err
		}
		open := tokens.OpenKeyring
		if len(used) == 0 {
			open = tokens.CreateKeyring
		}
		if keys, err = open(dir, st.Now); err != nil && !errors.Is(err, tokens.ErrNoKeys) {
			return err
		}
		for id := range used {
			if keys == nil || !slices.Contains(keys.IDs(), id) {
				return fmt.Errorf("the store was written with key %s, which is not in %s; restore the folder from its backup, or give this replica the others' keys", id, dir)
			}
		}
		if err != nil {
			return err
		}
		return recordKeys(ctx, keys, st)
	})
	return keys, err
}

func recordKeys(ctx context.Context, keys *tokens.Keyring, st store.Store) error {
	for _, id := range keys.IDs() {
		if err := st.Ledger(keysLedger).Put(ctx, id, nil, never); err != nil {
			return err
		}
	}
	return nil
}
