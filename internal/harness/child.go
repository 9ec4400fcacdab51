package harness

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// signals holds those sent to this process, from before there is anything to
// release until it exits.
type signals chan os.Signal

func catchSignals() signals {
	caught := make(signals, 16)
	for _, s := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(s) { // As under nohup, which the child must inherit.
			signal.Notify(caught, s)
		}
	}
	// A closed standard error must not end us before a release.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return caught
}

// interruptible runs f, and cancels it at a signal.
func (s signals) interruptible(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- f(ctx) }()
	select {
	case err := <-done:
		return err
	case caught := <-s:
		cancel()
		<-done
		return signalled(caught.(syscall.Signal))
	}
}

// wait passes signals on until cmd ends, and returns its status as a shell would.
// It does not use cmd.Wait, which cannot see a stop.
func (s signals) wait(cmd *exec.Cmd) error {
	changed, continued := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGCHLD)
	signal.Notify(continued, unix.SIGCONT)
	defer signal.Stop(changed)
	defer signal.Stop(continued)
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(cmd.Process.Pid, &status, syscall.WNOHANG|syscall.WUNTRACED, nil); {
		case err != nil:
			return err
		case pid == 0:
		case status.Signaled():
			return signalled(status.Signal())
		case status.Exited() && status.ExitStatus() == 0:
			return nil
		case status.Exited():
			return &exit{status: status.ExitStatus()}
		case inForeground():
			// A program in raw mode stops only itself at Ctrl-Z, and the shell waits for the whole job.
			_ = syscall.Kill(0, syscall.SIGTSTP) // We can always signal ourselves.
		}
		select {
		case <-changed:
		case caught := <-continued:
			_ = cmd.Process.Signal(caught) // It may just have ended.
		case caught := <-s:
			// The terminal sends its keys' signals to the child itself.
			if caught != unix.SIGINT && caught != unix.SIGQUIT || !inForeground() {
				_ = cmd.Process.Signal(caught)
			}
		}
	}
}

// errInterrupted is told from an exit with the same status by its address.
var errInterrupted = &exit{status: statusSignalled + int(syscall.SIGINT)}

func signalled(by syscall.Signal) error {
	if by == syscall.SIGINT {
		return errInterrupted
	}
	return &exit{status: statusSignalled + int(by)}
}

// DieIfInterrupted ends this process by SIGINT, if that is what err reports: a shell
// stops its loop only for a command that died so. A container's first process cannot.
func DieIfInterrupted(err error) {
	if errors.Is(err, errInterrupted) && os.Getpid() != 1 {
		signal.Reset(unix.SIGINT)
		if syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
			time.Sleep(time.Second) // Another thread may take the signal.
		}
	}
}

func inForeground() bool {
	return slices.ContainsFunc([]int{0, 1, 2}, func(fd int) bool {
		group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		return err == nil && group == syscall.Getpgrp()
	})
}

// command finds a program, and gives it our standard streams.
func command(args []string) (*exec.Cmd, error) {
	path, err := exec.LookPath(args[0])
	if err != nil {
		return nil, cannotRun(err)
	}
	return &exec.Cmd{Path: path, Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}, nil
}

func cannotRun(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exit{statusNotFound, err}
	}
	return &exit{statusCannotRun, err}
}

// scratch makes a private folder, whose path is absolute.
func scratch() (dir string, remove func(), err error) {
	parent, err := filepath.Abs(os.TempDir())
	if err == nil {
		dir, err = os.MkdirTemp(parent, "issuer-")
	}
	return dir, func() {
		if err := os.RemoveAll(dir); err != nil {
			say("%v", err)
		}
	}, err
}
