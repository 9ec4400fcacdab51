package terminal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

const (
	// maxHeld bounds the agent's output that waits behind a question, and the input that the agent has not read.
	maxHeld = 8 << 20
	// escapeWait is how long the rest of an escape sequence may take to come, and pasteWait the rest of a paste.
	escapeWait, pasteWait = 50 * time.Millisecond, time.Second
	// foregroundCheck is how often a job in the background looks whether it still is: fg sends a running job no signal.
	foregroundCheck = 200 * time.Millisecond
	// redrawWait is how long the agent is given to see a changed size.
	redrawWait = 200 * time.Millisecond
)

var (
	// ErrNoTerminal means that this process is not in the foreground of a terminal.
	ErrNoTerminal = errors.New("there is no terminal to ask in")
	errClosed     = errors.New("the terminal in which to ask has closed")
)

// Relay passes keys and output between the controlling terminal and a pseudo-terminal that it makes for the agent.
type Relay struct {
	// Pty is the agent's terminal.
	Pty *os.File
	// OnMessage is called when the person sends the agent a message, and OnInterrupt when they press Esc or Ctrl-C for
	// it. Both must be set before Start, and are called before the agent gets the key.
	OnMessage, OnInterrupt func()

	person, agent *device
	// calls are run by the goroutine of loop, which owns all the fields below it.
	calls   chan func()
	notices chan string
	stopped chan struct{}

	// cooked holds the terminal's own settings while it is in raw mode, and is otherwise nil.
	cooked                               *term.State
	suspended, exclusive, hungUp, closed bool
	screen                               screenState
	// held is output that waits for the question to go, and toAgent input that waits for the agent to read.
	held, toAgent []byte
	// inputQuiet and redrawn are nil unless escapeWait, pasteWait or redrawWait is running.
	inputQuiet, redrawn <-chan time.Time
	keys                keyDecoder
	questions
}

// Open prepares a relay, which leaves the terminal alone until Start. It must be closed.
func Open() (*Relay, error) {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, ErrNoTerminal
	}
	r := &Relay{calls: make(chan func()), notices: make(chan string, 256), stopped: make(chan struct{})}
	if r.person, err = newDevice(fd, "/dev/tty"); err != nil {
		return nil, err
	}
	if !InForeground(fd) {
		return nil, errors.Join(ErrNoTerminal, r.person.Close())
	}
	if r.agent, r.Pty, err = openPty(r.person); err != nil {
		return nil, errors.Join(fmt.Errorf("making a terminal for the agent: %w", err), r.person.Close())
	}
	r.suspended = true
	go r.loop()
	return r, nil
}

// KeepOthersOut makes every later attempt to open the person's terminal fail until Close, unless it has CAP_SYS_ADMIN.
func (r *Relay) KeepOthersOut() (err error) {
	r.do(func() {
		err = unix.IoctlSetInt(r.person.fd, unix.TIOCEXCL, 0)
		r.exclusive = err == nil
	})
	return err
}

// Start puts the terminal in raw mode and relays it: at once, or when this process is next in the foreground.
func (r *Relay) Start() {
	r.do(func() {
		r.suspended = false
		r.attach()
	})
}

// Suspend shows what the agent has written, and gives the terminal back as it was, until the next Start.
func (r *Relay) Suspend() { r.do(r.suspend) }

// Close is Suspend for good. Questions that are open fail.
func (r *Relay) Close() {
	r.do(func() {
		r.suspend()
		if r.exclusive {
			_ = unix.IoctlSetInt(r.person.fd, unix.TIOCNXCL, 0) // It fails only if the terminal has gone.
		}
		_, _, _ = r.person.Close(), r.agent.Close(), r.Pty.Close() // Nothing is buffered.
		r.closed = true
	})
	<-r.stopped
}

// Ask puts a question to the person, after those that came before it. If ctx ends first, the question goes away.
func (r *Relay) Ask(ctx context.Context, q Question) (Answer, error) {
	asked := &overlay{prompt: prompt{Question: q}, answer: make(chan Answer, 1)}
	r.do(func() { r.queue = append(r.queue, asked) })
	select {
	case answer, ok := <-asked.answer:
		if ok {
			return answer, nil
		}
	case <-ctx.Done():
		r.do(func() { r.remove(asked, No) })
		return No, ctx.Err()
	case <-r.stopped:
	}
	return No, errClosed
}

// Write shows lines of this process's own, but never over a question. It does not block, and drops them in a flood.
func (r *Relay) Write(lines []byte) (int, error) {
	select {
	case r.notices <- strings.ReplaceAll(string(lines), "\n", "\r\n"):
	default:
	}
	return len(lines), nil
}

// do runs f in the loop and waits for it. After Close it does nothing.
func (r *Relay) do(f func()) {
	done := make(chan struct{})
	select {
	case r.calls <- func() { f(); close(done) }:
		<-done
	case <-r.stopped:
	}
}

