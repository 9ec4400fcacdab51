package harness

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/jitissuer/jit-issuer/internal/confine"
	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
)

// setUpTerminal sets the broker's Ask, if the session may ask and the person has a terminal.
func (l *launch) setUpTerminal() error {
	if !l.opts.mayAsk() {
		return nil
	}
	relay, err := terminal.Open()
	if errors.Is(err, terminal.ErrNoTerminal) {
		return nil
	} else if err != nil {
		return err
	}
	l.cleanups = append(l.cleanups, relay.Close)
	l.relay, l.broker.Ask = relay, relay.Ask
	l.broker.ShowLink = func(link string) {
		// The agent cannot draw over the relay's screen. The notice stays once that has been closed.
		relay.ShowLink(link)
		noticeLink(link)
	}
	l.policy.Terminal = relay.Pty.Name()
	return nil
}

// runAgent starts the agent, and returns when it has ended.
func (l *launch) runAgent(confined confinement, caught caughtSignals, conn *issuerConn) error {
	agent := job{cmd: l.cmd, stops: catchStops(), suspend: func(stop func()) {
		// While this run is stopped, the others may end, and then nobody would revoke its leases.
		if conn.mayEmbed() {
			if err := l.broker.EndTurn(); err != nil {
				notice("the turn was not ended, so its leases may outlast their TTL while this run is stopped: %v", err)
			}
		}
		conn.withoutStore(stop)
	}}
	if l.relay != nil {
		return l.runRelayed(agent, confined, caught)
	}
	if err := confined.start(agent.cmd); err != nil {
		return err
	}
	return caught.waitFor(agent)
}

// runRelayed runs the agent on the relay's terminal.
func (l *launch) runRelayed(agent job, confined confinement, caught caughtSignals) (err error) {
	if agent.cmd, err = underLeader(agent.cmd, l.relay.Pty); err != nil {
		return err
	}
	if err := l.guardTerminal(confined.plan); err != nil {
		return err
	}
	var interrupted atomic.Bool
	l.relay.OnMessage = l.broker.PersonWrote
	l.relay.OnInterrupt = func() {
		interrupted.Store(true)
		l.broker.PersonInterrupted()
	}
	withoutStore := agent.suspend
	agent.relayed, agent.suspend = true, func(stop func()) {
		l.relay.Suspend()
		withoutStore(stop)
		l.relay.Start()
	}
	if terminal.InForeground(syscall.Stderr) {
		stderr.relay.Store(l.relay)
	}
	l.relay.Start()
	if err = confined.start(agent.cmd); err == nil {
		err = caught.waitFor(agent)
	}
	stderr.relay.Store(nil)
	l.relay.Close()
	if errors.Is(err, errInterrupted) && interrupted.Load() && !signal.Ignored(syscall.SIGINT) {
		// Without the relay, Ctrl-C would have reached the whole job, and a script around the run stops only if it does.
		if syscall.Kill(0, syscall.SIGINT) == nil {
			<-caught // This process gets the signal too.
		}
	}
	return err
}

// guardTerminal keeps the agent from opening the person's terminal, and says so if it has another way there.
func (l *launch) guardTerminal(plan *confine.Plan) error {
	const risk = "so the agent could reach this terminal or tmux, and answer or change its own questions"
	if plan == nil {
		notice("confinement is off, %s", risk)
		return nil
	}
	if i := slices.IndexFunc(plan.Gaps, func(gap confine.Gap) bool { return gap.Name == "files" || gap.Name == "sockets" }); i >= 0 {
		notice("the gap %q is accepted, %s", plan.Gaps[i].Name, risk)
	} else if isPipe(os.Stdout) || isPipe(os.Stderr) {
		notice("the agent's output goes to a pipe; if that leads to this terminal, the agent could draw over its questions")
	}
	granted := plan.Writable("/dev/pts")
	for fd := range 3 {
		granted = granted || terminal.InForeground(fd) && plan.Writable("/dev/fd/"+strconv.Itoa(fd))
	}
	if granted {
		// Only then, since it also keeps the person's own programs from opening /dev/tty.
		return l.relay.KeepOthersOut()
	}
	return nil
}

func isPipe(stream *os.File) bool {
	info, err := stream.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}
