package mcpimport

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/config"
	"github.com/jitissuer/jit-issuer/internal/cli/scaffold"
	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/pins"
	"github.com/jitissuer/jit-issuer/internal/server"
)

// startsAtOnce bounds the servers that are started together.
const startsAtOnce = 4

// Options says what to import, and where to.
type Options struct {
	// Config is the absolute path of the issuer's config. If there is none, it is made, to serve on Listen.
	Config, Listen string
	Drivers        map[string]func() backends.Driver
	// Entries are the servers. Client, if they are from one, gets Command in their place.
	Entries []Entry
	Client  *Client
	Command []string

	// Input returns the value of one of VS Code's inputs.
	Input func(id string) (string, error)
	// Secrets names variables and headers that are secret, whatever they look like. Public names the servers whose path
	// and arguments hold none. TokenVariables has, by server, the variable for a secret that is among its arguments.
	Secrets, Public []string
	TokenVariables  map[string]string
	// Read and Write are further absolute paths for each command.
	Read, Write    []string
	AllowPlainHTTP bool
	// Starting is told of each server before it is tried.
	Starting func(name, address string)
}

// Server is what became of one entry.
type Server struct {
	Name    string `json:"name"`
	Backend string `json:"backend,omitempty"`
	// Left says why it was not imported.
	Left string `json:"left,omitempty"`
	// Known is set if the issuer had it already, whose tools then stay as they were.
	Known bool   `json:"known,omitempty"`
	Tools []Tool `json:"tools,omitempty"`
	// Read and Write are the paths that its command is given.
	Read  []string `json:"read,omitempty"`
	Write []string `json:"write,omitempty"`

	entry    Entry
	upstream *upstream
	section  section
	driver   backends.Driver
	secrets  []scaffold.File
	offered  pins.Set
	// duplicateOf is an earlier entry for the same server.
	duplicateOf *Server
}

// Result is what Import did.
type Result struct {
	Servers  []*Server       `json:"servers"`
	Files    []scaffold.File `json:"files"`
	Warnings []string        `json:"warnings"`
	// ToDelete says where the secrets that have moved may still be.
	ToDelete []string `json:"to_delete"`
}

// importer is one run of Import.
type importer struct {
	*Options
	Result
	dir string
	cfg *config.Config
	// made lists what to remove again if the import fails.
	made newPaths
}

// Import takes over the servers that it can reach. It changes the client's config last, and in one step, so after
// a failure that file is unchanged and still has every secret.
func Import(ctx context.Context, opts Options) (_ Result, err error) {
	im := &importer{Options: &opts, dir: filepath.Dir(opts.Config)}
	if opts.Client != nil {
		if err := opts.Client.checkOwnEntry(opts.Config); err != nil {
			return Result{}, err
		}
	}
	defer im.made.remove()
	if err := im.openConfig(); err != nil {
		return Result{}, err
	}
	gaps := systemGaps()
	for _, entry := range opts.Entries {
		s := &Server{Name: entry.Name, entry: entry}
		if err := im.plan(s, gaps); err != nil {
			s.Left = err.Error()
		}
		im.Servers = append(im.Servers, s)
	}
	// Whatever would stop the last step should do so before any server runs.
	if _, err := im.clientText(); err != nil {
		return Result{}, err
	}
	if err := im.tryServers(ctx); err != nil {
		return Result{}, err
	}
	if len(im.imported()) == 0 {
		var reasons string
		for _, s := range im.Servers {
			reasons += fmt.Sprintf("\n  %.80q: %s", s.Name, s.Left)
		}
		return Result{}, errors.New("no server was imported, and nothing was changed:" + reasons)
	}
	if err := im.addToConfig(); err != nil {
		return Result{}, err
	}
	im.made = nil
	links := im.hardLinks()
	text, err := im.clientText()
	if err == nil && text != nil {
		err = scaffold.Replace(im.Client.Path, text)
	}
	if err != nil {
		return Result{}, fmt.Errorf("the issuer has the servers now, but the client's config is as it was; "+
			"mend this, and run the import again: %w", err)
	}
	im.warn()
	im.ToDelete = append(links, im.leftovers()...)
	return im.Result, nil
}

func (im *importer) openConfig() (err error) {
	if !exists(im.Config) {
		if filepath.Base(im.Config) != scaffold.ConfigName {
			return fmt.Errorf("there is no config file %s, and a new one is named %s", im.Config, scaffold.ConfigName)
		}
		im.made.track(filepath.Join(im.dir, "identities"))
		im.made.track(filepath.Join(im.dir, ".gitignore"))
		if im.Files, err = scaffold.Write(im.dir, scaffold.Options{Listen: im.Listen}); err != nil {
			return err
		}
		// The last is the .gitignore, which may be the project's own.
		for _, file := range im.Files[:len(im.Files)-1] {
			im.made = append(im.made, filepath.Join(im.dir, file.Name))
		}
	}
	im.cfg, err = config.Load(im.Config, config.Options{Drivers: im.Drivers})
	return err
}

