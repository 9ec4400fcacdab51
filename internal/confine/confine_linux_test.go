package confine

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// TestMain lets the test binary stand in for a tool.
func TestMain(m *testing.M) {
	var err error
	switch {
	case len(os.Args) == 4 && os.Args[1] == "connect":
		err = connect(os.Args[2], os.Args[3])
	case len(os.Args) == 3 && os.Args[1] == "ioctl":
		err = unix.IoctlSetPointerInt(0, map[string]uint{"type": unix.TIOCSTI, "size": unix.TIOCGWINSZ}[os.Args[2]], 0)
	case len(os.Args) == 3 && os.Args[1] == "socket" && os.Args[2] == "vsock":
		_, err = unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func connect(network, address string) error {
	var dialer net.Dialer
	dialer.SetMultipathTCP(network == "multipath")
	if network == "fastopen" {
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
		port, _ := strconv.Atoi(strings.TrimPrefix(address, "127.0.0.1:"))
		return errors.Join(err, unix.Sendto(fd, []byte("x"), unix.MSG_FASTOPEN, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port}))
	}
	_, err := dialer.Dial(strings.Replace(network, "multipath", "tcp", 1), address)
	return err
}

// tree makes files, each holding its name, in a new working folder.
func tree(t *testing.T, names ...string) string {
	t.Helper()
	dir := RealPath(t.TempDir())
	t.Chdir(dir)
	for _, name := range names {
		expect.OK(t, os.MkdirAll(filepath.Dir(name), 0o700))
		expect.OK(t, os.WriteFile(name, []byte(name), 0o600))
	}
	return dir
}

// checker runs scripts under a plan.
type checker struct {
	*testing.T
	plan *Plan
}

func confined(t *testing.T, abi int, policy Policy) checker {
	t.Helper()
	if kernelABI() < abi {
		t.Skipf("needs Landlock version %d", abi)
	}
	self, err := os.Executable()
	expect.OK(t, err)
	t.Setenv("SELF", self)
	policy.Read = append(policy.Read, self)
	plan, err := Prepare(policy)
	expect.OK(t, err)
	return checker{t, plan}
}

func (c checker) run(script string) (string, error) {
	var out strings.Builder
	cmd := exec.Command("sh", "-ec", script) //nolint:gosec // The test's own script.
	cmd.Stdout, cmd.Stderr = &out, &out
	expect.OK(c.T, c.plan.Start(cmd))
	err := cmd.Wait()
	return out.String(), err
}

func (c checker) allows(scripts ...string) {
	c.Helper()
	for _, script := range scripts {
		if out, err := c.run(script); err != nil {
			c.Errorf("%s: %v: %s", script, err, out)
		}
	}
}

func (c checker) refuses(why string, scripts ...string) {
	c.Helper()
	for _, script := range scripts {
		if out, err := c.run(script); err == nil || !strings.Contains(strings.ToLower(out), why) {
			c.Errorf("%s: want %q, got %v: %s", script, why, err, out)
		}
	}
}

const denied = "permission denied"

func TestLandlockIsHere(t *testing.T) {
	if kernelABI() < abiTCP {
		testenv.Skip(t, "confinement needs Linux 6.7 or later, with Landlock")
	}
	confined(t, abiTCP, Policy{}).refuses(denied, "ls /var")
}

func TestOnlyWhatIsGrantedIsReachable(t *testing.T) {
	tree(t, "work/a", "docs/b", "other/c")
	expect.OK(t, os.Symlink("../other/c", "work/link"))
	c := confined(t, abiTruncate, Policy{Read: []string{"docs"}, Write: []string{"work"}})
	c.allows("cat work/a docs/b /etc/passwd >/dev/null", "mkdir work/d; echo x >work/d/e; mv work/d/e work/f; rm work/f", "echo x >/dev/stdout")
	c.refuses(denied, "cat other/c", "ls other", "cat work/link", "echo x >docs/b", "touch new", "truncate -s0 other/c")
	if text, err := os.ReadFile("other/c"); err != nil || string(text) != "other/c" {
		t.Errorf("this process read %q, %v", text, err)
	}
}

func TestASecretInsideAGrantedFolder(t *testing.T) {
	dir := tree(t, "notes", "src/a", "conf/key", "conf/readme", "data/db", "dotfiles/id", "dotfiles/vimrc", "ssh/config")
	expect.OK(t, errors.Join(os.Symlink("conf/key", "alias"), os.Symlink("../dotfiles/id", "ssh/id"), os.Symlink("data", "state")))
	c := confined(t, abiTruncate, Policy{Write: []string{"."}, Hide: []string{"conf/key", "state", "ssh", "later", os.DevNull}})
	expect.OK(t, os.WriteFile("later", nil, 0o600))
	c.allows("ls . conf", "cat notes conf/readme dotfiles/vimrc", "echo more >>notes", "touch src/b; ln src/b src/c; rm src/a", ": >/dev/null")
	c.refuses(denied, "cat conf/key", "cat alias", "cat data/db", "cat dotfiles/id", "cat later", "echo x >conf/key", "rm conf/key", "rm state", "mv conf src/", "touch new")
	c.refuses("link", "ln conf/key src/key")
	if want := []RestrictedFolder{{dir, filepath.Join(dir, "conf/key")}}; !slices.Equal(c.plan.Restricted, want) {
		t.Errorf("restricted: %v", c.plan.Restricted)
	}
	if _, err := Prepare(Policy{Write: []string{"data/db"}, Hide: []string{"state"}}); err == nil {
		t.Error("a hidden path was granted")
	}
}

func TestTheParentIsOutOfReach(t *testing.T) {
	tree(t, "key")
	fd, err := unix.Open("key", unix.O_RDONLY, 0) // As if inherited: it is not closed on exec.
	expect.OK(t, err)
	defer unix.Close(fd)
	c := confined(t, abiScopes, Policy{})
	c.allows("cat /proc/self/environ /proc/self/maps /proc/$PPID/status", "sleep 60 & kill $!")
	c.refuses(denied, "cat /proc/$PPID/environ", "cat /proc/$PPID/mem", "cat /proc/$PPID/maps", "cat /proc/$PPID/cwd/key", fmt.Sprint("cat /proc/$PPID/fd/", fd))
	c.refuses("no such file", fmt.Sprint("ls /proc/self/fd/", fd))
	c.refuses("not permitted", "kill -0 $PPID")
}

// Standard input is /dev/null, which refuses in its own words whatever the filter lets by.
func TestTypingIntoATerminalIsFiltered(t *testing.T) {
	c := confined(t, abiTCP, Policy{})
	c.refuses("inappropriate ioctl", "$SELF ioctl size")
	c.refuses("input/output error", "$SELF ioctl type")
}

func listen(t *testing.T, network, address string) net.Addr {
	t.Helper()
	l, err := net.Listen(network, address)
	expect.OK(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l.Addr()
}

func TestOnlyTheGivenPortsAreReachable(t *testing.T) {
	backend, other := listen(t, "tcp", "127.0.0.1:0").(*net.TCPAddr), listen(t, "tcp", "127.0.0.1:0").String()
	c := confined(t, abiTCP, Policy{LimitPorts: true})
	c.plan.AllowPorts(backend.AddrPort().Port())
	c.allows("$SELF connect tcp "+backend.String(), "$SELF connect multipath "+backend.String())
	c.refuses(denied, "$SELF connect tcp "+other, "$SELF connect multipath "+other)
	c.refuses("not supported", "$SELF connect fastopen "+other)
	if kernelABI() >= abiUDP {
		c.refuses(denied, "$SELF connect udp "+other)
	}
	confined(t, abiTCP, Policy{}).allows("$SELF connect tcp "+other, "$SELF connect udp "+other)
}

func TestOnlyGrantedSocketsAreReachable(t *testing.T) {
	tree(t, "work/a")
	abstract := fmt.Sprint("@confine-test-", os.Getpid())
	for _, address := range []string{"work/socket", "agent", abstract} {
		listen(t, "unix", address)
	}
	c := confined(t, abiSockets, Policy{Write: []string{"work"}})
	c.allows("$SELF connect unix work/socket")
	c.refuses(denied, "$SELF connect unix agent")
	c.refuses("not permitted", "$SELF connect unix "+abstract)
}

func TestTerminalMultiplexersCountAsPowerful(t *testing.T) {
	dir := tree(t, "plain")
	listen(t, "unix", "session")
	t.Setenv("SCREENDIR", dir)
	t.Setenv("TMUX", "session,1,0")
	if got := dangerousSockets(); !slices.Contains(got, "session") || !slices.Contains(got, dir+"/session") || slices.Contains(got, dir+"/plain") {
		t.Errorf("found %v", got)
	}
}

func TestGapsSayWhatStaysReachable(t *testing.T) {
	dir := tree(t, "key", "token")
	expect.OK(t, os.Link("token", "copy"))
	t.Setenv("SSH_AUTH_SOCK", listen(t, "unix", "agent").String())
	for abi, want := range map[int]string{0: "files network", 2: "truncate network sockets", 3: "network sockets", 8: "sockets", 9: ""} {
		plan, err := prepare(Policy{Write: []string{"."}, Hide: []string{"key"}, LimitPorts: true}, abi)
		expect.OK(t, err)
		var names []string
		for _, gap := range plan.Gaps {
			names = append(names, gap.Name)
			if mention := map[string]string{"files": dir + "/key", "truncate": dir + "/key", "sockets": "agent"}[gap.Name]; !strings.Contains(gap.Text, mention) {
				t.Errorf("%s does not mention %s", gap.Text, mention)
			}
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("version %d has the gaps %q, want %q", abi, got, want)
		}
	}
	plan, err := prepare(Policy{Hide: []string{"token"}}, abiSockets)
	if err != nil || len(plan.Gaps) != 1 || !strings.Contains(plan.Gaps[0].Text, dir+"/token through another hard link") {
		t.Errorf("got %v, %v", plan.Gaps, err)
	}
}

func TestEveryVersionOfLandlockHidesFiles(t *testing.T) {
	tree(t, "key", "notes")
	for abi := 1; abi <= kernelABI(); abi++ {
		plan, err := prepare(Policy{Write: []string{"."}, Hide: []string{"key"}, LimitPorts: true}, abi)
		expect.OK(t, err)
		plan.AllowPorts(443)
		checker{t, plan}.allows("cat notes")
		checker{t, plan}.refuses(denied, "cat key")
	}
}
