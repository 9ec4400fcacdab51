//go:build !linux

package confine

import (
	"errors"
	"os/exec"
)

// CheckIsolation returns why a program cannot have a Network of its own here.
func CheckIsolation() error { return errors.New("only Linux has network namespaces") }

func kernelABI() int { return 0 }

// Start starts cmd with no inherited descriptor but its own. The Gaps say that
// nothing else is enforced.
func (p *Plan) Start(cmd *exec.Cmd) error {
	if err := closeDescriptorsOnExec(); err != nil {
		return err
	}
	return cmd.Start()
}
