package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const maxLoginBytes = 64 << 10

// ShareLogin brings the agent's login and the user's into step. Renewing a login can void the old one, so a renewal in
// either folder must reach the other. A link would not do, since the agents replace the file by renaming another.
//
// root must have been opened before the agent started: one that can write above its folder can put a link in its place.
func (f *Settings) ShareLogin(root *os.Root) (err error) {
	for name, file := range f.logins {
		err = errors.Join(err, shareLogin(root, name, file))
	}
	return err
}

// shareLogin lets the user's file win if both have changed. It never makes one that the user does not have.
func shareLogin(root *os.Root, name string, file *loginFile) error {
	users, err := file.read()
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
	if err := file.write(agents); err != nil {
		return err
	}
	return stamp(root, name, agents)
}

// loginFile is the user's login. It may lie where an agent can write, as in a repository of dotfiles, and this process
// is not confined. So it is opened only in the folder where it was found, and never through a link: otherwise the agent
// could have any JSON file of the user's copied to it, or overwritten.
type loginFile struct {
	// path held no symbolic link when the run started, and folder is what its parent was then.
	path   string
	folder fs.FileInfo
}

func (l *loginFile) open(flag int) (*os.File, error) {
	folder, err := os.OpenFile(filepath.Dir(l.path), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	if info, err := folder.Stat(); err != nil || !os.SameFile(info, l.folder) {
		return nil, fmt.Errorf("%s has been replaced since the run started", folder.Name())
	}
	flag |= unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	fd, err := unix.Openat(int(folder.Fd()), filepath.Base(l.path), flag, 0) //nolint:gosec // A descriptor fits an int.
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: l.path, Err: err}
	}
	return os.NewFile(uintptr(fd), l.path), nil //nolint:gosec // A descriptor is not negative.
}

func (l *loginFile) read() ([]byte, error) {
	file, err := l.open(os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readRegular(file, maxSettingsBytes)
}

func (l *loginFile) write(text []byte) error {
	file, err := l.open(os.O_WRONLY | os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// readRegular returns the first limit bytes of a regular file. It returns nothing for any other kind, such as a pipe
// that an agent has left there, which the caller must therefore open with O_NONBLOCK.
func readRegular(file *os.File, limit int64) ([]byte, error) {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, limit))
}
