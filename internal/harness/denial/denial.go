// Package denial explains, from inside a run, the "Permission denied" in a program's output. It trusts no message: it
// tries the path itself, and explains it only if the file's modes allow what the kernel then refuses.
package denial

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/printable"
	"github.com/jitissuer/jit-issuer/internal/shell"
)

const maxSentences = 3

// Limits is what a run hides, and what it grants for writing. Its paths hold no symbolic link.
type Limits struct{ Hidden, Writable []string }

// startUpFile matches the files that a shell tries at its start. It works without them, and they often hold secrets.
var startUpFile = regexp.MustCompile(`/\.(profile|bash(rc|_profile|_login|_logout|_history)|z(shrc|shenv|profile|login))$`)

// Explain returns a sentence for each of the first few paths in output that confinement refuses. Relative paths start
// at folder. It calls limits only if there is such a path.
func Explain(output, folder string, limits func() Limits) (sentences []string) {
	for _, m := range mentions(output) {
		path := m.path
		if !filepath.IsAbs(path) {
			path = filepath.Join(folder, path)
		}
		if m.operation == removing {
			path, m.operation = filepath.Dir(path), writing
		}
		if startUpFile.MatchString(path) && m.operation != writing {
			continue
		}
		text := printable.Line(explain(path, m.operation, limits))
		if text != "" && !slices.Contains(sentences, text) {
			sentences = append(sentences, text)
		}
		if len(sentences) == maxSentences {
			break
		}
	}
	return sentences
}

func explain(path string, wanted operation, limits func() Limits) string {
	existing, missing := nearest(path)
	if existing == "" || confine.Within(existing, "/proc") || confine.Within(existing, "/sys") {
		return "" // No flag helps with another process's files.
	}
	if confine.Within(existing, "/dev/pts") {
		if !refused("/dev/pts", unix.R_OK, unix.O_RDONLY) {
			return ""
		}
		return "issuer's confinement refuses new terminals; " + advice("--write /dev/pts") +
			", which also opens their other terminals."
	}
	readRefused := wanted != writing && missing == "" && refused(existing, unix.R_OK, unix.O_RDONLY)
	if readRefused || wanted != reading && refusesWrite(existing) {
		return sentence(existing, missing, readRefused, limits())
	}
	return ""
}

// sentence describes a refusal to read or write a path, or to make the entry missing in it.
func sentence(path, missing string, reading bool, limits Limits) string {
	const start = "issuer's confinement "
	in := func(folders []string) bool {
		return slices.ContainsFunc(folders, func(folder string) bool { return confine.Within(path, folder) })
	}
	word, target := shell.Quote(path), filepath.Join(path, missing)
	secret := slices.IndexFunc(limits.Hidden, func(hidden string) bool { return confine.Within(hidden, path) })
	switch {
	case in(limits.Hidden):
		flags := "--expose " + word
		if !reading {
			flags += " --write " + word
		}
		return fmt.Sprintf("%shides %s, which may hold a credential; %s.", start, target, advice(flags))
	case in(limits.Writable) && secret >= 0 && (missing == "" || path != home()):
		return fmt.Sprintf("%slets nothing be added to or removed from %s, to guard %s; the user can move that elsewhere.",
			start, path, limits.Hidden[secret])
	case in(limits.Writable) && missing == "":
		return fmt.Sprintf("%sguards %s, or the folder that it is in, and no flag allows this.", start, path)
	case path == "/dev/shm":
		return start + "refuses shared memory; " + advice("--write /dev/shm") +
			", which also opens their other programs' shared memory."
	case reading:
		return fmt.Sprintf("%srefuses to read %s; %s, or --write to change it too.", start, path, advice("--read "+word))
	case path == "/tmp" || path == "/var/tmp":
		return fmt.Sprintf("%srefuses to write in %s; use $TMPDIR, or %s, which also opens their other runs.",
			start, path, advice("--write "+word))
	case missing != "" && secret >= 0:
		return fmt.Sprintf("%srefuses to make %s; once it exists, %s.", start, target, advice("--write "+shell.Quote(target)))
	}
	return fmt.Sprintf("%srefuses to write %s; %s.", start, target, advice("--write "+word))
}

func advice(flags string) string { return "the user can allow it by starting issuer run with " + flags }

func home() string {
	path, _ := filepath.EvalSymlinks(confine.HomeDir()) // There may be none.
	return path
}

// nearest returns the part of path that exists, without symbolic links, and the name of the next part, if any.
func nearest(path string) (existing, missing string) {
	for path = filepath.Clean(path); filepath.IsAbs(path); path, missing = filepath.Dir(path), filepath.Base(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			return resolved, missing
		} else if !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return "", ""
}

// refused reports whether a file or folder cannot be opened though its modes allow it. Landlock does not affect access(2).
func refused(path string, mode uint32, flags int) bool {
	if info, err := os.Stat(path); err != nil || !info.IsDir() && !info.Mode().IsRegular() || unix.Access(path, mode) != nil {
		return false
	}
	fd, err := unix.Open(path, flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.EACCES)
}

// refusesWrite reports whether confinement stops a change to a file, or a new entry in a folder.
func refusesWrite(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return refused(path, unix.W_OK, unix.O_WRONLY)
	}
	if unix.Access(path, unix.W_OK|unix.X_OK) != nil {
		return false
	}
	probe, err := os.MkdirTemp(path, ".issuer-")
	if err == nil {
		_ = os.Remove(probe)
	}
	return errors.Is(err, unix.EACCES)
}
