package workspace

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// managers are the folders of version managers, with the parts of each that hold programs. A part that is a pattern
// stands for installations. They are named here because a shim does not show where its program is.
var managers = map[string][]string{
	"$NVM_DIR":               {"nvm.sh", "nvm-exec", "alias", "versions/node/*"},
	"$FNM_DIR":               {"aliases", "node-versions/*/installation"},
	"~/.fnm":                 {"aliases", "node-versions/*/installation"},
	"$VOLTA_HOME":            {"bin", "tools", "layout.v3", "layout.v4"},
	"$PNPM_HOME":             {"global", "nodejs", ".tools"},
	"~/.bun":                 {"install/global"},
	"$ASDF_DIR":              {"bin", "lib", "asdf.sh", "defaults", "version.txt"},
	"$ASDF_DATA_DIR":         {"shims", "plugins", "installs"},
	"$MISE_DATA_DIR":         {"shims", "plugins", "installs"},
	"$PYENV_ROOT":            shimManager,
	"$RBENV_ROOT":            shimManager,
	"$NODENV_ROOT":           shimManager,
	"$GOENV_ROOT":            shimManager,
	"$SDKMAN_DIR":            {"candidates"},
	"$UV_PYTHON_INSTALL_DIR": {"."},
	"$RUSTUP_HOME":           {"settings.toml", "toolchains", "update-hashes"},
	"~/sdk":                  {"go*"},
}

var shimManager = []string{"bin", "libexec", "shims", "plugins", "pyenv.d", "rbenv.d", "nodenv.d", "version", "versions"}

// prefixVars name installations.
var prefixVars = []string{"$GOROOT", "$JAVA_HOME", "$VIRTUAL_ENV", "$CONDA_PREFIX", "$HOMEBREW_PREFIX"}

// installationParts matches what is granted of an installation: its code, and not its etc, var or dotfiles, where npm,
// pip, conda and cargo keep tokens. If the folder is in fact another project, its other files stay closed too.
var installationParts = regexp.MustCompile(
	`^(s?bin|condabin|lib(32|64|exec)?|include|share|pyvenv\.cfg|compiler_compat|\w+-conda[\w-]*|Cellar|Homebrew|opt)$`)

// wholeInstallations are files that mark a Go or Java installation, which needs all its parts and holds no login.
var wholeInstallations = []string{"pkg/tool", "lib/jvm.cfg"}

// installationFiles are the public files in the parts of an installation that are left out.
var installationFiles = []string{
	"ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf", "conda-meta/history", "etc/ca-certificates", "etc/openssl@3/cert.pem", "etc/openssl@3/openssl.cnf",
}

// versionFiles choose a toolchain for the folders below them.
var versionFiles = []string{
	".tool-versions", ".nvmrc", ".node-version", ".python-version", ".ruby-version", ".go-version", "rust-toolchain", "rust-toolchain.toml",
}

// toolSettings are readable unless they hold a secret.
var toolSettings = []string{
	"~/.asdfrc", "~/.condarc", "~/.yarnrc", "~/.yarnrc.yml", "~/.editorconfig", "~/.config/mise/config.toml", "~/.config/uv/uv.toml",
}

// systemPrefixes are readable in any case.
var systemPrefixes = []string{"/usr", "/bin", "/sbin", "/opt", "/nix/store", "/snap"}

// grantToolchains makes the user's programs readable, with what they need to run.
func (s *setup) grantToolchains() {
	for folder, parts := range managers {
		s.manager(folder, parts)
	}
	for _, name := range prefixVars {
		s.installation(userPath(name))
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		s.programFolder(dir)
	}
	for _, name := range s.Programs {
		if path, err := exec.LookPath(name); err == nil {
			s.program(path)
			s.interpreter(path)
		}
	}
	for _, dir := range foldersAbove(s.root) {
		for _, name := range versionFiles {
			s.read(filepath.Join(dir, name))
		}
	}
	s.read(userPath("~/.tool-versions"))
	for _, path := range toolSettings {
		s.readIfPublic(path)
	}
}

func (s *setup) manager(folder string, parts []string) {
	dir := userPath(folder)
	if !exists(dir) {
		return
	}
	// The agent does not get XDG_DATA_HOME, so a manager that it moves must be told.
	if name := strings.TrimPrefix(folder, "$"); os.Getenv("XDG_DATA_HOME") != "" && strings.HasPrefix(defaultPaths[name], "$XDG_DATA_HOME") {
		s.set(name, dir)
	}
	for _, part := range parts {
		if !strings.Contains(part, "*") {
			s.read(filepath.Join(dir, part))
			continue
		}
		for _, prefix := range glob(dir, part) {
			s.installation(prefix)
		}
	}
}

