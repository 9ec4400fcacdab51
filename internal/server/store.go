package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/tokens"
)

// The server's own ledgers. A backend's ledger has the backend's name, so the space in each of these keeps them apart.
const (
	// keysLedger lists the keys that the store has been used with.
	keysLedger = "issuer keys"
	// keyUseLedger holds, for each key, the time until which some replica may be using it. The entry is kept after
	// that time, since it also tells which sessions the key may have signed tokens for.
	keyUseLedger = "keys in use"
	// typesLedger holds each backend's type.
	typesLedger = "backend types"
	// certificateLedger holds the issuer's own certificates, by host.
	certificateLedger = "own certificates"
)

// farFuture is the expiry of ledger entries that must never expire.
var farFuture = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// Store is an open store, for the commands that work on one without a server.
type Store = sqlstore.Store

// ErrStoreInUse says that another process serves the SQLite store.
var ErrStoreInUse = sqlstore.ErrInUse

// SQLitePath returns the store's file, if the store is SQLite.
func SQLitePath(cfg *config.Config) string { return filepath.Join(string(cfg.DataDir), "issuer.db") }

// openStore opens the store, and refuses one that needs a restore.
func (s *Server) openStore(ctx context.Context) error {
	cfg := s.config.Load()
	opened, err := OpenStore(ctx, cfg)
	if err != nil {
		return err
	}
	s.sql, s.store, s.closers = opened, opened, append(s.closers, opened.Close)
	if copied, err := opened.IsCopy(ctx); err != nil {
		return err
	} else if copied {
		return errors.New("the store is a backup, was loaded from a dump or has lost commits, " +
			"so sessions that have ended since would be live again; run: issuer restore")
	}
	if s.opts.WrapStore != nil {
		s.store = s.opts.WrapStore(s.store)
	}
	return nil
}

// OpenStore opens the configured store for writing, and makes or migrates it if need be.
func OpenStore(ctx context.Context, cfg *config.Config) (*sqlstore.Store, error) {
	if cfg.Store != "" {
		return sqlstore.OpenPostgres(ctx, cfg.Store)
	}
	if err := os.MkdirAll(string(cfg.DataDir), 0o700); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	return sqlstore.OpenSQLite(ctx, SQLitePath(cfg))
}

// ReadStore opens the store for a command that only reads, whether or not a server runs.
// It neither makes nor migrates one.
func ReadStore(ctx context.Context, cfg *config.Config) (st *sqlstore.Store, err error) {
	if cfg.Store != "" {
		st, err = sqlstore.ReadPostgres(ctx, cfg.Store)
	} else {
		st, err = sqlstore.ReadSQLite(SQLitePath(cfg))
	}
	if cfg.Store == "" && errors.Is(err, fs.ErrNotExist) {
		return nil, noStoreError(cfg)
	}
	if err != nil {
		return nil, err
	}
	if err := st.CheckFormat(ctx); err != nil {
		return nil, errors.Join(err, st.Close())
	}
	return st, nil
}

// withStoreAndKeys runs a command that writes to an existing store, and closes the store afterwards. With SQLite it fails
// while a server has the store open. It migrates a store of an older format only if mayMigrate is true.
func withStoreAndKeys(ctx context.Context, cfg *config.Config, mayMigrate bool, run func(*sqlstore.Store, *tokens.Keyring) error) (err error) {
	// Opening it for reading first keeps a mistyped path from creating a new store.
	st, err := ReadStore(ctx, cfg)
	if err == nil {
		err = st.Close()
	}
	if err == nil || mayMigrate && errors.Is(err, sqlstore.ErrOlderFormat) {
		st, err = OpenStore(ctx, cfg)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close()) }()
	keys, err := KeysOf(ctx, cfg, st)
	if err != nil {
		return err
	}
	return run(st, keys)
}

func noStoreError(cfg *config.Config) error {
	return fmt.Errorf("there is no store at %s; check data_dir, or make one with: issuer serve", SQLitePath(cfg))
}
