package harness

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// caughtSignals receives the signals that would otherwise end this process. They are caught from before the first lease
// until the process exits, so that none can skip a release.
type caughtSignals chan os.Signal

func catchSignals() caughtSignals {
	caught := make(caughtSignals, 16)
	for _, s := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(s) { // An ignored signal, as under nohup, must stay ignored for the child.
			signal.Notify(caught, s)
		}
	}
	// A write to a closed standard error must not end this process before it has released its leases.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return caught
}

// interruptible runs f. If a signal arrives first, it cancels f, waits for it, and returns that signal's exit status.
func (s caughtSignals) interruptible(ctx context.Context, f func(context.Context) error) error {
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

// errInterrupted reports a death by SIGINT. It is compared by identity, which tells it from a plain exit with 130.
var errInterrupted = &ExitError{Status: statusSignalled + int(syscall.SIGINT)}

func signalled(by syscall.Signal) error {
	if by == syscall.SIGINT {
		return errInterrupted
	}
	return &ExitError{Status: statusSignalled + int(by)}
}

// DieIfInterrupted ends this process by SIGINT if err reports a death by SIGINT, because a shell stops a loop or a
// script only for a command that died that way. As process 1 of a container, which cannot die so, it just returns.
func DieIfInterrupted(err error) {
	if errors.Is(err, errInterrupted) && os.Getpid() != 1 {
		signal.Reset(unix.SIGINT)
		if syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
			time.Sleep(time.Second) // Another thread may take the signal.
		}
	}
}
