// Package testenv finds, installs and starts the real programs that tests run
// against. Servers listen on free loopback ports and stop with their test.
// With -short, a test that asks for such a program is skipped.
package testenv

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// Root returns the top of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../../..")
}

// Skip leaves out a suite that cannot run here, and says how to enable it. In CI
// that is a failure.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") != "" {
		t.Fatalf("a suite cannot run in CI: %s", reason)
	}
	t.Skip(reason)
}

// skipIfShort leaves a test that needs another program out of a run with -short, which needs only Go.
func skipIfShort(t testing.TB, needs string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("needs %s: run it without -short", needs)
	}
}

// Tool returns the path of a program: the one on PATH, or else from the pinned
// conda-forge packages, such as "vault=2.0.1".
func Tool(t testing.TB, program string, packages ...string) string {
	t.Helper()
	skipIfShort(t, program)
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	return filepath.Join(Conda(t, packages...), program)
}

// Conda installs conda-forge packages under .tools, once, and returns the folder
// of their programs.
func Conda(t testing.TB, packages ...string) string {
	t.Helper()
	return conda(t, strings.ReplaceAll(strings.Join(packages, "+"), "=", "-"), packages)
}

// CondaNamed is Conda for a list of packages too long to name a folder: conda
// cannot relocate programs to a path of more than 255 bytes.
func CondaNamed(t testing.TB, name string, packages ...string) string {
	t.Helper()
	digest := sha256.Sum256([]byte(strings.Join(packages, " ")))
	return conda(t, fmt.Sprintf("%s-%x", name, digest[:4]), packages)
}

func conda(t testing.TB, folder string, packages []string) string {
	t.Helper()
	dir := install(t, folder, func(dir string) *exec.Cmd {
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

// NPM installs npm packages, such as "jose@6.3.1", under .tools, once, and returns
// the folder that holds their node_modules.
func NPM(t testing.TB, packages ...string) string {
	t.Helper()
	name := strings.NewReplacer("/", "-", "@", "-").Replace("npm+" + strings.Join(packages, "+"))
	return install(t, name, func(dir string) *exec.Cmd {
		if _, err := exec.LookPath("npm"); err != nil {
			Skip(t, "needs %s: install Node.js and npm", strings.Join(packages, ", "))
		}
		return command("npm", append([]string{"install", "--prefix", dir, "--no-audit", "--no-fund", "--ignore-scripts"}, packages...)...)
	})
}

// install runs an installer unless an earlier run finished.
func install(t testing.TB, name string, installer func(dir string) *exec.Cmd) string {
	t.Helper()
	skipIfShort(t, name)
	tools := toolsDir()
	expect.OK(t, os.MkdirAll(tools, 0o755)) //nolint:gosec // PostgreSQL runs from here as another user.
	tools, err := filepath.EvalSymlinks(tools)
	expect.OK(t, err)
	dir := filepath.Join(tools, name)
	defer lock(t, dir).Close()

	done := filepath.Join(dir, ".installed")
	if _, err := os.Stat(done); err == nil {
		return dir
	}
	expect.OK(t, os.RemoveAll(dir))
	cmd := installer(dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		Skip(t, "%s failed, so install it by hand: %v\n%s", cmd, err, out)
	}
	expect.OK(t, os.WriteFile(done, nil, 0o600))
	return dir
}

// lock keeps other tests, also those of other packages, away from path until the result is closed.
func lock(t testing.TB, path string) io.Closer {
	t.Helper()
	file, err := os.Create(filepath.Clean(path + ".lock"))
	expect.OK(t, err)
	expect.OK(t, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)) //nolint:gosec // A descriptor fits an int.
	return file
}

// toolsDir is .tools, unless root runs the tests in a folder that others cannot
// enter, such as its home: PostgreSQL runs from there as another user.
func toolsDir() string {
	for dir := Root(); os.Geteuid() == 0 && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && info.Mode().Perm()&0o001 == 0 {
			return "/var/cache/jit-issuer-tools"
		}
	}
	return filepath.Join(Root(), ".tools")
}

func command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:gosec // Tests name their own tools.
	cmd.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", "MINIO_UPDATE=off", "CHECKPOINT_DISABLE=1")
	return cmd
}
