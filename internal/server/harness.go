package server

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/gateway"
	"github.com/jitissuer/jit-issuer/internal/setting"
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
	serverTools := ServerTools(cfg)
	harness := api.Harness{IdleTimeout: api.Duration(cfg.Sessions.IdleTimeout), Actions: map[string]api.HarnessAction{}}
	for _, action := range cfg.Actions {
		described := api.HarnessAction{
			Backend: action.Backend, ServerTool: slices.Contains(serverTools, action.Name),
			GitOrigin: traits[action.Backend].GitOrigin, GitForge: traits[action.Backend].GitForge,
		}
		// Every gateway has a forge, by default its upstream, whose address is nobody's business unless git goes there.
		if grant, ok := action.Grant.(*gateway.Grant); ok && grant.Git == nil {
			described.GitForge = ""
		}
		for _, arg := range action.Args {
			described.Args = append(described.Args, arg.Name)
		}
		harness.Actions[action.Name] = described
	}
	return harness
}

// describeToHarness is ForHarness with the tools and scope of the tool map beside the config file, as that is now. The
// map's profiles stay here, since they name paths and commands.
func (s *Server) describeToHarness() (api.Harness, error) {
	cfg := s.config.Load()
	harness := ForHarness(cfg)
	file := setting.File(filepath.Join(filepath.Dir(cfg.Path), "tools.yaml"))
	text, err := file.Read()
	if errors.Is(err, fs.ErrNotExist) {
		return harness, nil
	} else if err != nil {
		return harness, err
	}
	var toolMap struct {
		Tools yaml.Node `yaml:"tools,omitempty"`
		Scope yaml.Node `yaml:"scope,omitempty"`
	}
	if err := yaml.Unmarshal(text, &toolMap); err != nil {
		return harness, fmt.Errorf("%s: %w", file, err)
	}
	text, err = yaml.Marshal(&toolMap)
	harness.ToolMap = string(text)
	return harness, err
}