// managersSettings lists the settings of npm, pip and conda that lie in those parts of managers that are granted whole.
func managersSettings() (paths []string) {
	for folder, patterns := range map[string][]string{
		"$PYENV_ROOT":    {"versions/*/pip.conf", "versions/*/envs/*/pip.conf", "versions/*/.condarc"},
		"$NODENV_ROOT":   {"versions/*/etc/npmrc"},
		"$ASDF_DATA_DIR": {"installs/*/*/etc/npmrc", "installs/*/*/pip.conf"},
		"$MISE_DATA_DIR": {"installs/*/*/etc/npmrc", "installs/*/*/pip.conf"},
		"$VOLTA_HOME":    {"tools/image/node/*/etc/npmrc"},
		"$PNPM_HOME":     {"nodejs/*/etc/npmrc"},
	} {
		for _, pattern := range patterns {
			paths = append(paths, glob(userPath(folder), pattern)...)
		}
	}
	return paths
}

// programFolder grants a folder of PATH, and the installations that its links lead to.
func (s *setup) programFolder(dir string) {
	dir = s.resolve(dir)
	// The links of /usr/bin are many, and stay in the system's folders.
	if dir == "" || slices.Contains([]string{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}, dir) || isShared(dir) {
		return
	}
	s.programsIn(dir, s.folderOfPrograms(dir))
}

// programsIn grants the programs in a real folder. If that is granted whole, only its links are left to follow.
func (s *setup) programsIn(dir string, whole bool) {
	entries, _ := os.ReadDir(dir) // What cannot be listed is not granted.
	for _, entry := range entries {
		if !whole || entry.Type()&fs.ModeSymlink != 0 {
			s.program(filepath.Join(dir, entry.Name()))
		}
	}
}

// program grants an executable file, and the installation that it is part of or the libraries beside it.
func (s *setup) program(path string) {
	if path = s.resolve(path); path == "" || withinAny(path, systemPrefixes) || withinAny(path, s.result.Read) {
		return
	}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 { //nolint:gosec // The user's own variables.
		if dir := filepath.Dir(path); !s.folderOfPrograms(dir) && !s.searched[dir] {
			s.searched[dir] = true
			for _, library := range glob(dir, "lib*.so*") {
				s.read(library)
			}
		}
		s.read(path)
	}
}

// interpreter grants the program that a script's first line names.
func (s *setup) interpreter(script string) {
	if script = s.resolve(script); script == "" || s.agentsWrite(script) {
		return
	}
	line, ok := strings.CutPrefix(readStart(script, 256), "#!")
	if words := strings.Fields(line); ok && len(words) > 0 {
		s.folderOfPrograms(s.resolve(filepath.Dir(words[0])))
		s.program(words[0])
	}
}

// folderOfPrograms grants a real folder that holds a program, if its name or its files show that it is part of an
// installation. It reports whether the folder needs nothing more.
func (s *setup) folderOfPrograms(dir string) bool {
	modules, _, inModules := strings.Cut(dir+"/", "/node_modules/")
	switch name := filepath.Base(dir); {
	case dir == "" || withinAny(dir, systemPrefixes) || withinAny(dir, s.writable):
	case inModules:
		s.read(modules + "/node_modules")
	case name == "bin" || name == "sbin" || name == "condabin":
		s.installation(filepath.Dir(dir))
		s.read(dir)
	case name == "shims" || isBundle(dir) && !s.agentsWrite(dir):
		s.read(dir)
	default:
		return false
	}
	return true
}

// isBundle reports whether dir holds a program with its Python beside it, as the AWS CLI's does.
func isBundle(dir string) bool {
	return exists(filepath.Join(dir, "base_library.zip")) || exists(filepath.Join(dir, "_internal", "base_library.zip"))
}

// installation grants the code under a prefix, the folder above bin.
func (s *setup) installation(prefix string) {
	if prefix = s.resolve(prefix); prefix == "" || s.installed[prefix] || withinAny(prefix, systemPrefixes) || withinAny(prefix, s.writable) {
		return
	}
	s.installed[prefix] = true
	in := func(name string) string { return filepath.Join(prefix, name) }
	switch {
	case prefix == confine.RealPath(userPath("~/.local")):
		// Its share holds every program's data.
		for _, name := range []string{"lib", "lib64", "libexec", "include"} {
			s.read(in(name))
		}
	case isShared(prefix):
	case !s.agentsWrite(prefix) && slices.ContainsFunc(wholeInstallations, func(mark string) bool { return exists(in(mark)) }):
		s.read(prefix)
	default:
		entries, _ := os.ReadDir(prefix) // What cannot be listed is not granted.
		for _, entry := range entries {
			if installationParts.MatchString(entry.Name()) {
				s.read(in(entry.Name()))
			}
		}
		for _, name := range installationFiles {
			s.read(in(name))
		}
		// A virtual environment's interpreter is a link to another installation.
		s.program(in("bin/python"))
	}
}
