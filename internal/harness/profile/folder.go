package profile

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// stampsDir is the subfolder that holds a digest of each kept file as it was when it was last copied.
const stampsDir = ".copied"

// Prepare brings the agent's own folder up to date with the user's settings. It takes a root, since an earlier agent
// may have left links there, and this process is not confined.
func (f *Settings) Prepare(root *os.Root) error {
	err := f.removeStale(root)
	for name, text := range f.files {
		if slices.Contains(f.state.Keep, name) {
			err = errors.Join(err, copyIfChanged(root, name, text))
		} else {
			err = errors.Join(err, replace(root, name, text))
		}
	}
	for name, target := range f.folders {
		if now, _ := root.Readlink(name); now != target { // Another run may be using it.
			err = errors.Join(err, root.RemoveAll(name), root.Symlink(target, name))
		}
	}
	if err = errors.Join(err, f.ShareLogin(root)); err != nil {
		return fmt.Errorf("preparing the agent's folder: %w; if that is damaged, remove %s", err, root.Name())
	}
	return nil
}

// removeStale removes the settings that the user no longer has. A kept file or a login stays if it began as the agent's.
func (f *Settings) removeStale(root *os.Root) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		name := entry.Name()
		if _, has := f.files[name]; has || f.folders[name] != "" || f.logins[name] != "" {
			continue
		}
		wasCopied := existsIn(root, filepath.Join(stampsDir, name))
		isSetting := slices.ContainsFunc(f.state.Settings, func(pattern string) bool {
			matches, _ := filepath.Match(pattern, name) // The pattern has been checked.
			return matches
		})
		if wasCopied || isSetting && !slices.Contains(f.state.Keep, name) {
			err = errors.Join(err, root.RemoveAll(name), root.RemoveAll(filepath.Join(stampsDir, name)))
		}
	}
	return err
}

func existsIn(root *os.Root, name string) bool {
	_, err := root.Lstat(name)
	return err == nil
}

// replace writes a file by renaming a new one over it, and so never opens what the agent has left under that name.
func replace(root *os.Root, name string, text []byte) error {
	draft := rand.Text()
	defer root.Remove(draft) //nolint:errcheck // It is gone unless the copy failed.
	if err := root.WriteFile(draft, text, 0o600); err != nil {
		return err
	}
	return root.Rename(draft, name)
}

// copyIfChanged leaves the agent's copy alone while the user's file is as it was.
func copyIfChanged(root *os.Root, name string, text []byte) error {
	if existsIn(root, stampOf(name, text)) && existsIn(root, name) {
		return nil
	}
	if err := replace(root, name, text); err != nil {
		return err
	}
	return stamp(root, name, text)
}

// stampOf returns the path that marks text as the last version of name that was copied. The digest is in the path, and
// not in a file, since opening a file that the agent made could block for ever.
func stampOf(name string, text []byte) string {
	return filepath.Join(stampsDir, name, fmt.Sprintf("%x", sha256.Sum256(text)))
}

func stamp(root *os.Root, name string, text []byte) error {
	return errors.Join(root.RemoveAll(filepath.Join(stampsDir, name)), root.MkdirAll(stampOf(name, text), 0o700))
}
