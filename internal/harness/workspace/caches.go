package workspace

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// cache is a variable that moves a tool's cache, the usual place of the user's, and the name of the agent's.
type cache struct{ variable, usual, own string }

var caches = []cache{
	{"XDG_CACHE_HOME", "~/.cache", "xdg"},
	{"GOCACHE", "$XDG_CACHE_HOME/go-build", "go-build"},
	// Go keeps what it knows of the checksum database in the first GOPATH, and fails if it cannot write there.
	{"GOPATH", "~/go", "go"},
	{"GOMODCACHE", "$GOPATH/pkg/mod", "go/pkg/mod"},
	{"NPM_CONFIG_CACHE", "~/.npm", "npm"},
	{"PNPM_HOME", "$XDG_DATA_HOME/pnpm", "pnpm"},
	{"YARN_GLOBAL_FOLDER", "~/.yarn/berry", "yarn"},
	{"BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache", "bun"},
	{"PIP_CACHE_DIR", "$XDG_CACHE_HOME/pip", "pip"},
	{"UV_CACHE_DIR", "$XDG_CACHE_HOME/uv", "uv"},
	{"CARGO_HOME", "~/.cargo", "cargo"},
}

// setUpCaches gives the agent caches of its own. They last as long as the project's state, or else as long as the run.
func (s *setup) setUpCaches() error {
	state, err := StateDir()
	s.cache = filepath.Join(state, "cache")
	if err == nil {
		err = os.MkdirAll(s.cache, 0o700)
	}
	if err != nil || !s.grantWrite(s.cache) {
		s.cache = filepath.Join(s.Temp, "cache")
		if err := os.Mkdir(s.cache, 0o700); err != nil {
			return err
		}
	}
	for _, c := range caches {
		users := cmp.Or(userPath("$"+c.variable), userPath(c.usual))
		// A flag that passes on GOPATH or XDG_CACHE_HOME has chosen for the caches under it too.
		parent, _, _ := strings.Cut(strings.TrimPrefix(c.usual, "$"), "/")
		if !s.keepsUsersCache(users) && !s.passedByFlag(parent) {
			s.setVar(c.variable, filepath.Join(s.cache, c.own))
		} else if users != "" {
			s.setVar(c.variable, cmp.Or(os.Getenv(c.variable), users)) // The folder above it may have moved.
		}
	}
	for _, tool := range []string{"go", "cargo"} {
		s.Env["PATH"] += string(filepath.ListSeparator) + filepath.Join(s.cache, tool, "bin")
	}
	return nil
}

// keepsUsersCache reports whether the user has chosen that the agent use their own cache, by a flag that names it or a
// part of it, or by making it writable.
func (s *setup) keepsUsersCache(path string) bool {
	if path == "" {
		return false
	}
	path = confine.RealPath(path)
	state := filepath.Dir(filepath.Dir(confine.RealPath(s.cache)))
	if exists(path) && (withinAny(path, s.Write) || s.grantedByUser(path)) {
		return true
	}
	// A folder inside the cache counts, unless it is one of ours, part of the project, or only holds programs.
	return slices.ContainsFunc(s.userGrants, func(given string) bool {
		info, err := os.Stat(given)
		return err == nil && info.IsDir() && confine.Within(given, path) &&
			!confine.Within(given, state) && !confine.Within(given, s.root) && filepath.Base(given) != "bin"
	})
}
