package stdio

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// supervisorName is the only argument with which this program is a supervisor: a server's parent, which outlives a killed
// issuer and stands outside the server's confinement. It exits with 0 only once it has seen all the server's children die.
const supervisorName = "issuer-mcp-supervisor"

// Being in init lets the supervisor work in every program that links this package.
func init() {
	if len(os.Args) == 1 && os.Args[0] == supervisorName {
		// os.Exit would let the race detector sleep for a second.
		syscall.Exit(supervise(os.NewFile(3, "lifeline")))
	}
}

func supervise(lifeline *os.File) (status int) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	server, err := startServer(lifeline)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 0
	}
	// The issuer must see the output end when the server's does.
	_, _ = os.Stdin.Close(), os.Stdout.Close()
	go func() {
		_, _ = io.Copy(io.Discard, lifeline) // Any end will do.
		stop <- syscall.SIGHUP
	}()
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	for running := true; running && !reap(server); {
		select {
		case <-children:
		case <-stop:
			running = false
		}
	}
	return killDescendants()
}

// reap collects the children that have ended, and reports whether server is among them.
func reap(server int) bool {
	for {
		switch pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); { // With an error, there is no child to collect.
		case pid == server:
			return true
		case pid <= 0:
			return false
		}
	}
}

func startServer(lifeline *os.File) (pid int, err error) {
	var j job
	if err := json.NewDecoder(lifeline).Decode(&j); err != nil {
		return 0, fmt.Errorf("the supervisor got no job: %w", err)
	}
	if err := adoptOrphans(); err != nil {
		return 0, err
	}
	plan, err := j.plan()
	if err != nil {
		return 0, err
	}
	cmd := &exec.Cmd{Path: j.Path, Args: j.Args, Env: j.Env, Dir: j.Dir, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if err := plan.Start(cmd); err != nil {
		return 0, fmt.Errorf("%w; if it needs files outside its installation, add them to mcp.read", err)
	}
	return cmd.Process.Pid, nil
}