func (r *Relay) loop() {
	defer close(r.stopped)
	resized, continued := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	signal.Notify(continued, unix.SIGCONT)
	defer signal.Stop(resized)
	defer signal.Stop(continued)
	// Another goroutine writes to the agent, so that one that reads nothing cannot keep the person from a question.
	writes := make(chan []byte)
	defer close(writes)
	go func() {
		for input := range writes {
			_, _ = r.agent.Write(input) // It fails only once the relay has ended.
		}
	}()
	for !r.closed {
		var input, output <-chan readResult
		var write chan<- []byte
		var notices <-chan string
		var due, check <-chan time.Time
		switch {
		case r.hungUp:
			r.failQuestions()
		case r.cooked != nil:
			input, due = r.person.read(), r.showNext()
		case !r.suspended:
			check = time.After(foregroundCheck)
		}
		if !r.hungUp && !r.suspended && len(r.held) < maxHeld {
			output = r.agent.read()
		}
		if r.shown == nil {
			notices = r.notices
		}
		if len(r.toAgent) > 0 {
			write = writes
		}
		select {
		case f := <-r.calls:
			f()
		case got := <-input:
			r.person.reading = false
			r.takeInput(got)
		case <-r.inputQuiet:
			r.inputQuiet = nil
			r.route(r.keys.flush())
		case write <- r.toAgent:
			r.toAgent = nil
		case got := <-output:
			r.agent.reading = false
			r.show(got.data)
			if got.err != nil {
				r.hangUp()
			}
		case lines := <-notices:
			r.write(lines)
		case <-resized:
			r.screen.rows, r.screen.columns = "", "" // The terminal has dropped its margins.
			r.resize(0)
			r.draw(clearScreen)
		case <-r.redrawn:
			r.redrawn = nil
			r.resize(0)
		case <-continued:
			r.attach()
		case <-check:
			r.attach()
		case <-due:
		}
	}
}

// attach puts the terminal in raw mode, if it is ours. After a SIGSTOP, the shell may have changed the mode or kept it.
func (r *Relay) attach() {
	if r.suspended || r.hungUp {
		return
	}
	if term.IsTerminal(r.person.fd) && !InForeground(r.person.fd) {
		r.detach()
		return
	}
	before, err := term.MakeRaw(r.person.fd)
	if err != nil {
		r.hangUp()
		return
	}
	if r.cooked == nil {
		r.cooked = before
	}
	if !InForeground(unix.Stdout) || !InForeground(unix.Stderr) {
		// The rest of a pipeline may write to the terminal, and its line feeds must still return the carriage.
		if settings, err := unix.IoctlGetTermios(r.person.fd, getTermios); err == nil {
			settings.Oflag |= unix.OPOST
			_ = unix.IoctlSetTermios(r.person.fd, setTermios, settings) // Only the look depends on it.
		}
	}
	r.resize(0)
	r.draw(clearScreen)
}

// detach stops reading the terminal, and restores its settings if it is still ours.
func (r *Relay) detach() {
	r.hide()
	r.person.stopReading()
	if r.cooked != nil && InForeground(r.person.fd) {
		_ = term.Restore(r.person.fd, r.cooked) // It fails only if the terminal has gone.
	}
	r.cooked = nil
}

func (r *Relay) suspend() {
	if !r.hungUp {
		r.show(r.agent.drain())
	}
	r.hide()
	for range len(r.notices) {
		r.write(<-r.notices)
	}
	r.detach()
	r.suspended = true
}

// hangUp passes the loss of the person's terminal on to the agent's.
func (r *Relay) hangUp() {
	r.detach()
	r.hungUp = true
	_ = r.agent.Close() // Nothing is buffered.
}

func (r *Relay) takeInput(got readResult) {
	if got.err != nil {
		r.detach() // The terminal has gone, or this process is in the background. The next attach finds out which.
		return
	}
	r.route(r.keys.decode(got.data))
	r.inputQuiet = nil
	switch {
	case r.keys.pasting || len(r.keys.unfinished) > len(csi):
		r.inputQuiet = time.After(pasteWait)
	case r.keys.unfinished != "":
		r.inputQuiet = time.After(escapeWait)
	}
}

// show writes the agent's output to the person's terminal, or holds it back while a question is there.
func (r *Relay) show(output string) {
	if r.shown != nil {
		r.held = append(r.held, output...)
	} else {
		r.write(r.screen.follow(output))
	}
}

func (r *Relay) write(output string) {
	_, _ = r.person.WriteString(output) // If the terminal has gone, the next read says so.
}

// resize gives the agent's terminal the size of the person's, less some columns.
func (r *Relay) resize(less uint16) {
	if window := r.person.window(); !r.hungUp && window.Col >= less {
		window.Col -= less
		_ = unix.IoctlSetWinsize(r.agent.fd, unix.TIOCSWINSZ, &window) // It is open, and takes any size.
	}
}
