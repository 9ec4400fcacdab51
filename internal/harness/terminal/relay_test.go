package terminal_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/term"

	"github.com/jitissuer/jit-issuer/internal/harness/terminal"
	"github.com/jitissuer/jit-issuer/internal/test/docstest"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/tmuxtest"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "drive" {
		if err := drive(os.Args[2]); err != nil {
			fmt.Println(err)
		}
		return
	}
	m.Run()
}

// order is what a test tells the driver to do.
type order struct {
	Ask                      *terminal.Question
	Withdraw, Suspend, Close bool
	// Print is written as the agent, and Notice as the run.
	Print, Notice string
	// Run starts a real program as the agent.
	Run []string
}

// drive runs in tmux. It relays that terminal, plays the agent and the broker, and reports what happens in lines.
func drive(socket string) error {
	test, err := net.Dial("unix", socket) //nolint:gosec // The test names it.
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGHUP)
	relay, err := terminal.Open()
	if err != nil {
		return err
	}
	defer relay.Close()
	if _, err := term.MakeRaw(int(relay.Pty.Fd())); err != nil { //nolint:gosec // A descriptor fits an int.
		return err
	}
	relay.OnMessage = func() { fmt.Fprintln(test, "message") }
	relay.OnInterrupt = func() { fmt.Fprintln(test, "interrupt") }
	relay.Start()
	go func() {
		if os.Getenv(leaveKeys) != "" {
			return
		}
		for agent := bufio.NewReader(relay.Pty); ; {
			b, err := agent.ReadByte()
			if err != nil {
				return
			}
			fmt.Fprintln(test, "key", b)
		}
	}()
	fmt.Fprintln(test, "ready")
	ctx, withdraw := context.WithCancel(context.Background())
	defer func() { withdraw() }()
	for orders := json.NewDecoder(test); ; {
		var o order
		if err := orders.Decode(&o); err != nil {
			return err
		}
		_, _ = io.WriteString(relay.Pty, o.Print)
		_, _ = io.WriteString(relay, o.Notice)
		switch {
		case o.Ask != nil:
			go func(ctx context.Context) {
				answer, err := relay.Ask(ctx, *o.Ask)
				fmt.Fprintln(test, "answer", []string{"no", "once", "turn"}[answer], err)
			}(ctx)
		case o.Run != nil:
			agent := exec.Command(o.Run[0], o.Run[1:]...) //nolint:gosec // The test's own command.
			agent.Stdin, agent.Stdout, agent.SysProcAttr = relay.Pty, relay.Pty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
			if err := agent.Start(); err != nil {
				return err
			}
		case o.Withdraw:
			withdraw()
		case o.Suspend:
			relay.Suspend()
			fmt.Println("suspended")
			_, _ = fmt.Scanln()
			relay.Start()
		case o.Close:
			relay.Close()
		}
	}
}

// rig is a test's side of a driver.
type rig struct {
	*tmuxtest.Pane
	t      *testing.T
	driver net.Conn
	mu     sync.Mutex
	// keys is what the agent has read, and events are the driver's other lines. A test takes both as it expects them.
	keys, events string
}

var write = terminal.Question{
	Call: `orders.write table="refunds"`, Description: "Change the orders database", Backend: "db",
	Grant: `{"role":"orders-write"}`, TTL: 5 * time.Minute, Command: `psql -c "UPDATE refunds SET paid = true"`,
}

// leaveKeys names a variable that keeps the driver from reading the keys, for a test whose own program does. tmux drops
// a terminal whose input another reader has taken first.
const leaveKeys = "LEAVE_KEYS"

func newRig(t *testing.T, env ...string) *rig {
	t.Parallel()
	dir, err := os.MkdirTemp("", "rig")
	expect.OK(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	expect.OK(t, err)
	defer listener.Close()
	self, err := os.Executable()
	expect.OK(t, err)
	r := &rig{t: t, Pane: tmuxtest.Start(t, dir, append(env, "LC_ALL=C.UTF-8"), self, "drive", listener.Addr().String())}
	r.driver, err = listener.Accept()
	expect.OK(t, err)
	t.Cleanup(func() { _ = r.driver.Close() })
	go func() {
		for lines := bufio.NewScanner(r.driver); lines.Scan(); {
			r.mu.Lock()
			if b, err := strconv.ParseUint(strings.TrimPrefix(lines.Text(), "key "), 10, 8); err == nil {
				r.keys += string([]byte{byte(b)})
			} else {
				r.events += strings.TrimSuffix(lines.Text(), " <nil>") + ";"
			}
			r.mu.Unlock()
		}
	}()
	r.expect("", "ready;")
	return r
}

func (r *rig) send(o order) { expect.OK(r.t, json.NewEncoder(r.driver).Encode(o)) }

func (r *rig) ask(q terminal.Question) (once, forTurn string) {
	r.t.Helper()
	r.send(order{Ask: &q})
	once, forTurn = r.AwaitQuestion()
	r.Await("Enter:$")
	return once, forTurn
}

// expect waits until exactly these keys and events have come since the last call.
func (r *rig) expect(keys, events string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the driver", func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.keys != keys || r.events != events {
			return fmt.Errorf("got the keys %q and the events %q, want %q and %q", r.keys, r.events, keys, events)
		}
		r.keys, r.events = "", ""
		return nil
	})
}

