package confine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

const (
	readRights = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
	// fileRights are those that a rule may give to something other than a folder.
	fileRights = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate |
		ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
	deviceRights = ll.AccessFSMakeChar | ll.AccessFSMakeBlock
	dnsPort      = 53
	// keptCapabilities lets root go on owning files. The others could read memory,
	// disks or the network past Landlock.
	keptCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
		1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_NET_BIND_SERVICE
)

func kernelABI() int {
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	return abi
}

// Start starts cmd, confined, and with only the descriptors that cmd names. This process stays unconfined: the limits
// are put on one thread, which forks and then ends. So cmd must not use Pdeathsig, which fires when that thread ends.
func (p *Plan) Start(cmd *exec.Cmd) error {
	ruleset, err := p.newRuleset()
	if err != nil {
		return fmt.Errorf("confining the command: %w", err)
	}
	defer ruleset.Close()
	if err := closeDescriptorsOnExec(); err != nil {
		return fmt.Errorf("confining the command: %w", err)
	}
	if p.isolates() {
		return p.startIsolated(cmd, ruleset)
	}
	return onDisposableThread(func() error {
		// The forking thread shares this process's memory, and for a moment is in the child's Landlock domain, where the
		// child could trace it.
		if err := errors.Join(forbidTracing(), restrictThread(ruleset, p.policy.LimitPorts)); err != nil {
			return fmt.Errorf("confining the command: %w", err)
		}
		return cmd.Start()
	})
}

func forbidTracing() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }

// onDisposableThread runs f on an OS thread that ends when f returns. The main thread cannot end, so if the goroutine
// lands on that, it keeps it occupied and tries again.
func onDisposableThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			done <- onDisposableThread(f)
			return
		}
		done <- f()
	}()
	return <-done
}

// restrictThread confines this thread, and what it starts. ruleset is nil if there is no Landlock.
func restrictThread(ruleset *os.File, limitNetwork bool) error {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if ruleset != nil {
		if err := errors.Join(ll.LandlockRestrictSelf(int(ruleset.Fd()), 0), installSeccompFilter(limitNetwork)); err != nil {
			return err
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		return err
	}
	kept := [2]unix.CapUserData{{Effective: held[0].Effective & keptCapabilities, Permitted: held[0].Permitted & keptCapabilities}}
	return unix.Capset(&header, &kept[0])
}

// handled returns the rights that the ruleset denies unless a rule grants them: all that the policy limits and this
// kernel's Landlock knows.
func (p *Plan) handled() ll.RulesetAttr {
	since := func(abi int, rights uint64) uint64 {
		if p.abi < abi {
			return 0
		}
		return rights
	}
	attr := ll.RulesetAttr{
		HandledAccessFS: (ll.AccessFSRefer - 1) | since(abiRefer, ll.AccessFSRefer) | since(abiTruncate, ll.AccessFSTruncate) |
			since(abiIoctl, ll.AccessFSIoctlDev) | since(abiSockets, ll.AccessFSResolveUnix),
		Scoped: since(abiScopes, ll.ScopeAbstractUnixSocket|ll.ScopeSignal),
	}
	if p.policy.LimitPorts {
		attr.HandledAccessNet = since(abiTCP, ll.AccessNetConnectTCP|ll.AccessNetBindTCP) | since(abiUDP, ll.AccessNetConnectSendUDP)
	}
	return attr
}

// newRuleset returns the plan as a Landlock ruleset, or nil if there is no Landlock.
func (p *Plan) newRuleset() (*os.File, error) {
	if p.abi == 0 {
		return nil, nil
	}
	handled := p.handled()
	ruleset, err := ll.LandlockCreateRuleset(&handled, 0)
	if err != nil {
		return nil, err
	}
	if err := p.addRules(ruleset, handled); err != nil {
		return nil, errors.Join(err, unix.Close(ruleset))
	}
	return os.NewFile(uintptr(ruleset), "ruleset"), nil
}

func (p *Plan) addRules(ruleset int, handled ll.RulesetAttr) error {
	for _, g := range p.grants {
		rights := [...]uint64{
			list:       ll.AccessFSReadDir,
			read:       readRights,
			useSockets: readRights | ll.AccessFSResolveUnix,
			write:      ^uint64(deviceRights),
		}[g.access]
		if err := allowPath(ruleset, g.path, rights&handled.HandledAccessFS); err != nil {
			return fmt.Errorf("%s: %w", g.path, err)
		}
	}
	ports := []ll.NetPortAttr{{Port: dnsPort, AllowedAccess: ll.AccessNetConnectSendUDP}}
	for _, port := range p.ports {
		ports = append(ports, ll.NetPortAttr{Port: uint64(port), AllowedAccess: ll.AccessNetConnectTCP})
	}
	for _, rule := range ports {
		if rule.AllowedAccess&handled.HandledAccessNet == 0 {
			continue
		}
		if err := ll.LandlockAddNetPortRule(ruleset, &rule, 0); err != nil {
			return fmt.Errorf("port %d: %w", rule.Port, err)
		}
	}
	return nil
}

// allowPath never follows a symbolic link: its target is reachable only if granted itself.
func allowPath(ruleset int, path string, rights uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= fileRights
	}
	if rights == 0 || stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		return nil
	}
	return ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0)
}
