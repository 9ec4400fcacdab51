package agents

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// stageVar tells the copies of the test program apart: one installs, with the network, and the next tests without.
const stageVar = "AGENT_TESTS_STAGE"

func TestMain(m *testing.M) {
	stage := os.Getenv(stageVar)
	if stage == "" && os.Geteuid() == 0 {
		os.Exit(runStages())
	}
	if stage == "test" {
		if err := loopbackUp(); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

func runStages() int {
	install := exec.Command("/proc/self/exe", "-test.run=^TestThePinnedProgramsAreInstalled$")
	install.Env = append(os.Environ(), stageVar+"=install")
	if out, err := install.CombinedOutput(); err != nil {
		fmt.Printf("%s%v\n", out, err)
		return 1
	}
	test := exec.Command("/proc/self/exe", os.Args[1:]...) //nolint:gosec // This program again.
	test.Env, test.Stdout, test.Stderr = append(os.Environ(), stageVar+"=test"), os.Stdout, os.Stderr
	test.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	if err := test.Run(); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// installed says where the tests' own programs are.
type installed struct {
	issuer, tmux string
	// path has the folders of the agents and of their tools.
	path []string
}

var (
	installing sync.Mutex
	programs   installed
)

func install(t *testing.T) installed {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Skip(t, "needs root, to make a network namespace and to become another user")
	}
	installing.Lock()
	defer installing.Unlock()
	if programs.issuer != "" {
		return programs
	}
	modules := filepath.Join(testenv.NPM(t, "@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"), "node_modules")
	node, err := exec.LookPath("node")
	expect.OK(t, err)
	// Claude Code's install script links its program into place.
	if out, err := exec.Command(node, filepath.Join(modules, "@anthropic-ai/claude-code/install.cjs")).CombinedOutput(); err != nil { //nolint:gosec // A pinned package.
		t.Fatalf("%v: %s", err, out)
	}
	testenv.Tool(t, "minio", "minio-server=2025.01.20.14.49.07")
	programs = installed{
		tmux: testenv.Tool(t, "tmux", "tmux"),
		path: []string{
			filepath.Join(modules, ".bin"), testenv.Conda(t, "postgresql=18.6"), "/usr/bin", "/bin", filepath.Dir(node), filepath.Dir(testenv.AWSCLI(t)),
		},
		issuer: testenv.Build(t, "./cmd/issuer"),
	}
	return programs
}

func TestThePinnedProgramsAreInstalled(t *testing.T) {
	for _, name := range []string{"claude", "codex"} {
		_, err := os.Stat(filepath.Join(install(t).path[0], name))
		expect.OK(t, err)
	}
}

// requireOnlyLoopback guards each start of an agent.
func requireOnlyLoopback(t *testing.T) {
	t.Helper()
	interfaces, err := net.Interfaces()
	expect.OK(t, err)
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			t.Fatalf("interface %s could lead off this machine", i.Name)
		}
	}
}
