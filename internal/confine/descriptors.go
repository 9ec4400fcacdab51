package confine

import (
	"os"
	"strconv"
	"syscall"
)

// closeDescriptorsOnExec marks every descriptor above standard error close-on-exec, so that a child does not get those
// that this process inherited.
func closeDescriptorsOnExec() error {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if fd, _ := strconv.Atoi(name); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}
