package confine

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

func isolated(t *testing.T, policy Policy, serve func(*Network) error) checker {
	t.Helper()
	if err := CheckIsolation(); err != nil {
		testenv.Skip(t, "%v", err)
	}
	policy.ServeNetwork = func(n *Network) error {
		t.Cleanup(func() { _ = n.Close() })
		return serve(n)
	}
	return confined(t, abiTCP, policy)
}

func serveNothing(*Network) error { return nil }

func TestANetworkHasOnlyWhatIsServedInIt(t *testing.T) {
	outside := listen(t, "tcp", "127.0.0.1:0").String()
	c := isolated(t, Policy{}, func(n *Network) error {
		for _, address := range []string{"127.0.0.9:80", "[2001:db8::7]:80"} {
			listener, err := n.Listen(netip.MustParseAddrPort(address))
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = listener.Close() })
		}
		return nil
	})
	// The script stops before the second address unless it is in the namespace.
	c.allows("$SELF connect tcp 127.0.0.9:80; $SELF connect tcp [2001:db8::7]:80")
	c.refuses("refused", "$SELF connect tcp "+outside, "$SELF connect multipath "+outside, "$SELF connect tcp 127.0.0.8:80")
	c.refuses("not permitted", "$SELF connect ip4:icmp 127.0.0.1")
	c.refuses("not supported", "$SELF socket vsock")
}

func TestANetworkNeedsNoLandlock(t *testing.T) {
	outside := listen(t, "tcp", "127.0.0.1:0").String()
	policy := isolated(t, Policy{LimitPorts: true}, serveNothing).plan.policy
	for _, abi := range []int{0, abiTruncate} {
		plan, err := prepare(policy, abi)
		expect.OK(t, err)
		checker{t, plan}.refuses("refused", "$SELF connect tcp "+outside)
		if slices.ContainsFunc(plan.Gaps, func(gap Gap) bool { return gap.Name == "network" || gap.Name == HostsGap }) {
			t.Errorf("version %d has the gaps %v", abi, plan.Gaps)
		}
	}
}

func TestANetworkHasRoomForAStatedNumberOfListeners(t *testing.T) {
	opened := uint16(0)
	c := isolated(t, Policy{}, func(n *Network) error {
		for ; ; opened++ {
			listener, err := n.Listen(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), opened+1))
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = listener.Close() })
		}
	})
	if err := c.plan.Start(exec.Command("true")); !errors.Is(err, ErrIsolation) || !strings.Contains(err.Error(), "at most 240") || opened != maxIPv4Listeners {
		t.Errorf("after %d listeners: %v", opened, err)
	}
}

func TestTheTrampolineBecomesTheProgram(t *testing.T) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	expect.OK(t, err)
	defer master.Close()
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	expect.OK(t, errors.Join(err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	expect.OK(t, err)
	defer terminal.Close()
	r, w, err := os.Pipe()
	expect.OK(t, err)
	defer r.Close()

	cmd := exec.Command("sh", "-ec", `: </dev/tty; echo $0 $$ $(cut -d' ' -f6 /proc/$$/stat) >&4`, "not\xffUTF-8")
	cmd.Stdin, cmd.ExtraFiles, cmd.SysProcAttr = terminal, []*os.File{nil, w}, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	expect.OK(t, errors.Join(isolated(t, Policy{}, serveNothing).plan.Start(cmd), w.Close()))
	out, err := io.ReadAll(r)
	expect.OK(t, errors.Join(err, cmd.Wait()))
	if want := fmt.Sprintf("not\xffUTF-8 %d %[1]d\n", cmd.Process.Pid); string(out) != want || cmd.Args[0] != "sh" {
		t.Errorf("%v printed %q, want %q", cmd.Args, out, want)
	}
}

func TestAFailedSetUpStartsNothing(t *testing.T) {
	tree(t)
	cmd := exec.Command("touch", "started")
	cmd.Env = []string{"TMPDIR=/no/such/folder"}
	err := isolated(t, Policy{Write: []string{"."}}, serveNothing).plan.Start(cmd)
	if _, absent := os.Stat("started"); !errors.Is(err, ErrIsolation) || !strings.Contains(err.Error(), "/no/such/folder") || absent == nil {
		t.Errorf("got %v, and the program's file: %v", err, absent)
	}
}

func TestCodexsDaemonCountsAsPowerful(t *testing.T) {
	daemon := fmt.Sprint("codex-daemon-", os.Getuid())
	for _, socket := range []string{daemon, daemon + "/control.sock"} {
		dir := tree(t)
		t.Setenv("TMPDIR", dir)
		if socket != daemon {
			expect.OK(t, os.Mkdir(daemon, 0o700))
		}
		listen(t, "unix", socket)
		listen(t, "unix", "other")
		if got := dangerousSockets(); !slices.Contains(got, dir+"/"+socket) || slices.Contains(got, dir+"/other") {
			t.Errorf("found %v", got)
		}
	}
}
