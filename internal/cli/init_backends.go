package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
)

// initBackend is a backend that init can set up, with the values of its flags.
type initBackend struct {
	backends.Initializer
	kind  string
	flags []backends.InitFlag
	// given holds each flag's values, in the order of flags.
	given [][]string
}

// addInitBackend adds a backend's flags to cmd. If a flag's name is taken, it panics as soon as the program starts.
func addInitBackend(cmd *cobra.Command, kind string, initializer backends.Initializer) *initBackend {
	backend := &initBackend{Initializer: initializer, kind: kind, flags: initializer.InitFlags()}
	backend.given = make([][]string, len(backend.flags))
	for i, flag := range backend.flags {
		cmd.Flags().StringArrayVar(&backend.given[i], flag.Name, nil, flag.Usage)
	}
	return backend
}

// wanted reports whether any of the backend's flags was given.
func (b *initBackend) wanted() bool { return strings.Join(slices.Concat(b.given...), "") != "" }

// existing returns the backends of this type in cfg, which may be nil.
func (b *initBackend) existing(cfg *config.Config) (found []backends.InitBackend) {
	if cfg == nil {
		return nil
	}
	for _, backend := range cfg.Backends {
		if backend.Type == b.kind {
			found = append(found,
				backends.InitBackend{Name: backend.Name, Driver: backend.Driver, Actions: actionsOf(cfg, backend)})
		}
	}
	return found
}

// scaffolds returns what the backend writes, or nothing if the flags do not ask for it.
func (b *initBackend) scaffolds(req backends.InitRequest, cfg *config.Config) ([]backends.Scaffold, error) {
	req.Values, req.Lists, req.Existing = map[string]string{}, map[string][]string{}, b.existing(cfg)
	if cfg != nil {
		for _, backend := range cfg.Backends {
			if backend.Type != b.kind {
				req.Others = append(req.Others, backend.Name)
			}
		}
	}
	wanted := false
	for i, flag := range b.flags {
		switch values := b.given[i]; {
		case len(values) == 0 || !flag.Repeats && values[len(values)-1] == "":
			continue
		case i > 0 && !wanted && (!flag.Alone || req.Existing == nil):
			return nil, fmt.Errorf("--%s goes with --%s", flag.Name, b.flags[0].Name)
		case flag.Repeats:
			req.Lists[flag.Name] = values
		default:
			req.Values[flag.Name] = values[len(values)-1]
		}
		wanted = true
	}
	if !wanted {
		return nil, nil
	}
	part, err := b.Init(req)
	return []backends.Scaffold{part}, err
}

// scaffoldsOf returns what to write for the backends that the flags select, or the mail sample if they select none.
// cfg is the config to add to, or nil.
func scaffoldsOf(
	initBackends []*initBackend, req backends.InitRequest, cfg *config.Config,
) (parts []backends.Scaffold, err error) {
	var selectingFlags []string
	for _, backend := range initBackends {
		selectingFlags = append(selectingFlags, "--"+backend.flags[0].Name)
		more, err := backend.scaffolds(req, cfg)
		if err != nil {
			return nil, err
		}
		parts = append(parts, more...)
	}
	switch {
	case parts != nil:
		return parts, nil
	case req.Write:
		return nil, fmt.Errorf("--write or --ask goes with one of %s", strings.Join(selectingFlags, ", "))
	}
	return []backends.Scaffold{scaffold.Mail()}, nil
}
