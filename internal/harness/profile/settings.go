package profile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const maxCopiedBytes = 64 << 20

// Guard says which of the user's paths can be trusted, because no agent can have chosen them.
type Guard interface {
	// Resolve returns a real path, or "" if it is missing or hidden, or an agent could have made a link on the way.
	Resolve(path string) string
	// AgentsWrite reports whether an agent could have changed a real path.
	AgentsWrite(path string) bool
}

// Settings is what carries over from the user's folder.
type Settings struct {
	// Sources are the files and folders that it comes from, which no agent should change.
	Sources []string
	// Read, Variables and ModelURLs are what the settings need in order to work.
	Read, Variables, ModelURLs []string
	// Untrusted lists the entries that an agent could have changed. Nothing that they name or link to is granted.
	Untrusted []string

	state *State
	// These are by the entry's name. files holds texts, and the others real paths.
	files           map[string][]byte
	folders, logins map[string]string
}

// Read reads the user's settings. It changes nothing.
func (s *State) Read(home string, guard Guard) (*Settings, error) {
	users := s.UsersFolder(home)
	found := &Settings{
		Sources: []string{users}, state: s,
		files: map[string][]byte{}, folders: map[string]string{}, logins: map[string]string{},
	}
	var paths []string
	for _, pattern := range slices.Concat(s.Settings, s.Login) {
		names, _ := fs.Glob(os.DirFS(users), pattern) // The pattern has been checked.
		for _, name := range names {
			paths = append(paths, filepath.Join(users, name))
		}
	}
	for _, name := range s.InHome {
		path := filepath.Join(users, name)
		if os.Getenv(s.Variable) == "" {
			path = filepath.Join("/", home, name)
		}
		paths, found.Sources = append(paths, path), append(found.Sources, path)
	}
	for _, path := range paths {
		if err := found.add(path, home, guard); err != nil {
			return nil, err
		}
	}
	for _, name := range s.ModelKeys {
		found.ModelURLs = append(found.ModelURLs, os.Getenv(name))
	}
	return found, nil
}

// add takes in one entry of the user's folder.
func (f *Settings) add(path, home string, guard Guard) error {
	name, resolved := filepath.Base(path), guard.Resolve(path)
	info, err := os.Stat(resolved) //nolint:gosec // The guard has seen it.
	switch {
	case err != nil: // It is missing or hidden, or a link that an agent could have made.
		if folder := guard.Resolve(filepath.Dir(path)); folder != "" && guard.AgentsWrite(folder) {
			f.Untrusted = append(f.Untrusted, path)
		}
	case info.IsDir():
		f.folders[name], f.Read = resolved, append(f.Read, resolved)
	case !info.Mode().IsRegular():
	case slices.Contains(f.state.Login, name):
		f.logins[name] = resolved
	default:
		text, err := readWithoutLinks(resolved, maxCopiedBytes+1)
		if err != nil {
			return err
		}
		if len(text) > maxCopiedBytes {
			return fmt.Errorf("%s is over %d MiB, which is too large to copy for the agent; shorten it", path, maxCopiedBytes>>20)
		}
		f.files[name] = text
		if guard.AgentsWrite(resolved) {
			f.Untrusted = append(f.Untrusted, path)
		} else {
			f.scan(name, text, home, guard)
		}
	}
	return nil
}
