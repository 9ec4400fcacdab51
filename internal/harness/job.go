package harness

import (
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
)

// job is a child process that has started, and for which this process does job control as a shell would.
type job struct {
	cmd *exec.Cmd
	// stops, if set, is from catchStops.
	stops chan os.Signal
	// suspend, if set, is called when the child has stopped. Its argument stops this process until it is continued.
	suspend func(stop func())
	// relayed says that the child is the session leader of the agent's pseudo-terminal: see leader.go.
	relayed bool
	// isLeader says that this process is that leader, and the child is the agent.
	isLeader bool
}

// catchStops keeps the signals of job control from stopping this process, which must then stop when its child does. The
// channel receives SIGTSTP. Go cannot give these signals their default action back.
func catchStops() chan os.Signal {
	stops := make(chan os.Signal, 1)
	if !signal.Ignored(unix.SIGTSTP) {
		signal.Notify(stops, unix.SIGTSTP)
	}
	signal.Notify(make(chan os.Signal, 1), unix.SIGTTIN, unix.SIGTTOU)
	return stops
}

// wait forwards signals to cmd until it ends, and returns its status as a shell would report it.
func (s caughtSignals) wait(cmd *exec.Cmd) error { return s.waitFor(job{cmd: cmd}) }

// waitFor is wait for any job. It does not use cmd.Wait, which cannot tell when the child is suspended.
func (s caughtSignals) waitFor(j job) error {
	changed, continued := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(changed, unix.SIGCHLD)
	signal.Notify(continued, unix.SIGCONT)
	defer signal.Stop(changed)
	defer signal.Stop(continued)
	if j.stops != nil {
		// If these were still caught, using the terminal from the background would be retried without end. They are
		// ignored only now, because the child would have inherited that.
		signal.Ignore(unix.SIGTTIN, unix.SIGTTOU)
	}
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(j.cmd.Process.Pid, &status, syscall.WNOHANG|syscall.WUNTRACED, nil); {
		case err != nil:
			return err
		case pid == 0: // Nothing has changed.
		case status.Signaled():
			return signalled(status.Signal())
		case status.Exited() && status.ExitStatus() == 0:
			return nil
		case status.Exited():
			return &ExitError{Status: status.ExitStatus()}
		default:
			j.followStop(status.StopSignal(), continued)
		}
		select {
		case <-changed:
		case caught := <-continued:
			j.forward(caught)
		case caught := <-j.stops:
			j.forward(caught)
		case caught := <-s:
			j.forward(caught)
		}
	}
}

func (j job) forward(caught os.Signal) {
	pid := j.cmd.Process.Pid
	switch fromKey := caught == unix.SIGINT || caught == unix.SIGQUIT || caught == unix.SIGTSTP; {
	case j.isLeader && (caught == unix.SIGTSTP || caught == unix.SIGCONT || caught == unix.SIGHUP):
		pid = -pid // As a shell sends them: to the whole group.
	case fromKey && !j.relayed && !j.isLeader && inForeground():
		return // The terminal has already sent the child the signal for Ctrl-C, Ctrl-\ or Ctrl-Z.
	}
	_ = syscall.Kill(pid, caught.(syscall.Signal)) // It may just have ended.
}

// followStop stops this process too, now that its child has stopped: a program in raw mode stops only itself at Ctrl-Z,
// and the shell waits for the whole job. We can always signal ourselves, so no error is checked.
func (j job) followStop(by syscall.Signal, continued chan os.Signal) {
	session, _ := unix.Getsid(0)
	switch {
	case j.isLeader:
		_ = syscall.Kill(os.Getpid(), unix.SIGSTOP)
	case j.stops == nil:
		if inForeground() {
			_ = syscall.Kill(0, unix.SIGTSTP)
		}
	case session == unix.Getpgrp():
		// No shell with job control started this process, so nobody would continue it.
		if j.relayed {
			j.forward(unix.SIGCONT)
		}
	case j.relayed || by != unix.SIGSTOP || inForeground():
		j.suspend(func() {
			if len(continued) > 0 { // The person has typed fg already.
				return
			}
			signal.Ignore(unix.SIGTSTP)
			_ = syscall.Kill(0, unix.SIGTSTP)
			_ = syscall.Kill(os.Getpid(), unix.SIGSTOP)
			<-continued
			signal.Notify(j.stops, unix.SIGTSTP)
		})
		for _, stale := range []chan os.Signal{j.stops, continued} {
			if len(stale) > 0 {
				<-stale
			}
		}
		j.forward(unix.SIGCONT)
	}
}

func inForeground() bool { return slices.ContainsFunc([]int{0, 1, 2}, terminal.InForeground) }