var codes = regexp.MustCompile(`([yt])\d{3}\b`)

// state returns the screen with its colours, and the modes that tmux tells of.
func (r *rig) state() string {
	return codes.ReplaceAllString(r.Tmux("capture-pane", "-pe"), "$1") + r.Tmux("display", "-p", "#{alternate_on} #{cursor_x},#{cursor_y} "+
		"#{cursor_flag} #{insert_flag} #{origin_flag} #{wrap_flag} #{scroll_region_upper}-#{scroll_region_lower}")
}

func TestTheManualShowsTheQuestion(t *testing.T) {
	r := newRig(t)
	r.ask(write)
	want := docstest.Page("reference/asking.md").Example(t, "asks for permission")
	if got := r.Screen() + "\n"; codes.ReplaceAllString(got, "$1") != codes.ReplaceAllString(want, "$1") {
		t.Errorf("the manual shows:\n%s", want)
	}
}

func TestEachAnswer(t *testing.T) {
	r := newRig(t)
	once, _ := r.ask(write)
	r.Type(once + "9\x7f\r")
	r.expect("", "answer once;")
	_, forTurn := r.ask(write)
	for _, char := range forTurn + "\r" { // In the kitty protocol, pressed and released.
		r.Type(fmt.Sprintf("\x1b[%d;1:3u\x1b[%[1]du", char))
	}
	r.expect("", "answer turn;")
	for _, no := range []string{"n", "\x1b", "\x03"} {
		r.ask(write)
		r.Type(no)
		r.expect("", "answer no;")
	}
}

func TestTextForTheAgentIsNoYes(t *testing.T) {
	r := newRig(t)
	once, _ := r.ask(write)
	r.Tmux("set-buffer", once+"\n")
	r.Tmux("paste-buffer", "-p")
	r.Type("\r\x1b[Ay\r")
	r.Await("Not that")
	r.Type(once + "\r") // It is no longer the code.
	r.Type("yes\r")
	r.expect("", "answer no;")
}

func TestTheTerminalsRepliesGoToTheAgent(t *testing.T) {
	r := newRig(t)
	r.send(order{Print: "\x1b[5n"})
	r.expect("\x1b[0n", "")
	once, _ := r.ask(write)
	replies := "\x1b]l" + once + "\r\x1b\\\x1bP1$r" + once + "\r\x1b\\\x9dl" + once + "\r\x9c\x1b[0n"
	r.Type(replies)
	r.expect(replies, "")
	r.Type(once + "\r")
	r.expect("", "answer once;")
	r.Type("\r")
	r.expect("\r", "")
}

func TestEarlierOutputDoesNotChangeAQuestion(t *testing.T) {
	r := newRig(t)
	once, _ := r.ask(write)
	want := r.state()
	r.Type(once + "\r")
	r.expect("", "answer once;")
	for _, output := range []string{
		"\x1b[8;31;41m", "\x1b(0", "\x1b)0\x0e", "\x1b[5;7r\x1b[?6h", "\x1b[?7l\x1b[4h\x1b[?25l", "\x1b[?2026h", "\x1b[?1049h\x1b[8m\x1b[2;3r",
		"\x1b]4;231;#000000\a\x1b]10;#000000\a", "\x1b]0;unfinished", "\x1bPunfinished", "\x1bPq\x1b[m", "\x1b[3", "\x1bk",
		"\x1bP" + strings.Repeat("long", 50000),
	} {
		r.send(order{Print: "\x18\x1b\\\x1bc\x1b[?1049l\x1b[5n" + output})
		r.expect("\x1b[0n", "")
		once, _ := r.ask(write)
		if got := r.state(); got != want {
			t.Errorf("after %.40q:\n%s", output, got)
		}
		r.Type(once + "\r")
		r.expect("", "answer once;")
	}
}

func TestTheAgentsScreenIsAsItWouldHaveBeen(t *testing.T) {
	r := newRig(t)
	const before, during = "\x1bcfirst\r\n\x1b[3;9r\x1b[?6h\x1b[?7l\x1b[4h\x1b[?25l\x1b[1;32m\x1b[2;5Hgreen\x1b(0\x1b[5n\x1b[4", "mqqq\x1b(B held\x1b[5n"
	r.send(order{Print: before + during})
	r.expect("\x1b[0n\x1b[0n", "")
	want := r.state()
	r.send(order{Print: before})
	r.expect("\x1b[0n", "")
	once, _ := r.ask(write)
	question := r.state()
	r.send(order{Print: during})
	r.Type("x")
	r.Await("Enter: x$")
	r.Type("\x7f")
	r.Await("Enter:$")
	if got := r.state(); got != question {
		t.Errorf("the agent wrote over the question: got\n%q, want\n%q", got, question)
	}
	r.Type(once + "\r")
	r.expect("\x1b[0n", "answer once;")
	if got := r.state(); got != want {
		t.Errorf("got\n%q, want\n%q", got, want)
	}
}

