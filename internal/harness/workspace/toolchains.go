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
	"ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf", "conda-meta/history",
	"etc/ca-certificates", "etc/openssl@3/cert.pem", "etc/openssl@3/openssl.cnf",
}

// versionFiles choose a toolchain for the folders below them.
var versionFiles = []string{
	".tool-versions", ".nvmrc", ".node-version", ".python-version", ".ruby-version", ".go-version",
	"rust-toolchain", "rust-toolchain.toml",
}

// toolSettings are readable unless they hold a secret.
var toolSettings = []string{
	"~/.asdfrc", "~/.condarc", "~/.yarnrc", "~/.yarnrc.yml", "~/.editorconfig",
	"~/.config/mise/config.toml", "~/.config/uv/uv.toml",
}

// systemPrefixes are readable in any case.
var systemPrefixes = []string{"/usr", "/bin", "/sbin", "/opt", "/nix/store", "/snap"}

// grantToolchains makes the user's programs readable, with what they need to run.
func (s *setup) grantToolchains() {
	for folder, parts := range managers {
		s.grantManager(folder, parts)
	}
	for _, name := range prefixVars {
		s.grantInstallation(userPath(name))
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		s.grantPATHFolder(dir)
	}
	for _, name := range s.Programs {
		if path, err := exec.LookPath(name); err == nil {
			s.grantProgram(path)
			s.grantInterpreter(path)
		}
	}
	for _, dir := range foldersAbove(s.root) {
		for _, name := range versionFiles {
			s.grantRead(filepath.Join(dir, name))
		}
	}
	s.grantRead(userPath("~/.tool-versions"))
	for _, path := range toolSettings {
		s.grantIfPublic(path)
	}
}

// grantManager grants the parts of a version manager's folder, if the user has it.
func (s *setup) grantManager(folder string, parts []string) {
	dir := userPath(folder)
	if !exists(dir) {
		return
	}
	// The agent does not get XDG_DATA_HOME, so a manager that it moves must be told.
	name := strings.TrimPrefix(folder, "$")
	if os.Getenv("XDG_DATA_HOME") != "" && strings.HasPrefix(defaultPaths[name], "$XDG_DATA_HOME") {
		s.setVar(name, dir)
	}
	for _, part := range parts {
		if !strings.Contains(part, "*") {
			s.grantRead(filepath.Join(dir, part))
			continue
		}
		for _, prefix := range glob(dir, part) {
			s.grantInstallation(prefix)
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

// grantPATHFolder grants a folder of PATH, and the installations that its links lead to.
func (s *setup) grantPATHFolder(dir string) {
	dir = s.resolve(dir)
	// The links of /usr/bin are many, and stay in the system's folders.
	if dir == "" || slices.Contains([]string{"/usr/bin", "/usr/sbin", "/bin", "/sbin"}, dir) || isShared(dir) {
		return
	}
	s.grantProgramsIn(dir, s.grantIfInstalled(dir))
}

// grantProgramsIn grants the programs in a real folder. If that is granted whole, only its links are left to follow.
func (s *setup) grantProgramsIn(dir string, whole bool) {
	entries, _ := os.ReadDir(dir) // What cannot be listed is not granted.
	for _, entry := range entries {
		if !whole || entry.Type()&fs.ModeSymlink != 0 {
			s.grantProgram(filepath.Join(dir, entry.Name()))
		}
	}
}

// grantProgram grants an executable file, and the installation that it is part of or the libraries beside it.
func (s *setup) grantProgram(path string) {
	path = s.resolve(path)
	if path == "" || withinAny(path, systemPrefixes) || withinAny(path, s.result.Read) {
		return
	}
	info, err := os.Stat(path) //nolint:gosec // The user's own variables.
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return
	}
	dir := filepath.Dir(path)
	granted := s.grantIfInstalled(dir)
	if !granted && !s.searched[dir] {
		s.searched[dir] = true
		for _, library := range glob(dir, "lib*.so*") {
			s.grantRead(library)
		}
	}
	s.grantRead(path)
}

// grantInterpreter grants the program that a script's first line names.
func (s *setup) grantInterpreter(script string) {
	script = s.resolve(script)
	if script == "" || s.agentsWrite(script) {
		return
	}
	line, ok := strings.CutPrefix(readStart(script, 256), "#!")
	if words := strings.Fields(line); ok && len(words) > 0 {
		s.grantIfInstalled(s.resolve(filepath.Dir(words[0])))
		s.grantProgram(words[0])
	}
}

// grantIfInstalled grants a real folder that holds a program, if its name or its files show that it is part of an
// installation. It reports whether the folder needs nothing more.
func (s *setup) grantIfInstalled(dir string) bool {
	modules, _, inModules := strings.Cut(dir+"/", "/node_modules/")
	switch name := filepath.Base(dir); {
	case dir == "" || withinAny(dir, systemPrefixes) || withinAny(dir, s.writable):
	case inModules:
		s.grantRead(modules + "/node_modules")
	case name == "bin" || name == "sbin" || name == "condabin":
		s.grantInstallation(filepath.Dir(dir))
		s.grantRead(dir)
	case name == "shims" || isBundle(dir) && !s.agentsWrite(dir):
		s.grantRead(dir)
	default:
		return false
	}
	return true
}

// isBundle reports whether dir holds a program with its Python beside it, as the AWS CLI's does.
func isBundle(dir string) bool {
	return exists(filepath.Join(dir, "base_library.zip")) || exists(filepath.Join(dir, "_internal", "base_library.zip"))
}

// grantInstallation grants the code under a prefix, the folder above bin.
func (s *setup) grantInstallation(prefix string) {
	prefix = s.resolve(prefix)
	if prefix == "" || s.installed[prefix] || withinAny(prefix, systemPrefixes) || withinAny(prefix, s.writable) {
		return
	}
	s.installed[prefix] = true
	in := func(name string) string { return filepath.Join(prefix, name) }
	switch {
	case prefix == confine.RealPath(userPath("~/.local")):
		// Its share holds every program's data.
		for _, name := range []string{"lib", "lib64", "libexec", "include"} {
			s.grantRead(in(name))
		}
	case isShared(prefix):
	case !s.agentsWrite(prefix) && slices.ContainsFunc(wholeInstallations, func(mark string) bool { return exists(in(mark)) }):
		s.grantRead(prefix)
	default:
		entries, _ := os.ReadDir(prefix) // What cannot be listed is not granted.
		for _, entry := range entries {
			if installationParts.MatchString(entry.Name()) {
				s.grantRead(in(entry.Name()))
			}
		}
		for _, name := range installationFiles {
			s.grantRead(in(name))
		}
		// A virtual environment's interpreter is a link to another installation.
		s.grantProgram(in("bin/python"))
	}
}
