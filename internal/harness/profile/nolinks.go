package profile

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// openWithoutLinks opens a real path, and fails if any part of it has become a symbolic link. The user's settings may
// lie where an agent can write, as in a repository of dotfiles, and this process is not confined. Through a link, the
// agent could have any file of the user's copied to it, or overwritten.
func openWithoutLinks(path string, flag int) (*os.File, error) {
	const folderFlag, always = searchOnly | unix.O_DIRECTORY, unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Open("/", folderFlag|always, 0)
	for rest, isFolder := strings.TrimPrefix(path, "/"), true; isFolder && err == nil; {
		var name string
		name, rest, isFolder = strings.Cut(rest, "/")
		parent, how := fd, flag|unix.O_NONBLOCK
		if isFolder {
			how = folderFlag
		}
		fd, err = unix.Openat(parent, name, how|always, 0)
		_ = unix.Close(parent) // Nothing was written to it.
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil //nolint:gosec // A descriptor is not negative.
}

func readWithoutLinks(path string, limit int64) ([]byte, error) {
	file, err := openWithoutLinks(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readRegular(file, limit)
}

func writeWithoutLinks(path string, text []byte) error {
	file, err := openWithoutLinks(path, os.O_WRONLY|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}
