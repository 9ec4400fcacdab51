package testenv

import (
	"crypto/sha256"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// CondaNamed is Conda for a list of packages too long to name a folder: conda
// cannot relocate programs to a path of more than 255 bytes.
func CondaNamed(t testing.TB, name string, packages ...string) string {
	t.Helper()
	digest := sha256.Sum256([]byte(strings.Join(packages, " ")))
	dir := install(t, fmt.Sprintf("%s-%x", name, digest[:4]), func(dir string) *exec.Cmd {
		for _, installer := range []string{"micromamba", "conda"} {
			if _, err := exec.LookPath(installer); err == nil {
				return command(installer, append([]string{"create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge"}, packages...)...)
			}
		}
		Skip(t, "needs %s: install micromamba or conda", strings.Join(packages, ", "))
		return nil
	})
	return filepath.Join(dir, "bin")
}
