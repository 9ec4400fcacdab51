package login

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/sleep"
	"github.com/jitissuer/jit-issuer/tokens"
)

const (
	lockEvery = 20 * time.Millisecond
	// lockWait outlasts another process's request to the provider.
	lockWait = requestTimeout + 10*time.Second
)

// Store is the folder that has a person's logins, one for each role.
type Store struct {
	dir string
	// defaultParent is ~/.config/jit-issuer, which holds dir unless XDG_CONFIG_HOME moves that.
	defaultParent string
	now           func() time.Time
}

// UsersStore returns this user's store. It lies in jit-issuer, which [confine.LongLivedCredentials] hides.
func UsersStore() Store {
	s := Store{now: time.Now}
	if home := confine.HomeDir(); filepath.IsAbs(home) {
		s.defaultParent = filepath.Join(home, ".config", "jit-issuer")
		s.dir = filepath.Join(s.defaultParent, "login")
	}
	if moved := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(moved) {
		s.dir = filepath.Join(moved, "jit-issuer", "login")
	}
	return s
}

func (s Store) file(role tokens.Role) string { return filepath.Join(s.dir, string(role)+".json") }

// Has reports whether there is a login for a role, without reading it.
func (s Store) Has(role tokens.Role) bool {
	_, err := os.Stat(s.file(role))
	return s.dir != "" && err == nil
}

// Load returns the login for a role, or nil if there is none.
func (s Store) Load(role tokens.Role) (*Login, error) {
	if !s.Has(role) {
		return nil, nil
	}
	text, err := os.ReadFile(s.file(role))
	if err != nil {
		return nil, explainHidden(err)
	}
	l := &Login{store: s}
	// The decoder's error could quote a token.
	if json.Unmarshal(text, l) != nil || l.Role != role || l.URL == "" {
		return nil, fmt.Errorf("%s is %w; run issuer logout, and then issuer login", s.file(role), errDamaged)
	}
	return l, nil
}

var errDamaged = errors.New("damaged")

// explainHidden adds the likely cause to a refusal by the file system.
func explainHidden(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; a person's login is hidden from agents and their tools", err)
	}
	return err
}

// lock waits until no other process or goroutine has the role's login. The kernel frees the lock of a process that dies.
func (s Store) lock(ctx context.Context, role tokens.Role) (unlock func(), err error) {
	if s.dir == "" {
		return nil, errors.New("there is no home to keep a login in; set HOME")
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, explainHidden(err)
	}
	file, err := os.OpenFile(filepath.Clean(s.file(role)+".lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, explainHidden(err)
	}
	for tries := lockWait / lockEvery; tries > 0 && err == nil; tries-- {
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) //nolint:gosec // A descriptor fits an int.
		if err == nil {
			return func() { _ = file.Close() }, nil // Nothing was written to it.
		} else if errors.Is(err, syscall.EWOULDBLOCK) {
			err = sleep.For(ctx, lockEvery)
		}
	}
	if err == nil {
		err = fmt.Errorf("another issuer command has held %s for %v; continue or end that one", file.Name(), lockWait)
	}
	return nil, errors.Join(err, file.Close())
}

// save replaces the login's file, atomically and durably. The caller holds the lock.
func (s Store) save(l *Login) error {
	text, err := json.Marshal(l, api.RevealSecrets)
	if err != nil {
		return err
	}
	// The name is fixed, so that what a crash leaves is overwritten, or removed at logout.
	next, err := os.OpenFile(filepath.Clean(s.file(l.Role)+".new"), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(text)
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), s.file(l.Role)); err != nil {
		return err
	}
	if folder, err := os.Open(s.dir); err == nil {
		_, _ = folder.Sync(), folder.Close() // Some systems cannot sync a folder.
	}
	return nil
}

// remove deletes a role's login, and what a crashed save may have left. The caller holds the lock.
func (s Store) remove(role tokens.Role) error {
	return errors.Join(os.RemoveAll(s.file(role)+".new"), os.Remove(s.file(role)))
}

// linkFromDefaultFolder keeps a store that XDG_CONFIG_HOME has moved hidden even where that variable is not set, as in
// the servers that an MCP client starts. It puts a link to the store in the default folder: confinement always hides
// that folder, and with it what its links lead to.
func (s Store) linkFromDefaultFolder() error {
	if s.defaultParent == "" || confine.RealPath(s.defaultParent) == confine.RealPath(filepath.Dir(s.dir)) {
		return nil
	}
	if err := os.MkdirAll(s.defaultParent, 0o700); err != nil {
		return err
	}
	digest := sha256.Sum256([]byte(s.dir))
	err := os.Symlink(s.dir, filepath.Join(s.defaultParent, fmt.Sprintf("moved-login-%x", digest[:12])))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
