package harness

import (
	"os"
	"os/exec"
	"syscall"

	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
)

// A relayed agent runs under a second copy of this program, which leads the session of the agent's terminal as a shell
// would. The agent cannot lead it: the leader's process group is orphaned, and the kernel drops SIGTSTP for such a group.
// The leader is confined with the agent, holds nothing that the agent lacks, and stops and ends as the agent does.
const (
	// leaderName is the leader's argv[0]. The agent's path and its own argv follow.
	leaderName = "issuer-session-leader"
	// leaderTerminal is the descriptor on which the leader gets the terminal.
	leaderTerminal = 3
)

func init() {
	if len(os.Args) < 3 || os.Args[0] != leaderName {
		return
	}
	err := lead(&exec.Cmd{Path: os.Args[1], Args: os.Args[2:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
	if err == nil {
		os.Exit(0)
	}
	DieIfInterrupted(err)
	exit := AsExit(err)
	if exit.Err != nil {
		notice("%v", exit.Err)
	}
	os.Exit(exit.Status)
}

// underLeader returns a command that runs agent in a new session on pty, which replaces the person's terminal in the
// standard streams.
func underLeader(agent *exec.Cmd, pty *os.File) (*exec.Cmd, error) {
	self, err := os.Executable()
	streams := []*os.File{os.Stdin, os.Stdout, os.Stderr}
	for fd := range streams {
		if terminal.InForeground(fd) {
			streams[fd] = pty
		}
	}
	return &exec.Cmd{
		Path: self, Args: append([]string{leaderName, agent.Path}, agent.Args...), Env: agent.Env, Dir: agent.Dir,
		Stdin: streams[0], Stdout: streams[1], Stderr: streams[2], ExtraFiles: []*os.File{pty},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: leaderTerminal},
	}, err
}

// lead starts the agent in the foreground of the leader's terminal, and waits for it.
func lead(agent *exec.Cmd) error {
	caught, stops := catchSignals(), catchStops()
	syscall.CloseOnExec(leaderTerminal)
	agent.SysProcAttr = &syscall.SysProcAttr{Foreground: true, Ctty: leaderTerminal}
	if err := agent.Start(); err != nil {
		return cannotRunConfined(err)
	}
	return caught.waitFor(job{cmd: agent, stops: stops, isLeader: true})
}
