package confine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// CheckIsolation returns why a program cannot have a Network of its own here, or nil if it can.
func CheckIsolation() error { return probeIsolation() }

// probeIsolation forks into new namespaces, where Unshareflags has the child change a mount: Ubuntu allows the first and
// refuses the second. If all goes well, the child gets as far as a program that cannot exist.
var probeIsolation = sync.OnceValue(func() error {
	attr := inNewNamespaces(&syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS})
	_, err := syscall.ForkExec(os.DevNull+"/probe", nil, &syscall.ProcAttr{Sys: attr}) //nolint:gosec // A constant.
	if errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return fmt.Errorf("this system, or a confinement that issuer is already in, refuses user namespaces (%w)", err)
})

// inNewNamespaces returns a copy of attr, which may be nil, that also asks for new user, network and mount namespaces.
func inNewNamespaces(attr *syscall.SysProcAttr) *syscall.SysProcAttr {
	with := *cmp.Or(attr, &syscall.SysProcAttr{})
	with.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS
	with.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_ADMIN}
	with.UidMappings, with.GidMappings = keepIDs("uid_map", os.Geteuid()), keepIDs("gid_map", os.Getegid())
	setgroups, _ := os.ReadFile("/proc/self/setgroups") // Without /proc, the maps cannot be written either.
	with.GidMappingsEnableSetgroups = os.Geteuid() == 0 && string(setgroups) == "allow\n"
	return &with
}

// keepIDs maps ids to themselves. Root can map all that it has; another user only its own, and sees the rest as nobody.
func keepIDs(file string, own int) (ids []syscall.SysProcIDMap) {
	if os.Geteuid() != 0 {
		return []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
	}
	text, _ := os.ReadFile(filepath.Clean("/proc/self/" + file)) // Without /proc, the trampoline cannot be started.
	for line := range strings.Lines(string(text)) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ids
}

// startIsolated starts cmd by way of the trampoline, and returns once that has become the program.
func (p *Plan) startIsolated(cmd *exec.Cmd, ruleset *os.File) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrIsolation, err)
	}
	control, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer control.Close()
	// Each time that a descriptor table doubles, the kernel pauses for milliseconds. One high descriptor makes room for
	// all the sockets at once, here and in the child.
	if high, err := unix.FcntlInt(control.Fd(), unix.F_DUPFD_CLOEXEC, 2*maxIPv4Listeners); err == nil {
		defer unix.Close(high)
	}
	path, args, files, attr := cmd.Path, cmd.Args, cmd.ExtraFiles, cmd.SysProcAttr
	job, _ := json.Marshal(trampoline{ // Plain data always encodes.
		Path: []byte(path), Control: 3 + len(files), Landlock: ruleset != nil, Files: p.filesToReplace(),
	})
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{trampolineName, string(job)}, args...)
	cmd.ExtraFiles, cmd.SysProcAttr = append(slices.Clone(files), theirs, ruleset), inNewNamespaces(attr)
	err = errors.Join(cmd.Start(), theirs.Close())
	cmd.Path, cmd.Args, cmd.ExtraFiles, cmd.SysProcAttr = path, args, files, attr
	if err != nil {
		return fmt.Errorf("%w: %w", ErrIsolation, err)
	}
	if err := p.finishTrampoline(control, path); err != nil {
		_ = cmd.Process.Kill() // It has probably ended.
		_ = cmd.Wait()
		return err
	}
	return nil
}

// finishTrampoline lets the trampoline become the program at path, and returns why it did not, if so.
func (p *Plan) finishTrampoline(control *os.File, path string) error {
	if err := p.serveNetwork(control); err != nil {
		return fmt.Errorf("%w: %w", ErrIsolation, err)
	}
	var failure trampolineFailure
	switch err := json.NewDecoder(control).Decode(&failure); {
	case errors.Is(err, io.EOF): // The exec has closed the other end.
		return nil
	case err != nil:
		return fmt.Errorf("%w: %w", ErrIsolation, err)
	case failure.Exec != 0:
		return &fs.PathError{Op: "exec", Path: path, Err: failure.Exec}
	}
	return fmt.Errorf("%w: %s", ErrIsolation, failure.SetUp)
}

// serveNetwork takes the trampoline's sockets, has the policy serve them, and tells the trampoline to go on.
func (p *Plan) serveNetwork(control *os.File) error {
	// Not before the fork: the id maps of a child that cannot be traced are root's to write.
	if err := forbidTracing(); err != nil {
		return err
	}
	network, err := receiveNetwork(control)
	if err != nil {
		return err
	}
	if err := p.policy.ServeNetwork(network); err != nil {
		return err
	}
	_, err = control.WriteString("go")
	return err
}

// receiveNetwork reads the trampoline's first message: the DNS socket and the spare ones, or else a failure.
func receiveNetwork(control *os.File) (*Network, error) {
	text, rights := make([]byte, 4096), make([]byte, unix.CmsgSpace(4*(1+maxIPv4Listeners+maxIPv6Listeners)))
	n, rightsSize, _, _, err := unix.Recvmsg(int(control.Fd()), text, rights, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, err
	}
	messages, _ := unix.ParseSocketControlMessage(rights[:rightsSize]) // The kernel wrote them.
	if len(messages) == 0 {
		failure := trampolineFailure{SetUp: "it ended too early"}
		_ = json.Unmarshal(text[:n], &failure) // If it was killed, it sent nothing.
		return nil, errors.New(failure.SetUp)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) <= maxIPv4Listeners {
		return nil, errors.New("too many open files; raise ulimit -n")
	}
	sockets := make([]*os.File, len(fds))
	for i, fd := range fds {
		sockets[i] = os.NewFile(uintptr(fd), "socket")
	}
	defer sockets[0].Close()
	dns, err := net.FileConn(sockets[0])
	if err != nil {
		return nil, err
	}
	spare := map[int][]*os.File{unix.AF_INET: sockets[1 : 1+maxIPv4Listeners], unix.AF_INET6: sockets[1+maxIPv4Listeners:]}
	return &Network{DNS: dns.(*net.UDPConn), spare: spare}, nil
}

// filesToReplace returns the texts that the program sees in place of some of the system's files, by resolved path.
func (p *Plan) filesToReplace() map[string]string {
	files := map[string]string{}
	replace := func(path, text string) {
		if info, err := os.Stat(path); err == nil && !info.IsDir() && p.hidden.covering(RealPath(path)) == "" {
			files[RealPath(path)] = text
		}
	}
	// Every name but localhost is to be asked of Network.DNS, as it was written.
	replace("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")
	replace("/etc/resolv.conf", "nameserver 127.0.0.53\nsearch .\n")
	// The services behind these sockets would look names up outside.
	for _, socket := range []string{
		"/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket", "/run/avahi-daemon/socket", "/run/dbus/system_bus_socket",
	} {
		replace(socket, "")
	}
	// ssh refuses to include a file that is neither root's nor the user's, and root's would seem to be nobody's.
	included, _ := filepath.Glob("/etc/ssh/ssh_config.d/*.conf") // The pattern is well formed.
	for _, path := range append(included, "/etc/crypto-policies/back-ends/openssh.config") {
		if text, err := os.ReadFile(filepath.Clean(path)); err == nil && os.Geteuid() != 0 {
			replace(path, string(text))
		}
	}
	return files
}
