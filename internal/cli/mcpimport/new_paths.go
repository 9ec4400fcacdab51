package mcpimport

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// newPaths lists the files and folders that an import has made, the oldest first.
type newPaths []string

// track adds path and the folders above it, as far as they do not exist yet.
func (n *newPaths) track(path string) {
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) && !slices.Contains(*n, path) {
		n.track(filepath.Dir(path))
		*n = append(*n, path)
	}
}

// remove deletes them. A folder that has other files stays, unless it is a server's: that may have kept its secret there.
func (n *newPaths) remove() {
	for _, path := range slices.Backward(*n) {
		if filepath.Base(filepath.Dir(path)) == confine.HomesFolder {
			_ = os.RemoveAll(path)
		}
		_ = os.Remove(path) // It may never have been made.
	}
}
