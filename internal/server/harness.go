package server

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/setting"
	"github.com/jitissuer/jit-issuer/internal/setting/yamlfile"
)

// ForHarness returns what a run must know of a config, but for the tool map. cfg may be nil.
func ForHarness(cfg *config.Config) api.Harness {
	if cfg == nil {
		return api.Harness{}
	}
	traits := map[string]backends.Traits{}
	for _, backend := range cfg.Backends {
		if describer, ok := backend.Driver.(backends.Describer); ok {
			traits[backend.Name] = describer.Traits()
		}
	}
	harness := api.Harness{IdleTimeout: api.Duration(cfg.Sessions.IdleTimeout), Actions: map[string]api.HarnessAction{}}
	for _, action := range cfg.Actions {
		described := api.HarnessAction{
			Backend: action.Backend, GitOrigin: traits[action.Backend].GitOrigin, GitForge: traits[action.Backend].GitForge,
		}
		if grant, ok := action.Grant.(*gateway.Grant); ok {
			described.ServerTool = grant.Tool != nil
			// A gateway's forge is by default its upstream. Only an action for git needs that address disclosed.
			if grant.Git == nil {
				described.GitForge = ""
			}
		}
		for _, arg := range action.Args {
			described.Args = append(described.Args, arg.Name)
		}
		harness.Actions[action.Name] = described
	}
	return harness
}

// describeToHarness is ForHarness with the tool map, which it reads anew each time.
func (s *Server) describeToHarness() (harness api.Harness, err error) {
	cfg := s.config.Load()
	harness = ForHarness(cfg)
	harness.ToolMap, err = ToolMapForLogins(cfg)
	return harness, err
}

func toolMapPath(cfg *config.Config) string {
	return filepath.Join(filepath.Dir(cfg.Path), "tools.yaml")
}

// ToolMapForLogins returns the tools and scope of the tool map beside the config file, or "" if there is no such file.
// The map's profiles stay here, since they name paths and commands.
func ToolMapForLogins(cfg *config.Config) (string, error) {
	file := setting.File(toolMapPath(cfg))
	text, err := file.Read()
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	root, err := yamlfile.Parse(string(file), text)
	if err != nil {
		return "", err
	}
	// A misspelt key must not be left out with the profiles: a run that gets an empty map may ask for every action.
	var known struct {
		Tools  yamlfile.Node `yaml:"tools"`
		Scope  yamlfile.Node `yaml:"scope"`
		Agents yamlfile.Node `yaml:"agents"`
	}
	if !root.Decode(&known) {
		return "", root.Err()
	}
	var sent struct {
		Tools yaml.Node `yaml:"tools,omitempty"`
		Scope yaml.Node `yaml:"scope,omitempty"`
	}
	if err := yaml.Unmarshal(text, &sent); err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	text, err = yaml.Marshal(&sent)
	return string(text), err
}
