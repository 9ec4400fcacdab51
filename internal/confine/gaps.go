package confine

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// HostsGap names the Gap of a program that cannot have its own Network.
const HostsGap = "hosts"

// GapNames lists every Gap's Name.
var GapNames = []string{"files", "links", "truncate", "network", "sockets", HostsGap}

// Gap is a part of a Policy that cannot be enforced here.
type Gap struct {
	Name string
	// Text says what stays reachable, and why.
	Text string
}

func (p *Plan) findGaps() {
	gap := func(name, format string, args ...any) {
		p.Gaps = append(p.Gaps, Gap{name, fmt.Sprintf(format, args...)})
	}
	switch {
	case p.abi == 0:
		gap("files", "this system has no Landlock, so the command can reach every file, socket and process that you can%s",
			including(p.hidden.present))
	case p.abi < abiTruncate:
		gap("truncate", "before Linux 6.2 the command can empty any file that you can write%s", including(p.hidden.present))
	}
	if p.abi > 0 && len(p.hidden.linked) > 0 {
		gap("links", "the command may reach %s through another hard link", strings.Join(p.hidden.linked, ", "))
	}
	if p.abi < abiTCP && p.policy.LimitPorts && !p.isolates() {
		gap("network", "without the Landlock of Linux 6.7 the command can connect to any port")
	}
	if p.policy.ServeNetwork != nil && !p.isolates() {
		gap(HostsGap, "a program that ignores the proxy variables can reach any host, since %v", CheckIsolation())
	}
	if p.abi > 0 && p.abi < abiSockets {
		if sockets := dangerousSockets(); len(sockets) > 0 {
			gap("sockets", "before Landlock version %d the command can use every unix socket that you can%s",
				abiSockets, including(sockets))
		}
	}
}

func including(paths []string) string {
	if len(paths) == 0 {
		return ""
	}
	return ", including " + strings.Join(paths, ", ")
}

// dangerousSockets lists the well-known unix sockets that this user can use, and through which a program could escape:
// they hand out keys, run programs, type into the user's terminals, or log the user in without a password.
func dangerousSockets() []string {
	paths := []string{os.Getenv("SSH_AUTH_SOCK"), "/run/docker.sock", "/run/containerd/containerd.sock"}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		for _, name := range []string{"bus", "systemd/private", "docker.sock", "podman/podman.sock"} {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	tmux, _, _ := strings.Cut(os.Getenv("TMUX"), ",")
	paths = append(paths, tmux)
	// Codex's daemon runs its clients' commands. It may have been started with another TMPDIR than this process.
	for _, dir := range []string{os.TempDir(), "/tmp"} {
		daemon := filepath.Join(dir, fmt.Sprint("codex-daemon-", os.Getuid()))
		inside, _ := filepath.Glob(daemon + "/*") // A bad pattern finds nothing.
		paths = append(append(paths, daemon), inside...)
	}
	for _, pattern := range []string{
		fmt.Sprintf("%s/tmux-%d/*", cmp.Or(os.Getenv("TMUX_TMPDIR"), "/tmp"), os.Getuid()),
		cmp.Or(os.Getenv("SCREENDIR"), "/run/screen/S-*") + "/*", os.Getenv("HOME") + "/.screen/*",
		"/tmp/.X11-unix/X*", "/run/postgresql/.s.PGSQL.*", "/tmp/.s.PGSQL.*",
	} {
		found, _ := filepath.Glob(pattern) // A bad pattern finds nothing.
		paths = append(paths, found...)
	}
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool {
		info, err := os.Stat(path) //nolint:gosec // The user's own variables.
		return err != nil || info.Mode()&os.ModeSocket == 0 || unix.Access(path, unix.W_OK) != nil
	})
}
