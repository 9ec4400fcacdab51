package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const maxLoginBytes = 64 << 10

// ShareLogin brings the agent's login and the user's into step. Renewing a login can void the old one, so a renewal in
// either folder must reach the other. A link would not do, since the agents replace the file by renaming another.
//
// root must have been opened before the agent started: one that can write above its folder can put a link in its place.
func (f *Settings) ShareLogin(root *os.Root) (err error) {
	for name, path := range f.logins {
		err = errors.Join(err, shareLogin(root, name, path))
	}
	return err
}

// shareLogin lets the user's file win if both have changed. It never makes one that the user does not have.
func shareLogin(root *os.Root, name, path string) error {
	users, err := os.ReadFile(filepath.Clean(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !json.Valid(users) { // It is half written, or no login at all.
		return nil
	}
	if err := copyIfChanged(root, name, users); err != nil {
		return err
	}
	// The agent may have put a pipe there.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return err
	}
	agents, err := io.ReadAll(io.LimitReader(file, maxLoginBytes))
	if err != nil || bytes.Equal(agents, users) || !json.Valid(agents) { // It may be half written.
		return err
	}
	if err := os.WriteFile(path, agents, 0o600); err != nil { //nolint:gosec // The user's own folder.
		return err
	}
	return stamp(root, name, agents)
}
