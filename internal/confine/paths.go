package confine

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
)

// Within reports whether path is folder or lies under it. It compares their text, and follows no link.
func Within(path, folder string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(folder, "/")+"/")
}

// RealPath returns an absolute path without symbolic links, as far as it exists. It takes ".." by the text, as
// [filepath.Clean] does, even after a link.
func RealPath(path string) string {
	path = absolute(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Join(RealPath(filepath.Dir(path)), filepath.Base(path))
}

// absolute is like filepath.Abs, but asks the kernel for the working folder. $PWD may contain a symbolic link, and ".."
// from there would lead somewhere else.
func absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	dir, _ := syscall.Getwd() // In a deleted folder, no relative path exists.
	return filepath.Join("/", dir, path)
}

// HomeDir returns the user's home, also when HOME is not set, or "" if there is none.
func HomeDir() string {
	if home := os.Getenv("HOME"); home != "" {
		return home
	}
	if me, err := user.Current(); err == nil && me.HomeDir != "/" {
		return me.HomeDir
	}
	return ""
}
