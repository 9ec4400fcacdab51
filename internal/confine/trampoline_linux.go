package confine

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// trampolineName is the first argument with which this program is a trampoline. The second is the trampoline in JSON,
// and the rest are the confined program's.
const trampolineName = "issuer-trampoline"

// trampoline is the job of this program's second start, in new namespaces. It sets those up, sends its parent sockets
// that belong to them, and waits for a reply. It then confines itself and becomes the program, with the same process id.
type trampoline struct {
	// Path is in bytes, since JSON would change a name that is not UTF-8.
	Path []byte
	// Control is the descriptor of a socket to the parent. With Landlock, the next one is the ruleset.
	Control  int
	Landlock bool
	// Files maps the paths to replace to their new texts.
	Files map[string]string
}

// trampolineFailure is a trampoline's last message if the program did not start. One of its fields is set.
type trampolineFailure struct {
	SetUp string
	Exec  syscall.Errno
}

// Being in init keeps the trampoline on one thread, and lets it work in every program that links this package.
func init() {
	var t trampoline
	if len(os.Args) < 2 || os.Args[0] != trampolineName || json.Unmarshal([]byte(os.Args[1]), &t) != nil {
		return
	}
	control := os.NewFile(uintptr(t.Control), "control")
	var failure trampolineFailure
	if err := t.setUp(control); err != nil {
		failure.SetUp = err.Error()
	} else {
		err := syscall.Exec(string(t.Path), os.Args[2:], os.Environ()) //nolint:gosec // Running the program is the point.
		failure.Exec, _ = errors.AsType[syscall.Errno](err)
	}
	_ = json.NewEncoder(control).Encode(failure) // If the parent is gone, there is nobody to tell.
	os.Exit(1)
}

func (t trampoline) setUp(control *os.File) error {
	unix.CloseOnExec(t.Control)
	var ruleset *os.File
	if t.Landlock {
		unix.CloseOnExec(t.Control + 1)
		ruleset = os.NewFile(uintptr(t.Control+1), "ruleset")
	}
	if err := setUpLoopback(); err != nil {
		return fmt.Errorf("setting up loopback: %w", err)
	}
	if err := sendSockets(t.Control); err != nil {
		return fmt.Errorf("making sockets: %w", err)
	}
	// Even after a failure, wait: the parent must find this end open, to go on and read why.
	err := t.replaceFiles()
	_, readErr := control.Read(make([]byte, 8))
	return errors.Join(err, readErr, restrictThread(ruleset, true))
}

// setUpLoopback brings the device up, and makes every address local to it.
func setUpLoopback() error {
	const loopback = 1 // Its index in every namespace.
	type attribute struct {
		unix.RtAttr
		Value [4]byte
	}
	with := func(kind uint16, value []byte) attribute {
		return attribute{unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: kind}, [4]byte(value)}
	}
	allLocal := func(family uint8) error {
		route := unix.RtMsg{
			Family: family, Table: unix.RT_TABLE_LOCAL, Protocol: unix.RTPROT_BOOT, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL,
		}
		return netlink(unix.RTM_NEWROUTE, route, with(unix.RTA_OIF, binary.NativeEndian.AppendUint32(nil, loopback)))
	}
	err := errors.Join(
		netlink(unix.RTM_NEWLINK, unix.IfInfomsg{Index: loopback, Flags: unix.IFF_UP, Change: unix.IFF_UP}),
		// With no address but 127.0.0.1, getaddrinfo's AI_ADDRCONFIG would take IPv4 to be absent.
		netlink(unix.RTM_NEWADDR, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 32, Index: loopback},
			with(unix.IFA_LOCAL, []byte{198, 18, 0, 0})),
		allLocal(unix.AF_INET))
	_ = allLocal(unix.AF_INET6) // The kernel may have no IPv6.
	return err
}

// netlink asks the kernel to create or change a part of the network. The request is the parts, each of a fixed size.
func netlink(kind uint16, parts ...any) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var request []byte
	header := unix.NlMsghdr{Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK | unix.NLM_F_CREATE}
	for _, part := range append([]any{header}, parts...) {
		request, _ = binary.Append(request, binary.NativeEndian, part) // A fixed size always encodes.
	}
	binary.NativeEndian.PutUint32(request, uint32(len(request))) //nolint:gosec // A few dozen bytes.
	if _, err := unix.Write(fd, request); err != nil {
		return err
	}
	reply := make([]byte, 1024)
	if _, err := unix.Read(fd, reply); err != nil {
		return err
	}
	if negated := binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:]); negated != 0 {
		return unix.Errno(-negated)
	}
	return nil
}

// sendSockets sends what receiveNetwork reads. This process's copies close at the exec.
func sendSockets(control int) error {
	dns, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	err = errors.Join(unix.SetsockoptInt(dns, unix.SOL_IP, unix.IP_PKTINFO, 1), unix.Bind(dns, &unix.SockaddrInet4{Port: dnsPort}))
	if err != nil {
		return err
	}
	fds := []int{dns}
	for i := range maxIPv4Listeners + maxIPv6Listeners {
		family := unix.AF_INET
		if i >= maxIPv4Listeners {
			family = unix.AF_INET6
		}
		fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if errors.Is(err, unix.EAFNOSUPPORT) {
			break
		} else if err != nil {
			return err
		}
		// IPv6 would otherwise bind only the device's own addresses. The program's closed connections must not keep a port.
		err = errors.Join(
			unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
		if err != nil {
			return err
		}
		fds = append(fds, fd)
	}
	return unix.Sendmsg(control, []byte("sockets"), unix.UnixRights(fds...), nil, 0)
}

// replaceFiles mounts a new file over each of Files, which only this namespace sees, and lets the program read it.
func (t trampoline) replaceFiles() error {
	for path, text := range t.Files {
		file, err := os.CreateTemp("", "mount")
		if err != nil {
			return err
		}
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Chmod(0o444), file.Close(),
			unix.Mount(file.Name(), path, "", unix.MS_BIND, ""), os.Remove(file.Name()))
		if err == nil && t.Landlock {
			err = allowPath(t.Control+1, path, ll.AccessFSReadFile)
		}
		if err != nil {
			return fmt.Errorf("replacing %s: %w", path, err)
		}
	}
	return nil
}
