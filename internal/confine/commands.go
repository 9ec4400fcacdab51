package confine

import (
	"path/filepath"
	"slices"
	"strings"
)

// IsCode reports whether a path among a command's arguments is code that it runs, and not its data. flag is the one that
// the path follows, if any. Those of uv, uvx and npx are known.
func IsCode(flag, path string) bool {
	return slices.Contains([]string{"--directory", "--project", "--from", "--package", "--prefix"}, flag) ||
		strings.Contains(path, "/node_modules/") ||
		slices.Contains([]string{".js", ".mjs", ".cjs", ".ts", ".mts", ".py", ".rb", ".sh", ".jar"}, filepath.Ext(path))
}

// CodeVariables are those that list where an interpreter or the loader looks for code.
var CodeVariables = []string{"PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH", "LD_LIBRARY_PATH"}

// StartsContainer reports whether a program has a daemon or a runtime start its command, outside any confinement of its own.
func StartsContainer(program string) bool {
	return slices.Contains([]string{"docker", "podman", "nerdctl"}, filepath.Base(program))
}
