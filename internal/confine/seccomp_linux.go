//go:build amd64 || arm64

package confine

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in the kernel's seccomp_data. An argument's is that of its low half.
const (
	numberAt = 0
	archAt   = 4
	argsAt   = 16
	// x32Calls marks the calls of amd64's second numbering.
	x32Calls = 1 << 30
)

// syscallRule makes the system call numbered call fail with errno, if its argument at index arg passes the BPF test
// against value.
type syscallRule struct {
	call, arg uint32
	test      uint16
	value     uint32
	errno     unix.Errno
}

// installSeccompFilter blocks, for this thread and its children, what Landlock does not control: typing into the
// terminal, and connecting other than by plain TCP. Each fails as it would on a kernel without the feature, so that
// programs fall back.
func installSeccompFilter(limitNetwork bool) error {
	rules := []syscallRule{
		{unix.SYS_IOCTL, 1, unix.BPF_JEQ, unix.TIOCSTI, unix.EIO},
		{unix.SYS_IOCTL, 1, unix.BPF_JEQ, unix.TIOCLINUX, unix.EIO},
	}
	if limitNetwork {
		rules = append(rules,
			syscallRule{unix.SYS_SOCKET, 2, unix.BPF_JEQ, unix.IPPROTO_MPTCP, unix.EPROTONOSUPPORT},
			syscallRule{unix.SYS_SOCKET, 2, unix.BPF_JEQ, unix.IPPROTO_SMC, unix.EPROTONOSUPPORT},
			syscallRule{unix.SYS_SOCKET, 0, unix.BPF_JEQ, unix.AF_SMC, unix.EAFNOSUPPORT},
			syscallRule{unix.SYS_SOCKET, 0, unix.BPF_JEQ, unix.AF_VSOCK, unix.EAFNOSUPPORT}, // It leaves a network namespace.
			syscallRule{unix.SYS_SENDTO, 3, unix.BPF_JSET, unix.MSG_FASTOPEN, unix.EOPNOTSUPP},
			syscallRule{unix.SYS_SENDMSG, 2, unix.BPF_JSET, unix.MSG_FASTOPEN, unix.EOPNOTSUPP},
			syscallRule{unix.SYS_SENDMMSG, 3, unix.BPF_JSET, unix.MSG_FASTOPEN, unix.EOPNOTSUPP},
			syscallRule{unix.SYS_IO_URING_SETUP, 0, unix.BPF_JGE, 0, unix.ENOSYS})
	}
	load := func(at uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: at}
	}
	jump := func(test uint16, value uint32, ifSo, ifNot uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test, K: value, Jt: ifSo, Jf: ifNot}
	}
	fail := func(errno unix.Errno) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno&unix.SECCOMP_RET_DATA)}
	}
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	program := []unix.SockFilter{
		load(archAt), jump(unix.BPF_JEQ, arch, 1, 0), fail(unix.ENOSYS),
		load(numberAt), jump(unix.BPF_JGE, x32Calls, 0, 1), fail(unix.ENOSYS),
	}
	for _, r := range rules {
		program = append(program,
			load(numberAt), jump(unix.BPF_JEQ, r.call, 0, 3),
			load(argsAt+8*r.arg), jump(r.test, r.value, 0, 1), fail(r.errno))
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]} //nolint:gosec // A few dozen instructions.
	//nolint:gosec // The call takes a pointer.
	_, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		return errno
	}
	return nil
}
