package scaffold

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/setting"
)

const byteOrderMark = "\ufeff"

// document is a user's text file that is being added to.
type document struct {
	path, about string
	// info is nil, and old is empty, if there is no such file.
	info fs.FileInfo
	old  []byte
	// text is the pending content, with its own line ends and without a byte order mark.
	text string
}

func (d *document) read() error {
	// This refuses a file that is too large, or in UTF-16.
	_, err := setting.File(d.path).Read()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		d.info, err = os.Stat(d.path)
	}
	if err == nil {
		d.old, err = os.ReadFile(d.path)
	}
	d.text = strings.TrimPrefix(string(d.old), byteOrderMark)
	return err
}

func (d *document) bytes() []byte {
	if strings.HasPrefix(string(d.old), byteOrderMark) {
		return []byte(byteOrderMark + d.text)
	}
	return []byte(d.text)
}

// insert adds whole lines, with the file's line ends, at the start of a line or the end of the text.
func (d *document) insert(offset int, lines string) {
	if offset > 0 && d.text[offset-1] != '\n' {
		lines = "\n" + lines
	}
	if strings.Contains(d.text, "\r\n") {
		lines = strings.ReplaceAll(lines, "\n", "\r\n")
	}
	d.splice(offset, offset, lines)
}

func (d *document) splice(start, end int, text string) { d.text = d.text[:start] + text + d.text[end:] }

// replace gives the file its new content in one step. It keeps the mode, the owner, and any symbolic link to the file.
func (d *document) replace(content []byte) error {
	if d.info == nil {
		return File{Text: content}.create(d.path)
	}
	path, err := filepath.EvalSymlinks(d.path)
	if err != nil {
		return err
	}
	// A rename would replace even a read-only file.
	if err := unix.Access(path, unix.W_OK); err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	temp, err := writeTemp(filepath.Dir(path), content)
	if err != nil {
		return err
	}
	owner := d.info.Sys().(*syscall.Stat_t)
	if err = errors.Join(os.Chown(temp, int(owner.Uid), int(owner.Gid)), os.Chmod(temp, d.info.Mode())); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	return nil
}

// Replace gives a file new content in one step, and keeps its mode, its owner and any symbolic link to it. If there is no
// such file, it makes one.
func Replace(path string, content []byte) (err error) {
	d := &document{path: path}
	if d.info, err = os.Stat(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return d.replace(content)
}

// restore undoes replace.
func (d *document) restore() error {
	if d.info == nil {
		return os.Remove(d.path)
	}
	return d.replace(d.old)
}

// writeTemp writes a private file in dir, through to the disk, and returns its path.
func writeTemp(dir string, content []byte) (string, error) {
	file, err := os.CreateTemp(dir, ".issuer-init-*.tmp")
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}
