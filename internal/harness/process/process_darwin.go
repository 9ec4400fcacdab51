package process

import (
	"context"
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/sleep"
)

const lookEvery = 20 * time.Millisecond

func peer(socket int) int {
	pid, err := unix.GetsockoptInt(socket, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	if err != nil {
		return 0
	}
	return pid
}

// read splits an argument that has a space in it.
func read(pid int) (args []string, parent int, err error) {
	out, err := exec.Command("/bin/ps", "-ww", "-o", "ppid=,args=", "-p", strconv.Itoa(pid)).Output() //nolint:gosec // It is a number.
	fields := strings.Fields(string(out[:min(len(out), maxArgsBytes)]))
	if err != nil || len(fields) < 2 {
		return nil, 0, errors.New("no such process")
	}
	parent, err = strconv.Atoi(fields[0])
	return fields[1:], parent, err
}

// Wait returns when the process has exited, or cannot be watched, or ctx has ended.
func Wait(ctx context.Context, pid int) {
	for pid > 0 && syscall.Kill(pid, 0) == nil && sleep.For(ctx, lookEvery) == nil {
	}
}
