package harness_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jitissuer/jit-issuer/internal/harness"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/tmuxtest"
)

// relayedRun starts a run that may ask, and in which contacts.read needs no yes.
const relayedRun = "$RUN --scope contacts.read --ask thread.read "

// atShell puts the user at an interactive shell. $REAL is its terminal, and $MODE that terminal's settings.
func (u *user) atShell() *tmuxtest.Pane {
	pane := tmuxtest.Start(u.t, u.work, append(slices.Clone(u.env), "TMPDIR="+u.shortTempDir()), "bash", "--norc", "--noediting", "+o", "history")
	pane.Type("PS1='person> '; REAL=$(tty); MODE=$(stty -g)\r")
	pane.Await("person>$")
	return pane
}

// shortTempDir has room in its path for a broker's socket.
func (u *user) shortTempDir() string {
	dir, err := os.MkdirTemp("", "pane")
	expect.OK(u.t, err)
	u.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (u *user) writeScript(name, text string) {
	expect.OK(u.t, os.WriteFile(filepath.Join(u.work, name), []byte(text), 0o600))
}

// awaitShell waits until the shell has the keyboard, and requires the last status and the terminal's first settings.
func awaitShell(pane *tmuxtest.Pane, status int) {
	pane.Await(`person>\z`)
	pane.Type(`s=$?; clear; [ "$(stty -g)" = $MODE ] && echo "restored, status $s"` + "\r")
	pane.Await(fmt.Sprintf(`^restored, status %d\nperson>\z`, status))
}

func TestOnlyARunThatMayAskIsRelayed(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.writeScript("where", `[ $(tty) = $1 ] && echo "on the real one" || echo "on another"; exit 7`)
	pane := u.atShell()
	pane.Type("$RUN sh where $REAL\r")
	pane.Await("^on the real one")
	awaitShell(pane, 7)
	pane.Type(relayedRun + "sh where $REAL\r")
	pane.Await("^on another")
	awaitShell(pane, 7)
	pane.Type(relayedRun + "sh where $REAL & wait $!\r")
	pane.Await("^on the real one")
	u.sh(0, relayedRun+"echo no terminal", "no terminal")
}

func TestARelayedAgentHasAWholeTerminal(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	pane := u.atShell()
	pane.Type(relayedRun + "env PS1='agent> ' bash --norc\r")
	pane.Await("^agent>")
	pane.Type("stty size </dev/tty\r")
	pane.Await("^24 80$")
	pane.Tmux("resize-window", "-x", "100", "-y", "30")
	pane.Type(`until [ "$(stty size)" = "30 100" ]; do sleep 0.05; done; echo resized` + "\r")
	pane.Await("^resized$")
	// The keys act on the agent's own jobs.
	pane.Type("sh -c 'echo waiting; exec sleep 600'\r")
	pane.Await("^waiting$")
	pane.Type("\x1a")
	pane.Await(`Stopped.*\nagent>\z`)
	pane.Type("suspend\r")
	awaitShell(pane, 128+int(syscall.SIGSTOP))
	pane.Type("fg\r")
	pane.Await(`agent>\z`)
	pane.Type("kill -9 %1; disown -a; seq 50000; exec sh -c 'exit 3'\r")
	pane.Await(`^49999\n50000\n(?s:.*)person>`)
	awaitShell(pane, 3)
}

func TestARelayLeavesOtherStreamsAlone(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.writeScript("agent", `cat; echo ready >&2; read -r line </dev/tty; echo "$line"`)
	pane := u.atShell()
	pane.Type("echo piped | " + relayedRun + "sh agent | tee out\r")
	pane.Await("^ready$")
	pane.Type("typed\r")
	pane.Await("^piped$")
	pane.Await("output goes to a pipe")
	awaitShell(pane, 0)
	if got := u.read("out"); got != "piped\ntyped" {
		t.Errorf("the pipe got %q", got)
	}
}

func TestARelayedAgentCannotOpenTheRealTerminal(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.writeScript("agent", `for path in $1 /proc/$2/fd/0 /proc/$(cut -d' ' -f4 /proc/$PPID/stat)/fd/0; do
	{ (: >$path) || (: <$path); } 2>/dev/null && echo "opened $path"
done
ls -l /proc/$$/fd /proc/$PPID/fd 2>/dev/null | grep "$1\$"
echo own >$(tty)`)
	pane := u.atShell()
	for _, flags := range []string{"", "--write /dev/pts "} {
		pane.Type(relayedRun + flags + "sh agent $REAL $$\r")
		pane.Await("^own$")
		if screen := pane.Screen(); strings.Contains(screen, "opened") || strings.Contains(screen, "->") {
			t.Fatalf("with %q the agent reached the terminal", flags)
		}
		awaitShell(pane, 0)
	}
	// The lock has gone with the run.
	pane.Type("$RUN --write /dev/pts sh agent $REAL $$\r")
	pane.Await("^opened /dev/pts")
	awaitShell(pane, 0)
	pane.Type(relayedRun + "--unconfined sh agent $REAL $$\r")
	pane.Await("^issuer: confinement is off, so the agent could reach this terminal(?s:.*)^opened /dev/pts")
}

func TestSignalsReachARelayedAgent(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.writeScript("agent", "echo waiting; exec sleep 600")
	u.writeScript("script", "echo $$ >pid; exec "+relayedRun+"sh agent")
	u.writeScript("loop", "for i in 1 2; do "+relayedRun+"sh agent; done")
	pane := u.atShell()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1} {
		pane.Type("sh script\r")
		pane.Await("^waiting$")
		pid, err := strconv.Atoi(u.read("pid"))
		expect.OK(t, errors.Join(err, syscall.Kill(pid, signal)))
		awaitShell(pane, 128+int(signal))
	}
	pane.Type("bash loop\r")
	pane.Await("^waiting$")
	pane.Type("\x03")
	awaitShell(pane, 130)

	expect.OK(t, os.WriteFile(filepath.Join(u.work, "broken"), []byte("#!/no/interpreter\n"), 0o700)) //nolint:gosec // It is to be run.
	pane.Type(relayedRun + "./broken\r")
	pane.Await("^issuer: .*no such file")
	awaitShell(pane, 127)
}

