package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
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
func shareLogin(root *os.Root, name, usersPath string) error {
	users, err := readWithoutLinks(usersPath, maxSettingsBytes)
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
	copied, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer copied.Close()
	agents, err := readRegular(copied, maxLoginBytes)
	if err != nil || bytes.Equal(agents, users) || !json.Valid(agents) { // It may be half written.
		return err
	}
	if err := writeWithoutLinks(usersPath, agents); err != nil {
		return err
	}
	return stamp(root, name, agents)
}

// readRegular returns the first limit bytes of a regular file. It returns nothing for any other kind, such as a pipe
// that an agent has left there, which the caller must therefore open with O_NONBLOCK.
func readRegular(file *os.File, limit int64) ([]byte, error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, limit))
}
