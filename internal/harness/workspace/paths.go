package workspace

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jitissuer/jit-issuer/internal/confine"
)

// maxSettingsBytes is the size of the largest file of settings that is read.
const maxSettingsBytes = 1 << 20

// defaultPaths says where the folder that a variable names is when the variable is not set.
var defaultPaths = map[string]string{
	"XDG_CACHE_HOME": "~/.cache", "XDG_CONFIG_HOME": "~/.config", "XDG_DATA_HOME": "~/.local/share",

	"NVM_DIR": "~/.nvm", "FNM_DIR": "$XDG_DATA_HOME/fnm", "VOLTA_HOME": "~/.volta", "PNPM_HOME": "$XDG_DATA_HOME/pnpm",
	"ASDF_DIR": "~/.asdf", "ASDF_DATA_DIR": "~/.asdf", "MISE_DATA_DIR": "$XDG_DATA_HOME/mise", "SDKMAN_DIR": "~/.sdkman",
	"PYENV_ROOT": "~/.pyenv", "RBENV_ROOT": "~/.rbenv", "NODENV_ROOT": "~/.nodenv", "GOENV_ROOT": "~/.goenv",
	"UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python", "RUSTUP_HOME": "~/.rustup", "CARGO_HOME": "~/.cargo",

	"GOPATH": "~/go", "GOMODCACHE": "$GOPATH/pkg/mod", "GOENV": "$XDG_CONFIG_HOME/go/env", "NPM_CONFIG_USERCONFIG": "~/.npmrc",
}

// userPath expands a leading ~ or $VARIABLE by the user's environment. It returns "" unless the result is absolute.
func userPath(path string) string {
	first, rest, _ := strings.Cut(path, "/")
	if name, ok := strings.CutPrefix(first, "$"); ok {
		// GOPATH is a list, whose first folder counts.
		if first, _, _ = strings.Cut(os.Getenv(name), ":"); !filepath.IsAbs(first) {
			first = userPath(defaultPaths[name])
		}
	} else if first == "~" {
		first = confine.HomeDir()
	} else {
		first, rest = path, ""
	}
	if !filepath.IsAbs(first) {
		return ""
	}
	return filepath.Join(first, rest)
}

func withinAny(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return confine.Within(path, folder) })
}

func exists(path string) bool {
	_, err := os.Lstat(path) //nolint:gosec // The user's own variables.
	return err == nil
}

// glob returns the paths under dir that match pattern. The name of dir is no part of the pattern.
func glob(dir, pattern string) []string {
	found, _ := fs.Glob(os.DirFS(dir), pattern) // The patterns are well formed.
	for i, name := range found {
		found[i] = filepath.Join(dir, name)
	}
	return found
}

// readStart returns the first limit bytes of a regular file, or else "". A named pipe does not block it.
func readStart(path string, limit int64) string {
	file, err := os.OpenFile(filepath.Clean(path), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := io.ReadAll(io.LimitReader(file, limit)) // What cannot be read does not carry over.
	return string(text)
}

// readText returns the text of a file of settings, or "" if there is none or it is too large to be one.
func readText(path string) string {
	if text := readStart(path, maxSettingsBytes+1); len(text) <= maxSettingsBytes {
		return strings.TrimPrefix(text, "\ufeff")
	}
	return ""
}
