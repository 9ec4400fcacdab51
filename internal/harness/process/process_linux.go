package process

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func peer(socket int) int {
	credentials, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0
	}
	return int(credentials.Pid)
}

func read(pid int) (args []string, parent int, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return nil, 0, err
	}
	// The state and the parent follow the program's name, which may itself hold brackets.
	var state string
	if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent); err != nil {
		return nil, 0, err
	}
	file, err := os.Open(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxArgsBytes))
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00"), parent, err
}

// Wait returns when the process has exited, or cannot be watched, or ctx has ended.
func Wait(ctx context.Context, pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true)             // Without it the wait below fails, and so returns.
	file := os.NewFile(uintptr(fd), "process") //nolint:gosec // A descriptor is not negative.
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if raw, err := file.SyscallConn(); err == nil {
		// The descriptor becomes readable at the exit.
		_ = raw.Read(func(uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) //nolint:gosec // A descriptor fits.
			return ready > 0
		})
	}
}
