package profile

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

// stamps is the subfolder that holds a digest of each file as it was when it was last copied.
const stamps = ".copied"

// State describes the folder in which an agent keeps its settings and its history.
//
// The user's own folder names hooks and MCP servers that run unconfined whenever they start the agent by itself, so a
// confined agent never writes there. It gets a folder of its own that starts from the user's.
type State struct {
	Variable string   `yaml:"variable" doc:"The variable that moves the folder."`
	Folder   string   `yaml:"folder" doc:"Where the user's is if that is not set."`
	Settings []string `yaml:"settings" doc:"Patterns for its entries that carry over: a file is copied, and a folder is linked for reading."`
	InHome   []string `yaml:"in_home" doc:"Files of settings that lie in the home itself unless the variable is set."`
	Login    []string `yaml:"login" doc:"Its JSON files that are copied both ways, since a renewed login replaces the old one."`

	ProgramKeys  []string `yaml:"program_keys" doc:"Keys in JSON and TOML settings that name programs, which become readable."`
	VariableKeys []string `yaml:"variable_keys" doc:"Keys that name variables, which are passed on."`
	ModelKeys    []string `yaml:"model_keys" doc:"Keys and variables that hold the URL of the model's API."`
}

func (s *State) check(at yamlfile.Node) {
	if s.Variable == "" || !filepath.IsAbs(s.Folder) && !strings.HasPrefix(s.Folder, "~/") {
		at.Errorf("give the variable, and a folder that starts with / or ~/")
	}
	for _, name := range slices.Concat(s.Settings, s.InHome, s.Login) {
		if _, err := filepath.Match(name, ""); err != nil || !filepath.IsLocal(name) || name != filepath.Base(name) {
			at.Errorf("%.80q is not the name of an entry in the folder", name)
		}
	}
}

// Needs is what an agent needs beyond its own folder, going by the user's settings.
type Needs struct{ Read, Variables, ModelURLs []string }

func (s *State) usersFolder(home string) string {
	folder, _ := filepath.Abs(cmp.Or(os.Getenv(s.Variable), Expand(s.Folder, home))) // In a deleted folder, a run fails anyway.
	return folder
}

// Prepare brings the agent's folder up to date with the user's. It takes Needs only from the user's files, which the
// agent cannot have written.
func (s *State) Prepare(folder, home string) (needs Needs, err error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return needs, err
	}
	// An earlier agent may have left links here, and this process is not confined.
	root, err := os.OpenRoot(folder)
	if err != nil {
		return needs, err
	}
	defer root.Close()
	users := s.usersFolder(home)
	var settings []string
	for _, pattern := range s.Settings {
		names, _ := fs.Glob(os.DirFS(users), pattern) // The pattern has been checked.
		for _, name := range names {
			settings = append(settings, filepath.Join(users, name))
		}
	}
	for _, name := range s.InHome {
		if os.Getenv(s.Variable) == "" {
			settings = append(settings, filepath.Join("/", home, name))
		} else {
			settings = append(settings, filepath.Join(users, name))
		}
	}
	var kept []string
	for _, path := range settings {
		switch info, missing := os.Stat(path); { //nolint:gosec // The user's own variable.
		case missing != nil:
		case info.IsDir():
			needs.Read = append(needs.Read, path)
			err = errors.Join(err, link(root, path))
		default:
			kept = append(kept, filepath.Base(path))
			text, unread := os.ReadFile(filepath.Clean(path))
			s.scan(path, text, home, &needs)
			err = errors.Join(err, cmp.Or(unread, copyIfChanged(root, filepath.Base(path), text)))
		}
	}
	for _, name := range s.Login {
		if _, missing := os.Stat(filepath.Join(users, name)); missing == nil { //nolint:gosec // The user's own variable.
			kept = append(kept, name)
		}
	}
	for _, name := range s.ModelKeys {
		needs.ModelURLs = append(needs.ModelURLs, os.Getenv(name))
	}
	if err = errors.Join(err, dropCopies(root, kept), s.ShareLogin(folder, home)); err != nil {
		return needs, fmt.Errorf("preparing the agent's folder: %w; if that is damaged, remove %s", err, folder)
	}
	return needs, nil
}

func link(root *os.Root, target string) error {
	name := filepath.Base(target)
	if now, _ := root.Readlink(name); now == target { // Another run may be using it.
		return nil
	}
	return cmp.Or(root.RemoveAll(name), root.Symlink(target, name))
}

// copyIfChanged leaves the agent's copy alone while the user's file is as it was, so that what the person has told the
// agent meanwhile, such as that they trust this project, is kept.
func copyIfChanged(root *os.Root, name string, text []byte) error {
	_, noStamp := root.Lstat(stampOf(name, text))
	if _, noCopy := root.Lstat(name); noStamp == nil && noCopy == nil {
		return nil
	}
	draft := rand.Text()
	defer root.Remove(draft) //nolint:errcheck // It is gone unless the copy failed.
	if err := root.WriteFile(draft, text, 0o600); err != nil {
		return err
	}
	if err := root.Rename(draft, name); err != nil {
		return err
	}
	return stamp(root, name, text)
}

// stampOf has the digest in its name, since opening a file that the agent made could block for ever.
func stampOf(name string, text []byte) string {
	return filepath.Join(stamps, name, fmt.Sprintf("%x", sha256.Sum256(text)))
}

func stamp(root *os.Root, name string, text []byte) error {
	return errors.Join(root.RemoveAll(filepath.Join(stamps, name)), root.MkdirAll(stampOf(name, text), 0o700))
}

// dropCopies removes the copies of files that the user no longer has.
func dropCopies(root *os.Root, kept []string) (err error) {
	if info, missing := root.Lstat(stamps); missing != nil || !info.IsDir() {
		return nil
	}
	copied, err := fs.ReadDir(root.FS(), stamps)
	for _, entry := range copied {
		if !slices.Contains(kept, entry.Name()) {
			err = errors.Join(err, root.RemoveAll(entry.Name()), root.RemoveAll(filepath.Join(stamps, entry.Name())))
		}
	}
	return err
}