func TestAProgramOnTheAlternateScreenRedraws(t *testing.T) {
	r := newRig(t, leaveKeys+"=1")
	// The program is a second tmux, whose pane prints nothing more. Nor does it echo: tmux takes a late reply to one of
	// its own queries for typing.
	const pane = `stty -echo; printf '\033[H\033[2Jdrawn once'; exec cat >/dev/null`
	tmux, socket := testenv.Tool(t, "tmux", "tmux"), r.driver.LocalAddr().String()+"2"
	t.Cleanup(func() { _ = exec.Command(tmux, "-S", socket, "kill-server").Run() }) //nolint:gosec // The test's own server.
	r.send(order{Run: []string{tmux, "-S", socket, "-f", os.DevNull, "new-session", pane, ";", "set", "status", "off"}})
	r.Await(`\Adrawn once\z`)
	once, _ := r.ask(write)
	r.Type(once + "\r")
	r.Await(`\Adrawn once\z`)
	if r.Tmux("display", "-p", "#{alternate_on}") != "1" {
		t.Error("the program was taken off the alternate screen")
	}
}

func TestAQuestionFollowsTheWindow(t *testing.T) {
	r := newRig(t)
	long := write
	long.Command = strings.Repeat("\x1b[2J\n y000 once ", 2000) + "the end"
	r.ask(long)
	r.Await(`Action +orders.write(?s:.*)role: orders-write(?s:.*)cut: part 1 of`)
	r.Type("\t")
	r.Await(`cut: part 2 of`)
	once, _ := r.AwaitQuestion()
	r.Tmux("resize-window", "-x", "30", "-y", "5")
	r.Await("enlarge the window")
	r.Tmux("resize-window", "-x", "50", "-y", "10")
	r.Await(`Action +orders.write(?s:.*)role: orders-write(?s:.*)cut: part(?s:.*)` + once)
	r.Type(once + "\r")
	r.expect("", "answer once;")
}

func TestQuestionsQueueAndLeaveTheKeyboardAfterANo(t *testing.T) {
	r := newRig(t)
	r.ask(write)
	for range 20 {
		r.send(order{Ask: &write, Notice: "a notice\n"})
	}
	r.Type("nhold on")
	r.expect("hold on", "answer no;")
	once, _ := r.AwaitQuestion()
	if strings.Contains(r.Screen(), "a notice") {
		t.Error("a notice was written over the question")
	}
	r.Type(once + "\r")
	r.expect("", "answer once;")
	r.AwaitQuestion()
}

func TestAQuestionGoesWithItsCallOrItsTerminal(t *testing.T) {
	const closed = "answer no the terminal in which to ask has closed;"
	for name, c := range map[string]struct {
		end  order
		want string
	}{"withdrawn": {order{Withdraw: true}, "answer no context canceled;"}, "closed": {order{Close: true}, closed}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.ask(write)
			r.send(order{Print: "held\r\n"})
			r.send(c.end)
			r.expect("", c.want)
			r.Await(`\Aheld\z`)
		})
	}
	t.Run("hung up", func(t *testing.T) {
		r := newRig(t)
		r.ask(write)
		r.Tmux("kill-server")
		r.expect("", closed)
	})
}

func TestAQuestionComesBackAfterASuspension(t *testing.T) {
	r := newRig(t)
	r.ask(write)
	r.send(order{Suspend: true})
	r.Await(`\Asuspended\z`)
	r.Type("\r")
	once, _ := r.AwaitQuestion()
	r.Type(once + "\r")
	r.expect("", "answer once;")
}

func TestMessagesAndInterruptsAreReported(t *testing.T) {
	r := newRig(t)
	for _, c := range [][2]string{
		{"hi\r", "message;"}, {"\r", ""}, {"\x1b[B\r", ""}, {"a\x7f\r", ""}, {"\x1b[200~a\r\x03b\x1b[201~", ""}, {"\r", "message;"},
		{"a\x1b\r\x1b[13;2u", ""}, {"\x1b[13u", "message;"}, {"\x1b", "interrupt;"}, {"a\x03\r", "interrupt;"},
		{"\x1b[27u\x1b[27;1:3u", "interrupt;"}, {"\x1b[27;5;99~", "interrupt;"},
	} {
		r.Type(c[0])
		r.expect(c[0], c[1])
	}
}
