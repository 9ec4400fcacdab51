// Package confine starts a program that can reach only the files, and if asked the ports, that it is given. It uses
// Landlock, and needs no privilege. Landlock knows no hosts: to limit those, the program gets a [Network] of its own.
//
// Landlock can only grant access, never deny it. To hide a path inside a granted folder, the folder's other entries are
// granted one by one, so nothing can be created in or removed from the folder itself: it is a [RestrictedFolder]. What
// cannot be enforced is never skipped silently: it is a [Gap], for the caller to refuse or accept.
package confine

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// The Landlock versions that brought what we use.
const (
	abiRefer    = 2  // Moving and linking files between folders.
	abiTruncate = 3  // Truncating files.
	abiTCP      = 4  // TCP ports.
	abiIoctl    = 5  // ioctl on devices.
	abiScopes   = 6  // Signals and abstract unix sockets.
	abiSockets  = 9  // Unix sockets that have a path.
	abiUDP      = 10 // UDP ports.
)

var (
	systemRead = []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store", "/snap", "/proc", "/sys",
		"/etc/resolv.conf", // Often a link into /run.
	}
	systemWrite = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
)

// Policy is what a program may reach, beside the system's own files. Paths may be
// relative, and need not exist.
type Policy struct {
	// Read may be read and run. Write may also be changed, and its sockets used.
	Read, Write []string
	// Connect may be read, and its sockets used.
	Connect []string
	// Terminal, if set, is the program's own terminal, which it gets in place of this process's.
	Terminal string
	// Hide stays out of reach, whatever Read and Write say.
	Hide []string
	// Expose lets Read and Write give these paths, though they lie in a hidden folder.
	Expose []string
	// Protect cannot be changed, whatever Write says.
	Protect []string
	// LimitPorts allows connections only to the ports given to [Plan.AllowPorts].
	LimitPorts bool
	// ServeNetwork, if set, gives the program a Network of its own. It is called before the program runs.
	ServeNetwork func(*Network) error
}

// Plan is a Policy, worked out against this machine's files and kernel.
type Plan struct {
	Gaps []Gap
	// Restricted lists the folders of Write that hold something hidden. Their other
	// entries stay usable, but none can be added, removed or renamed.
	Restricted []RestrictedFolder

	policy Policy
	abi    int
	hidden hiddenSet
	// readOnly holds the resolved paths of Protect that Write would cover.
	readOnly []string
	grants   []grant
	ports    []uint16
}

// AllowPorts allows TCP connections to ports, on any host.
func (p *Plan) AllowPorts(ports ...uint16) { p.ports = append(p.ports, ports...) }

// RestrictedFolder is a writable Folder in which no entry can be added, removed or renamed, because Contains, a hidden
// or protected path, lies under it.
type RestrictedFolder struct{ Folder, Contains string }

// access is what a grant allows. Each level includes those before it.
type access int

const (
	list access = iota
	read
	useSockets
	write
)

// grant is one Landlock rule. Its path has no symbolic link before the last element.
type grant struct {
	path   string
	access access
}

// HasLandlock reports whether this system can confine a program at all.
func HasLandlock() bool { return kernelABI() > 0 }

// Prepare works out how to enforce policy.
func Prepare(policy Policy) (*Plan, error) { return prepare(policy, kernelABI()) }

func prepare(policy Policy, abi int) (*Plan, error) {
	p := &Plan{policy: policy, abi: abi, hidden: findHidden(policy.Hide)}
	for _, path := range slices.Concat(policy.Read, policy.Write) {
		if secret := p.hidden.covering(RealPath(path)); secret != "" && !p.exposed(RealPath(path)) {
			return nil, fmt.Errorf("%s cannot be both given to the command and hidden from it, as part of %s", path, secret)
		}
	}
	for _, path := range policy.Protect {
		if p.Writable(path) {
			p.hidden.protectSymlinks(path)
			p.hidden.restrictParents(RealPath(path))
			p.readOnly = append(p.readOnly, RealPath(path))
		}
	}
	p.findGaps()
	if abi == 0 {
		return p, nil
	}
	for _, path := range slices.Concat(systemRead, policy.Read, p.standardStream("/dev/stdin")) {
		p.grant(RealPath(path), read)
	}
	for _, path := range policy.Connect {
		p.grant(RealPath(path), useSockets)
	}
	outputs := slices.Concat(p.standardStream("/dev/stdout"), p.standardStream("/dev/stderr"))
	for _, path := range slices.Concat(systemWrite, policy.Write, outputs) {
		path = RealPath(path)
		if secret := p.hidden.under[path]; secret != "" {
			p.Restricted = append(p.Restricted, RestrictedFolder{Folder: path, Contains: secret})
		}
		p.grant(path, write)
	}
	return p, nil
}

// Writable reports whether path, or a folder on the way to it, lies in the policy's Write.
func (p *Plan) Writable(path string) bool {
	for path = absolute(path); ; path = filepath.Dir(path) {
		if slices.ContainsFunc(p.policy.Write, func(folder string) bool { return Within(RealPath(path), RealPath(folder)) }) {
			return true
		} else if path == "/" {
			return false
		}
	}
}

// Changes reports whether path, or anything on the way to it or under it, lies in the policy's Write.
func (p *Plan) Changes(path string) bool {
	return p.Writable(path) || slices.ContainsFunc(p.policy.Write, func(folder string) bool {
		return Within(RealPath(folder), RealPath(path))
	})
}

// exposed reports whether path lies in a part of something hidden that Expose names.
func (p *Plan) exposed(path string) bool {
	return slices.ContainsFunc(p.policy.Expose, func(part string) bool {
		part = RealPath(part)
		return p.hidden.covering(part) != "" && Within(path, part)
	})
}

// standardStream returns path, such as /dev/stdin, if it should be granted so that the program can open that stream by
// name. It returns nothing for a folder, since granting that would grant all that is in it.
func (p *Plan) standardStream(path string) []string {
	switch info, err := os.Stat(path); {
	case err != nil || info.IsDir():
		return nil
	case p.policy.Terminal != "" && info.Mode()&os.ModeCharDevice != 0:
		return []string{p.policy.Terminal}
	}
	return []string{path}
}

// grant gives access to path. If something under it is hidden, it grants the other entries one by one instead.
func (p *Plan) grant(path string, a access) {
	if slices.ContainsFunc(p.readOnly, func(kept string) bool { return Within(path, kept) }) {
		a = min(a, read)
	}
	switch {
	case p.hidden.covering(path) != "" && !p.exposed(path):
	case p.hidden.under[path] == "":
		p.grants = append(p.grants, grant{path, a})
	default:
		p.grants = append(p.grants, grant{path, list})
		entries, _ := os.ReadDir(path) // What cannot be listed is not granted.
		for _, entry := range entries {
			p.grant(filepath.Join(path, entry.Name()), a)
		}
	}
}

// isolates reports whether the program gets a Network of its own.
func (p *Plan) isolates() bool { return p.policy.ServeNetwork != nil && CheckIsolation() == nil }
