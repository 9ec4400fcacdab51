package stdio

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"
)

// keptLog is how much of a server's standard error is kept. It is several times the longest secret, so that the end of
// it can be redacted.
const keptLog = 64 << 10

// Process is a running server.
type Process struct {
	// In is the server's standard input, and Out its standard output.
	In  io.WriteCloser
	Out io.ReadCloser

	// lifeline is a pipe to the supervisor, which ends the server when that closes.
	lifeline *os.File
	log      tail
	ended    chan struct{}
	// allDied says that the supervisor saw every descendant die. It is set before ended is closed.
	allDied bool
}

// Start starts a server under a supervisor. If it cannot be confined or run, it ends at once, and its Log says why.
func Start(c Command) (*Process, error) {
	j, err := c.job()
	if err != nil {
		return nil, err
	}
	self, err := executable()
	if err != nil {
		return nil, err
	}
	// The pipes are our own, since Wait would close those of exec while their last message is unread.
	var readers, writers [3]*os.File
	for i := range readers {
		var pipeErr error
		readers[i], writers[i], pipeErr = os.Pipe()
		err = errors.Join(err, pipeErr)
	}
	p := &Process{In: writers[0], Out: readers[1], lifeline: writers[2], ended: make(chan struct{})}
	cmd := &exec.Cmd{
		Path: self, Args: []string{supervisorName}, Env: []string{"GOMAXPROCS=1"}, Dir: "/",
		Stdin: readers[0], Stdout: writers[1], Stderr: &p.log, ExtraFiles: []*os.File{readers[2]},
		// In a session of its own it has no terminal, and gets none of a terminal's signals.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, WaitDelay: 100 * time.Millisecond,
	}
	cmd.Env = append(cmd.Env, socketVariables()...)
	if err == nil {
		err = cmd.Start()
	}
	_, _, _ = readers[0].Close(), writers[1].Close(), readers[2].Close() // They are the child's.
	if err != nil {
		_, _, _ = p.In.Close(), p.Out.Close(), p.lifeline.Close()
		return nil, fmt.Errorf("cannot start the server's supervisor: %w", err)
	}
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome.
		p.allDied = cmd.ProcessState.Success()
		if !p.allDied {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // The group may be empty.
		}
		close(p.ended)
	}()
	// The secrets travel in this pipe, so they are in no command line and no environment but the server's.
	_ = json.NewEncoder(p.lifeline).Encode(j) // If the supervisor has died, Out ends.
	return p, nil
}

// socketVariables passes on what confine needs to find the sockets through which a program could escape.
func socketVariables() (env []string) {
	for _, name := range []string{"HOME", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "TMUX", "TMUX_TMPDIR", "SCREENDIR", "TMPDIR"} {
		env = append(env, name+"="+os.Getenv(name))
	}
	return env
}

// Stop closes the server's input, gives it grace to exit, and kills it and its children. It returns when they are dead,
// and reports whether all were seen to die. It is safe to repeat.
func (p *Process) Stop(grace time.Duration) (allDied bool) {
	_ = p.In.Close() // A repeat fails.
	select {
	case <-p.ended:
	case <-time.After(grace):
	}
	_ = p.lifeline.Close()
	<-p.ended
	_ = p.Out.Close()
	return p.allDied
}

// Log returns the end of the server's standard error, which may hold its secrets.
func (p *Process) Log() []byte {
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	return slices.Clone(p.log.text)
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	if len(t.text) > 2*keptLog {
		t.text = t.text[:copy(t.text, t.text[len(t.text)-keptLog:])]
	}
	return len(p), nil
}
