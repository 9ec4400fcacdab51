package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
)

// FreeAddr returns a loopback address that nothing listens on. No other test is given it until this one ends, and it
// lies below the ports that the kernel hands out. The next port is left free too, since Vault takes that.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", 12000+2*rand.IntN(10000)) //nolint:gosec // It is no secret.
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if l, err := net.Listen("tcp", address); err == nil {
			expect.OK(t, l.Close())
			return address
		}
	}
	t.Fatal("found no free port")
	return ""
}

// Eventually polls another process until check passes. The minute is a bound on
// a hang, not a test of speed.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Process is a server that a test started.
type Process struct {
	*os.Process
	log    string
	exited chan struct{}
}

// Start runs cmd until the test ends, and then sends it stop. Its output is shown
// if the test fails.
func Start(t testing.TB, cmd *exec.Cmd, stop os.Signal) *Process {
	t.Helper()
	p := &Process{log: filepath.Join(t.TempDir(), "output"), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	expect.OK(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	expect.OK(t, cmd.Start())
	p.Process = cmd.Process
	go func() {
		_ = cmd.Wait() // Being stopped is how a server ends.
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop(stop)
		if out := p.Output(); t.Failed() {
			t.Logf("%s ended with:\n%s", filepath.Base(cmd.Path), out[max(0, len(out)-2000):])
		}
	})
	return p
}

// Stop sends signal and waits for the exit, killing a process that lingers.
func (p *Process) Stop(signal os.Signal) {
	_ = p.Signal(signal) // It may have exited already.
	select {
	case <-p.exited:
	case <-time.After(20 * time.Second):
		_ = p.Kill()
		<-p.exited
	}
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	out, err := os.ReadFile(p.log)
	if err != nil {
		return fmt.Sprintf("(%v)", err)
	}
	return string(out)
}
