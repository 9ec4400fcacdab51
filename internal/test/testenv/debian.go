package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// unpackDebs downloads the packages that it is given, and what they need that this machine lacks, and unpacks them in
// the folder $0. Apt gets lists and a cache of its own, so this needs no root and changes nothing else.
const unpackDebs = `set -eu
apt=$0/.apt
mkdir -p "$apt/lists/partial" "$apt/cache/archives/partial"
cat >"$apt/conf" <<CONF
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt/cache";
Debug::NoLocking "true";
CONF
apt-get -c "$apt/conf" -q update
apt-get -c "$apt/conf" -q -y install --download-only --reinstall --no-install-recommends "$@"
for deb in "$apt"/cache/archives/*.deb; do dpkg-deb -x "$deb" "$0"; done
rm -r "$apt"`

// Debian unpacks Debian packages under .tools, once, with the shared libraries that this machine lacks, and returns
// the folder that stands for /. No package's scripts run, so no service starts. Run the programs with DebianCommand.
func Debian(t testing.TB, packages ...string) string {
	t.Helper()
	return install(t, "debian+"+strings.Join(packages, "+"), func(dir string) *exec.Cmd {
		if _, err := exec.LookPath("apt-get"); err != nil {
			Skip(t, "needs Debian's %s: run the tests on Debian or Ubuntu", strings.Join(packages, ", "))
		}
		return command("sh", append([]string{"-c", unpackDebs, dir}, packages...)...)
	})
}

// DebianCommand returns a command for a program, such as "usr/sbin/mariadbd", under a root that Debian returned.
func DebianCommand(root, program string, args ...string) *exec.Cmd {
	cmd := command(filepath.Join(root, program), args...)
	cmd.Env = append(cmd.Env, debianLibraries(root))
	return cmd
}

// debianLibraries returns the variable with which programs find the libraries under root.
func debianLibraries(root string) string {
	var dirs []string
	for _, pattern := range []string{"usr/lib/*-linux-gnu*", "lib/*-linux-gnu*"} {
		found, _ := filepath.Glob(filepath.Join(root, pattern)) // The patterns are well formed.
		dirs = append(dirs, found...)
	}
	return "LD_LIBRARY_PATH=" + strings.Join(append(dirs, filepath.Join(root, "usr/lib")), string(os.PathListSeparator))
}