func (im *importer) imported() []*Server {
	return slices.DeleteFunc(slices.Clone(im.Servers), func(s *Server) bool { return s.Left != "" })
}

// clientText returns the client's config without the servers that are imported, or nil if there is nothing to change.
func (im *importer) clientText() ([]byte, error) {
	var entries []Entry
	for _, s := range im.imported() {
		entries = append(entries, s.entry)
	}
	if im.Client == nil || entries == nil {
		return nil, nil
	}
	path := confine.RealPath(im.Client.Path)
	if err := errors.Join(unix.Access(path, unix.W_OK), unix.Access(filepath.Dir(path), unix.W_OK)); err != nil {
		return nil, fmt.Errorf("cannot write %s or its folder, so its secrets cannot be moved", path)
	}
	return im.Client.without(entries, im.Command)
}

// tryServers writes each server's secrets where they will stay, and lists its tools as the issuer will. It takes back
// what it wrote for one that fails.
func (im *importer) tryServers(ctx context.Context) error {
	sandbox := server.Sandbox(im.cfg)
	sandbox.Hide = append(sandbox.Hide, filepath.Join(im.dir, secretsFolder), filepath.Join(im.dir, pinsFolder))
	if im.Client != nil {
		sandbox.Hide = append(sandbox.Hide, im.Client.Path)
	}
	trying := slices.DeleteFunc(im.imported(), func(s *Server) bool { return s.duplicateOf != nil })
	own := map[*Server]*newPaths{}
	for _, s := range trying {
		own[s] = &newPaths{}
		absent, _ := im.compareFiles(s.secrets)
		paths := []string{filepath.Join(sandbox.Homes, s.Backend)}
		for _, file := range absent {
			paths = append(paths, filepath.Join(im.dir, file.Name))
		}
		for _, path := range paths {
			im.made.track(path)
			own[s].track(path)
		}
		if err := scaffold.Create(im.dir, absent); err != nil {
			return err
		}
	}
	var group errgroup.Group
	group.SetLimit(startsAtOnce)
	for _, s := range trying {
		im.Starting(s.Name, s.upstream.address())
		group.Go(func() (err error) {
			if s.offered, err = listTools(ctx, s.Backend, s.driver, sandbox); err != nil {
				s.Left = "its tools could not be listed: " + err.Error()
			} else if len(s.offered) == 0 {
				s.Left = "it has no tools, and the issuer passes on no resources or prompts"
			}
			return nil
		})
	}
	_ = group.Wait() // Each server keeps its own error.
	for _, s := range im.Servers {
		if s.duplicateOf != nil {
			s.Left = s.duplicateOf.Left
		} else if s.Left != "" && own[s] != nil {
			own[s].remove()
		}
		if s.Left != "" {
			s.Backend = ""
		}
	}
	if ctx.Err() != nil {
		return errors.New("the import was interrupted, and nothing was changed")
	}
	return nil
}

// addToConfig pins the tools that look harmless, and adds the backends with their actions and policy.
func (im *importer) addToConfig() error {
	var parts []backends.Scaffold
	names := newNamer(im.cfg)
	for _, s := range slices.DeleteFunc(im.imported(), func(s *Server) bool { return s.Known }) {
		// Those that the client had turned off are pinned too, so that they are not new at each start, and get no action.
		wanted, pinned := maps.Clone(s.offered), maps.Clone(s.offered)
		for name, definition := range s.offered {
			if !s.upstream.isEnabled(name) {
				delete(wanted, name)
			}
			if pins.Suspicions(definition) != nil {
				delete(pinned, name)
			}
		}
		text, err := pinned.Encode()
		if err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
		im.made.track(filepath.Join(im.dir, s.section.MCP.Pins))
		if err := scaffold.Replace(filepath.Join(im.dir, s.section.MCP.Pins), text); err != nil {
			return err
		}
		var part backends.Scaffold
		part, s.Tools = actionsFor(s.Backend, wanted, names)
		part.Backends, part.UserSecrets = yamlListItems(s.section), []string{secretsFolder + "/"}
		parts = append(parts, part)
		s.Read, s.Write = s.upstream.read, s.upstream.write
		im.Files = append(append(im.Files, s.secrets...),
			scaffold.File{Name: s.section.MCP.Pins, About: "the pinned tools of " + s.Backend})
	}
	added, err := scaffold.Add(im.Config, im.Drivers, func(*config.Config) ([]backends.Scaffold, error) {
		return parts, nil
	})
	for _, file := range added.Files {
		if !slices.ContainsFunc(im.Files, func(other scaffold.File) bool { return other.Name == file.Name }) {
			im.Files = append(im.Files, file)
		}
	}
	im.Warnings = added.Warnings
	return err
}
