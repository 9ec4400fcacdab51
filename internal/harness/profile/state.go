package profile

import (
	"cmp"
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
