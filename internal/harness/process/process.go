// Package process looks at the processes of an agent's tools. A process chooses its own arguments, so what this package
// reads is only what the agent claims.
package process

import (
	"net"
	"path/filepath"
	"strings"
)

const (
	maxAncestors = 32
	maxArgsBytes = 64 << 10
)

// Process is a running program. Args has at least one element.
type Process struct {
	PID  int
	Args []string
}

// Name returns the program's name, without its folder or a login shell's dash.
func (p Process) Name() string { return strings.TrimPrefix(filepath.Base(p.Args[0]), "-") }

// Peer returns the id of the process that made a connection, as this process knows it, or zero.
func Peer(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { pid = peer(int(fd)) }) //nolint:gosec // A descriptor fits an int.
	}
	return pid
}

// Lineage returns the process pid, its parent and so on, up to but not including the process top.
func Lineage(pid, top int) (lineage []Process) {
	for pid > 1 && pid != top && len(lineage) < maxAncestors {
		args, parent, err := read(pid)
		if err != nil {
			break
		}
		lineage, pid = append(lineage, Process{pid, args}), parent
	}
	return lineage
}
