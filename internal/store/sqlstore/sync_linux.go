package sqlstore

import (
	"os"
	"syscall"
)

// syncData leaves out the file's times, whose journalling costs more than the data.
func syncData(f *os.File) error {
	return syscall.Fdatasync(int(f.Fd())) //nolint:gosec // A descriptor fits an int.
}