func TestAHangUpEndsARelayedRun(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.site.Start(t)
	u.writeScript("agent", "trap 'touch hung-up; exit' HUP; "+fetchShared+" >token; echo waiting; while :; do sleep 0.05; done")
	pane := u.atShell()
	pane.Type(relayedRun + "sh agent\r")
	pane.Await("^waiting$")
	pane.Tmux("kill-server")
	u.awaitDeath(u.read("token"))
	testenv.Eventually(t, "the agent's SIGHUP", func() error {
		_, err := os.Stat(filepath.Join(u.work, "hung-up"))
		return err
	})
}

func TestASuspendedRunLetsAnotherServe(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ run, stop string }{
		"Ctrl-Z":           {"$RUN ", ""},
		"SIGTSTP":          {"$RUN ", "kill -TSTP 0"},
		"relayed, Ctrl-Z":  {relayedRun, ""},
		"relayed, SIGTSTP": {relayedRun, "kill -TSTP 0"},
		"relayed, SIGSTOP": {relayedRun, "kill -STOP 0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := mappedUser(t)
			u.writeScript("agent", `echo ready; while read -r line; do eval "$line"; done`)
			pane := u.atShell()
			pane.Type(c.run + "sh agent\r")
			pane.Await("^ready$")
			other := u.start("$RUN sh")
			token := other.ask(fetchShared)
			if c.stop == "" {
				pane.Type("\x1a")
			} else {
				pane.Type(c.stop + "\r")
			}
			awaitShell(pane, 128+int(syscall.SIGSTOP))
			if got := other.ask(execContacts + "echo granted"); got != "granted" || !u.alive(token) || other.end() != 0 {
				t.Fatalf("while the run that served is stopped: %s", got)
			}
			pane.Type("fg\r")
			pane.Await("sh agent$")
			// It serves again, since the other has gone.
			testenv.Eventually(t, "the issuer", func() error { return u.command("test -s $SITE/data/run.pid").Run() })
			if u.alive(token) {
				t.Error("the other run's lease outlived it")
			}
			pane.Type("exit 5\r")
			awaitShell(pane, 5)
		})
	}
}

func TestARelayedRunGoesOnInTheBackground(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	u.writeScript("agent", `kill -TSTP 0; echo continued; read -r line; echo "read $line"`)
	pane := u.atShell()
	pane.Type(relayedRun + "sh agent\r")
	pane.Await("Stopped")
	pane.Type("bg\r")
	pane.Await("continued$")
	pane.Type("\r")
	awaitShell(pane, 0)
	pane.Type("fg\r")
	pane.Await("sh agent$")
	pane.Type("this\r")
	pane.Await("^read this$")
	awaitShell(pane, 0)
}

func TestWithNoShellARelayedRunIsNotSuspended(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	pane := tmuxtest.Start(t, u.work, append(u.env, "TMPDIR="+u.shortTempDir()), "sh", "-c", relayedRun+"sh -c 'kill -TSTP 0; echo continued'; read x")
	pane.Await("^continued$")
}

func TestARunThatIsFrozenIsNamed(t *testing.T) {
	t.Parallel()
	u := mappedUser(t)
	first := u.start("$RUN sh")
	first.ask(fetchShared)
	expect.OK(t, first.cmd.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(first.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	expect.OK(t, err)
	u.sh(harness.StatusUnavailable, "$RUN true", "is stopped", fmt.Sprint("kill -CONT ", first.cmd.Process.Pid))
	expect.OK(t, first.cmd.Process.Signal(syscall.SIGCONT))
	u.sh(0, "$RUN true")
}
