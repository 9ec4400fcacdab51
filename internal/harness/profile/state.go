package profile

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

// State describes the folder in which an agent keeps its settings and its history.
//
// The user's own folder names hooks and MCP servers that run unconfined whenever they start the agent by itself, so a
// confined agent must not write there. It gets a folder of its own that starts from the user's.
type State struct {
	Variable string   `yaml:"variable" doc:"The variable that moves the folder."`
	Folder   string   `yaml:"folder" doc:"Where the user's is if that is not set."`
	Settings []string `yaml:"settings" doc:"Patterns for its entries that carry over: a file is copied, and a folder is linked for reading."`
	InHome   []string `yaml:"in_home" doc:"Files of settings that lie in the home itself unless the variable is set."`
	Keep     []string `yaml:"keep" doc:"Files that record what the person told the agent, and so are copied again only when the user's change."`
	Login    []string `yaml:"login" doc:"Its JSON files that are copied both ways, since a renewed login replaces the old one."`

	ProgramKeys  []string `yaml:"program_keys" doc:"Keys in JSON and TOML settings that name programs, which become readable."`
	VariableKeys []string `yaml:"variable_keys" doc:"Keys that name variables, which are passed on."`
	ModelKeys    []string `yaml:"model_keys" doc:"Keys and variables that hold the URL of the model's API."`
}

func (s *State) check(at yamlfile.Node) {
	if s.Variable == "" || !filepath.IsAbs(s.Folder) && !strings.HasPrefix(s.Folder, "~/") {
		at.Errorf("give the variable, and a folder that starts with / or ~/")
	}
	for _, name := range slices.Concat(s.Settings, s.InHome, s.Keep, s.Login) {
		if _, err := filepath.Match(name, ""); err != nil || !filepath.IsLocal(name) || name != filepath.Base(name) {
			at.Errorf("%.80q is not the name of an entry in the folder", name)
		}
	}
}

// UsersFolder returns the folder that the agent uses outside a run.
func (s *State) UsersFolder(home string) string {
	folder, _ := filepath.Abs(cmp.Or(os.Getenv(s.Variable), Expand(s.Folder, home))) // In a deleted folder, a run fails anyway.
	return folder
}

// Guard says which of the user's paths can be believed.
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
	// Doubted lists the entries that an agent could have changed. They give no such need, and links are left out.
	Doubted []string

	state *State
	// These are by the entry's name. files holds texts, and folders real paths.
	files   map[string][]byte
	folders map[string]string
	logins  map[string]*loginFile
}

// Read reads the user's settings. It changes nothing.
func (s *State) Read(home string, guard Guard) (*Settings, error) {
	users := s.UsersFolder(home)
	found := &Settings{
		Sources: []string{users}, state: s,
		files: map[string][]byte{}, folders: map[string]string{}, logins: map[string]*loginFile{},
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

func (f *Settings) add(path, home string, guard Guard) error {
	name, resolved := filepath.Base(path), guard.Resolve(path)
	switch info, missing := os.Stat(resolved); { //nolint:gosec // The guard has seen it.
	case missing != nil:
		if folder := guard.Resolve(filepath.Dir(path)); folder != "" && guard.AgentsWrite(folder) {
			f.Doubted = append(f.Doubted, path)
		}
	case info.IsDir():
		f.folders[name], f.Read = resolved, append(f.Read, resolved)
	case !info.Mode().IsRegular():
	case slices.Contains(f.state.Login, name):
		folder, err := os.Stat(filepath.Dir(resolved))
		if err != nil {
			return err
		}
		f.logins[name] = &loginFile{resolved, folder}
	default:
		text, err := os.ReadFile(filepath.Clean(resolved))
		if err != nil {
			return err
		}
		f.files[name] = text
		if guard.AgentsWrite(resolved) {
			f.Doubted = append(f.Doubted, path)
		} else {
			f.scan(name, text, home, guard)
		}
	}
	return nil
}
