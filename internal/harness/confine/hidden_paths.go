package confine

import (
	"maps"
	"slices"
)

// HiddenPaths says what a Policy's Hide comes to, so that a caller can choose grants that do not collide with it.
type HiddenPaths struct{ set hiddenSet }

// FindHidden works out what hiding paths would hide.
func FindHidden(paths []string) HiddenPaths { return HiddenPaths{findHidden(paths)} }

// Covers reports whether path is hidden, or lies in a hidden folder.
func (h HiddenPaths) Covers(path string) bool { return h.set.covering(RealPath(path)) != "" }

// Linked reports whether a hidden file has another hard link, which is a Gap.
func (h HiddenPaths) Linked() bool { return len(h.set.linked) > 0 }

// List returns the hidden paths, without symbolic links.
func (h HiddenPaths) List() []string { return slices.Sorted(maps.Keys(h.set.paths)) }
