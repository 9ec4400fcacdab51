//go:build !linux

package stdio

import (
	"os"
	"syscall"
)

func executable() (string, error) { return os.Executable() }

func adoptOrphans() error { return nil }

// killDescendants kills this process's group, and so this process. A child that has left the group cannot be found.
func killDescendants() int {
	_ = syscall.Kill(0, syscall.SIGKILL) // It does not return.
	return 1
}
