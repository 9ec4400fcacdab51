package harness

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// MCP clients end a server with SIGKILL, at once or after a moment, and stop it with themselves at Ctrl-Z. So the process
// that a client starts holds nothing. It starts a second copy of itself, the keeper, outside the client's process group,
// and hands that the standard streams. The keeper has the session and any embedded issuer, and ends both when its
// input ends or the first process does.
const (
	// keeperVar is set in the keeper's environment.
	keeperVar = "ISSUER_MCP_KEEPER"
	// lifelineFD is the keeper's end of a pipe that only the first process can write to.
	lifelineFD = 3
)

// startKeeper runs this command line again as the keeper, and returns as that ends. A signal tells the keeper to shut
// down, and a second one leaves it to do so alone.
func startKeeper() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	theirs, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer lifeline.Close()
	keeper := &exec.Cmd{
		Path: self, Args: os.Args, Env: append(os.Environ(), keeperVar+"=1"),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		ExtraFiles: []*os.File{theirs}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	caught := catchSignals()
	if err := errors.Join(keeper.Start(), theirs.Close()); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- keeper.Wait() }()
	var outcome error
	for {
		select {
		case err := <-ended:
			if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
				return &ExitError{Status: exit.ExitCode()} // It has said why.
			} else if err != nil {
				notice("the process that held the session ended (%v), so the session lasts until it is idle", err)
				return &ExitError{Status: StatusUnrevoked}
			}
			return outcome
		case by := <-caught:
			if outcome != nil {
				return outcome
			}
			outcome = signalled(by.(syscall.Signal))
			_ = lifeline.Close() // Nothing was written to it.
		}
	}
}

// asKeeper reports whether this process is the keeper. If so, the context ends when the first process closes the
// pipe or dies.
func asKeeper(ctx context.Context) (context.Context, bool) {
	if os.Getenv(keeperVar) == "" {
		return ctx, false
	}
	_ = os.Unsetenv(keeperVar) // It cannot fail on Unix.
	syscall.CloseOnExec(lifelineFD)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
	}()
	return ctx, true
}
