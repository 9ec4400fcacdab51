package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/tokens"
)

// File is one file of the folder.
type File struct {
	// Name is relative to the folder, and About says what it is in a few words.
	Name  string `json:"name"`
	About string `json:"about"`
	// Private files are for their owner alone, and hidden from git.
	Private bool   `json:"private"`
	Text    []byte `json:"-"`

	// key, if set, is saved in place of Text.
	key *tokens.Key
}

// Create writes all the files into dir, or none if any exists.
func Create(dir string, files []File) error {
	for i, file := range files {
		path := filepath.Join(dir, file.Name)
		err := file.create(path)
		if errors.Is(err, fs.ErrExist) {
			err = fmt.Errorf("%s already exists, so nothing was written; name another folder, or move it away", path)
		}
		if err != nil {
			return errors.Join(err, removeFiles(dir, files[:i]))
		}
	}
	return nil
}

func (f File) create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	if f.key != nil {
		return f.key.Save(path)
	}
	mode := fs.FileMode(0o644)
	if f.Private {
		mode = 0o600
	}
	file, err := os.OpenFile(filepath.Clean(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(f.Text)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func removeFiles(dir string, files []File) (err error) {
	for _, file := range slices.Backward(files) {
		err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name)))
	}
	return err
}

// appendTo adds text to the end of a file, which it creates if need be: a project often has a .gitignore already.
func appendTo(path string, text []byte) error {
	if old, _ := os.ReadFile(filepath.Clean(path)); len(old) > 0 { // OpenFile below reports any error.
		text = append([]byte("\n"), text...)
	}
	file, err := os.OpenFile(filepath.Clean(path), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644) //nolint:gosec // It holds no secret.
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// GitWorkTree returns the top of the git work tree that dir is in, or "".
func GitWorkTree(dir string) string {
	dir, _ = filepath.Abs(dir) // On failure there is nothing to search.
	dir, _ = filepath.EvalSymlinks(dir)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return ""
}
