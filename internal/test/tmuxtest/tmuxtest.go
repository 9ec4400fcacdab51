// Package tmuxtest gives a test a real terminal: it types as a person would, and reads what they would see.
package tmuxtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// Pane is the one pane, of 80 columns and 24 rows, of a tmux server that ends with its test.
type Pane struct {
	t            testing.TB
	tmux, socket string
}

// Start runs command in a new pane, in dir and with only the variables in env. The pane stays when it ends.
func Start(t testing.TB, dir string, env []string, command ...string) *Pane {
	t.Helper()
	sockets, err := os.MkdirTemp("", "tmux") // A test's own folder can be too long for a socket's path.
	expect.OK(t, err)
	p := &Pane{t, testenv.Tool(t, "tmux", "tmux"), filepath.Join(sockets, "socket")}
	t.Cleanup(func() {
		if t.Failed() {
			screen, _ := p.command("capture-pane", "-p").Output()
			t.Logf("the screen:\n%s", screen)
		}
		_ = p.command("kill-server").Run() // The test may have done so.
		_ = os.RemoveAll(sockets)
	})
	start := p.command(slices.Concat([]string{"-f", os.DevNull, "start-server", ";", "set", "-g", "remain-on-exit", "on", ";",
		"set", "-g", "status", "off", ";", "new-session", "-d", "-x", "80", "-y", "24"}, command)...)
	start.Dir, start.Env = dir, env
	if out, err := start.CombinedOutput(); err != nil {
		t.Fatalf("starting tmux: %v\n%s", err, out)
	}
	return p
}

func (p *Pane) command(args ...string) *exec.Cmd {
	return exec.Command(p.tmux, append([]string{"-u", "-S", p.socket}, args...)...) //nolint:gosec // The tests' own commands.
}

// Tmux runs a tmux command, and returns its output.
func (p *Pane) Tmux(args ...string) string {
	p.t.Helper()
	out, err := p.command(args...).CombinedOutput()
	if err != nil {
		p.t.Fatalf("tmux %q: %v\n%s", args, err, out)
	}
	return strings.TrimRight(string(out), "\n")
}

// Type sends text as it is, so "\r" is Enter.
func (p *Pane) Type(text string) {
	p.t.Helper()
	args := []string{"send-keys", "-H"}
	for _, b := range []byte(text) {
		args = append(args, fmt.Sprintf("%x", b))
	}
	p.Tmux(args...)
}

// Screen returns the text on the screen.
func (p *Pane) Screen() string {
	p.t.Helper()
	return p.Tmux("capture-pane", "-p")
}

// Await waits until the screen matches a regular expression, in which ^ and $ match at each row. It returns the match
// and its groups.
func (p *Pane) Await(pattern string) (match []string) {
	p.t.Helper()
	wanted := regexp.MustCompile("(?m)" + pattern)
	testenv.Eventually(p.t, "the screen", func() error {
		if match = wanted.FindStringSubmatch(p.Screen()); match == nil {
			return fmt.Errorf("it does not match %q", pattern)
		}
		return nil
	})
	return match
}

// AwaitQuestion waits for a question of `issuer run --ask`, and returns the codes that allow once and for the turn.
func (p *Pane) AwaitQuestion() (once, forTurn string) {
	p.t.Helper()
	match := p.Await(`^ (y\d{3}) once +(t\d{3}) for this turn`)
	return match[1], match[2]
}
