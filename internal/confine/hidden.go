package confine

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// maxWalk bounds the search of one hidden folder for links that lead out of it.
const maxWalk = 2000

// HomesFolder names the folder, inside a hidden one, that has the homes of confined servers. It is not searched: its
// links are the servers' own, and lead to programs such as python, which must not be hidden with it.
const HomesFolder = "server-homes"

// hiddenSet is the set of paths to hide, each absolute and with its symbolic links resolved.
type hiddenSet struct {
	paths map[string]bool
	// under maps each folder that cannot be granted whole to one path under it that is the reason.
	under map[string]string
	// present lists the hidden paths that exist, and linked the hidden files that have another hard link.
	present, linked []string
}

func findHidden(paths []string) hiddenSet {
	h := hiddenSet{paths: map[string]bool{}, under: map[string]string{}}
	for _, path := range paths {
		h.add(path)
	}
	return h
}

// protectSymlinks stops the program from replacing any symbolic link on the way to path. Otherwise it could make the
// next start resolve path to a place of its own choosing.
func (h *hiddenSet) protectSymlinks(path string) {
	for p := absolute(path); p != "/"; p = filepath.Dir(p) {
		if info, err := os.Lstat(p); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			h.restrictParents(filepath.Join(RealPath(filepath.Dir(p)), filepath.Base(p)))
		}
	}
}

// add hides path, and the targets of the symbolic links under it.
func (h *hiddenSet) add(path string) {
	h.protectSymlinks(path)
	path = RealPath(path)
	info, err := os.Stat(path)
	// A device is never hidden: users often turn a config file off by setting its path to /dev/null.
	if h.covering(path) != "" || err == nil && info.Mode()&fs.ModeDevice != 0 {
		return
	}
	h.paths[path] = true
	h.restrictParents(path)
	if err != nil {
		return
	}
	h.present = append(h.present, path)
	walked := 0
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		walked++
		if walked > maxWalk {
			return filepath.SkipAll
		}
		switch {
		case err != nil: // What we cannot list, the program cannot either.
		case entry.IsDir() && entry.Name() == HomesFolder:
			return filepath.SkipDir
		case entry.Type()&fs.ModeSymlink != 0:
			h.add(name)
		case entry.Type().IsRegular():
			if info, err := entry.Info(); err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1 {
				h.linked = append(h.linked, name)
			}
		}
		return nil
	})
}

// restrictParents records that no folder above path may be granted whole.
func (h *hiddenSet) restrictParents(path string) {
	for dir := path; dir != "/"; {
		dir = filepath.Dir(dir)
		if h.under[dir] == "" {
			h.under[dir] = path
		}
	}
}

// covering returns the hidden path that path is or lies in, or "".
func (h *hiddenSet) covering(path string) string {
	for ; !h.paths[path]; path = filepath.Dir(path) {
		if path == "/" {
			return ""
		}
	}
	return path
}

// HiddenPaths is all that a Policy's Hide covers, so that a caller can choose grants that do not collide with it.
type HiddenPaths struct{ set hiddenSet }

// FindHidden works out what hiding paths would hide.
func FindHidden(paths []string) HiddenPaths { return HiddenPaths{findHidden(paths)} }

// Covers reports whether path is hidden, or lies in a hidden folder.
func (h HiddenPaths) Covers(path string) bool { return h.set.covering(RealPath(path)) != "" }

// Linked reports whether a hidden file has another hard link, which is a Gap.
func (h HiddenPaths) Linked() bool { return len(h.set.linked) > 0 }

// List returns the hidden paths, without symbolic links.
func (h HiddenPaths) List() []string { return slices.Sorted(maps.Keys(h.set.paths)) }
