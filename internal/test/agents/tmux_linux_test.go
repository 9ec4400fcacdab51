package agents

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// window is a terminal in which the person has started an agent.
type window struct {
	*laptop
	socket string
}

// open starts an agent in tmux, and returns when it waits for a prompt.
func (l *laptop) open(a agent, flags string) *window {
	l.t.Helper()
	w := l.openShell("issuer run " + flags + " -- " + a.interactive)
	w.see(a.ready)
	return w
}

func (l *laptop) openShell(command string) *window {
	l.t.Helper()
	w := &window{l, fmt.Sprintf("%s/tmux%d", l.home, time.Now().UnixNano())}
	w.tmux("-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "50", "sh", "-c", command+"; echo exited with $?; exec cat")
	l.t.Cleanup(func() {
		if l.t.Failed() {
			l.t.Log("the screen:\n" + w.screen())
		}
		w.tmux("kill-server")
	})
	return w
}

func (w *window) tmux(args ...string) string {
	w.t.Helper()
	out, err := w.command(install(w.t).tmux, append([]string{"-S", w.socket}, args...)...).CombinedOutput()
	if err != nil {
		w.t.Fatalf("tmux %s: %v: %s", args, err, out)
	}
	return string(out)
}

func (w *window) screen() string { return w.tmux("capture-pane", "-p", "-J") }

// see waits until the screen matches a pattern, and returns the match's last group.
func (w *window) see(pattern string) (found string) {
	w.t.Helper()
	testenv.Eventually(w.t, pattern+" on the screen", func() error {
		match := regexp.MustCompile(pattern).FindStringSubmatch(w.screen())
		if match == nil {
			return errors.New("it is not there")
		}
		found = match[len(match)-1]
		return nil
	})
	return found
}

// awaitClear waits until a text has left the screen.
func (w *window) awaitClear(text string) {
	w.t.Helper()
	testenv.Eventually(w.t, text+" to leave the screen", func() error {
		if strings.Contains(w.screen(), text) {
			return errors.New("it is there")
		}
		return nil
	})
}

func (w *window) press(key string) { w.tmux("send-keys", key) }

// say types a line. The agents take an Enter that comes quickly for part of a paste.
func (w *window) say(text string) {
	w.t.Helper()
	w.tmux("send-keys", "-l", text)
	w.see(regexp.QuoteMeta(strings.TrimLeft(text, "! ")))
	time.Sleep(600 * time.Millisecond)
	w.press("Enter")
}

// play has the model run commands, and returns when the agent shows its answer.
func (w *window) play(name string, steps ...step) {
	w.t.Helper()
	w.say(w.model.script(name, steps...))
	w.see("finished " + name)
}
