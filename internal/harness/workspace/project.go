package workspace

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// topMarker is a file in a project's state folder, which records that the project was the top of a repository.
// Without it, an agent that deleted .git would get the enclosing repository in its next run.
const topMarker = "repository"

// projectRoot returns the top of the repository that the working folder is in, or else the working folder. It holds no
// symbolic link. Git is not asked, since it believes core.worktree and other things that the agent can write.
func projectRoot() string {
	work := workingFolder()
	for dir := work; !isShared(dir); dir = filepath.Dir(dir) {
		if info, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			if ownerOf(info) == os.Getuid() || sameOwner(info, work) {
				return dir
			}
			break
		}
		if state := statePath(dir); state != "" && exists(filepath.Join(state, topMarker)) {
			return dir
		}
	}
	return work
}

// ErrNoHome says that there is no place to keep a project's state.
var ErrNoHome = errors.New("there is no home to keep the project's state in; set HOME or XDG_CACHE_HOME")

// StateDir returns the folder that keeps the project's state between runs, or a subfolder of it, and makes it if need be.
func StateDir(subfolder ...string) (string, error) {
	root := projectRoot()
	dir := statePath(root)
	if dir == "" || os.MkdirAll(filepath.Dir(dir), 0o700) != nil {
		return "", ErrNoHome
	}
	// An agent that could write the user's caches may have put links in place of our folders.
	path := filepath.Dir(filepath.Dir(dir))
	for _, name := range slices.Concat([]string{filepath.Base(filepath.Dir(dir)), filepath.Base(dir)}, subfolder) {
		path = filepath.Join(path, name)
		_ = os.Mkdir(path, 0o700) // It may be there, and is checked next.
		if info, err := os.Lstat(path); err != nil || !info.IsDir() || ownerOf(info) != os.Getuid() {
			return "", fmt.Errorf("%s is not a folder of your own; remove it", path)
		}
	}
	if exists(filepath.Join(root, ".git")) {
		marker, err := os.OpenFile(filepath.Clean(filepath.Join(dir, topMarker)), os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			err = marker.Close()
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	return path, nil
}

// statePath returns where the state of the project at root belongs, or "" if there is no such place.
func statePath(root string) string {
	cache := userPath("$XDG_CACHE_HOME")
	if cache == "" || !exists(cache) && !exists(filepath.Dir(cache)) {
		return ""
	}
	digest := sha256.Sum256([]byte(root))
	return filepath.Join(cache, "issuer", fmt.Sprintf("%.32s-%x", filepath.Base(root), digest[:12]))
}

// isShared reports whether dir holds the files of many programs, so that no default may give all of it.
func isShared(dir string) bool {
	return isPublic(dir) || slices.ContainsFunc([]string{
		"/", confine.HomeDir(), os.TempDir(),
		userPath("$XDG_CONFIG_HOME"), userPath("$XDG_CACHE_HOME"), userPath("$XDG_DATA_HOME"), userPath("~/.local/state"),
	}, func(shared string) bool { return shared != "" && confine.Within(confine.RealPath(shared), dir) })
}

// isPublic reports whether dir is one, like /tmp, in which anyone can leave a file.
func isPublic(dir string) bool {
	info, err := os.Stat(dir) //nolint:gosec // The user's own variables.
	return err == nil && info.Mode()&fs.ModeSticky != 0
}

// foldersAbove returns the folders above dir in which tools look for the user's settings.
func foldersAbove(dir string) (folders []string) {
	for dir = filepath.Dir(dir); dir != "/" && !isPublic(dir); dir = filepath.Dir(dir) {
		folders = append(folders, dir)
	}
	return folders
}

// workingFolder asks the kernel, since $PWD may hold symbolic links.
func workingFolder() string {
	dir, _ := syscall.Getwd() // A deleted folder counts as the root, which is never granted.
	return filepath.Join("/", dir)
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func sameOwner(info fs.FileInfo, path string) bool {
	other, err := os.Stat(path)
	return err == nil && ownerOf(other) == ownerOf(info)
}
