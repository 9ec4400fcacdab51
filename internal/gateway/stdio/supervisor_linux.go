package stdio

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// executable returns this program, even if its file has been replaced since it started.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes this process the parent of each descendant whose own parent dies, whatever session it has joined.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// killDescendants kills this process's children, and those that it inherits from them, until the kernel says that there
// are none. It returns the supervisor's exit status.
func killDescendants() int {
	for {
		switch pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); {
		case errors.Is(err, syscall.ECHILD):
			return 0
		case pid > 0:
			continue
		}
		// Only this loop collects children, so the id of one cannot pass to another process meanwhile.
		for _, pid := range children() {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have died already.
		}
		time.Sleep(time.Millisecond)
	}
}

func children() (pids []int) {
	self := strconv.Itoa(os.Getpid())
	paths, _ := filepath.Glob("/proc/[0-9]*") // The pattern is well formed.
	for _, path := range paths {
		stat, _ := os.ReadFile(filepath.Clean(path + "/stat")) // The process may have gone.
		// The state and the parent follow the name, which is in brackets and may hold any character.
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 1 && string(fields[1]) == self {
			pid, _ := strconv.Atoi(filepath.Base(path))
			pids = append(pids, pid)
		}
	}
	return pids
}
