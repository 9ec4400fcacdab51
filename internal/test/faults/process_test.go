package faults_test

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/faults"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// replica is one issuer process, and those that replace it. Only a scenario's own
// goroutine calls its methods.
type replica struct {
	*cluster
	program, config string
	// prefix, if set, is a command that runs the program in its own place.
	prefix []string
	link   *link
	// addr is nil while the replica is dead, paused or cut off.
	addr atomic.Pointer[string]

	cmd    *exec.Cmd
	orders io.Writer
	// reports is closed when the process exits.
	reports chan faults.Report
}

func (r *replica) start() {
	r.t.Helper()
	config := filepath.Join(r.site.Dir, r.config)
	if !r.stock {
		r.launch(config)
		r.addr.Store(new(r.hear("its start").Addr))
		return
	}
	addr := testenv.FreeAddr(r.t)
	r.launch("serve", "--config", config, "--listen", addr, "--log-level", "debug")
	r.await("a replica to listen", func() bool {
		if r.hasExited() {
			r.t.Fatal("a replica exited before its start")
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	r.addr.Store(&addr)
}

func (r *replica) launch(args ...string) {
	r.t.Helper()
	args = slices.Concat(r.prefix, []string{r.program}, args)
	cmd := exec.Command(args[0], args[1:]...) //nolint:gosec // The suite's own program.
	cmd.Env, cmd.Stderr = environment, logWriter{r.cluster}
	orders, err := cmd.StdinPipe()
	expect.OK(r.t, err)
	stdout, err := cmd.StdoutPipe()
	expect.OK(r.t, err)
	expect.OK(r.t, cmd.Start())
	reports := make(chan faults.Report, 1)
	r.cmd, r.orders, r.reports = cmd, orders, reports
	go func() {
		defer close(reports)
		for lines := json.NewDecoder(stdout); ; {
			var report faults.Report
			if lines.Decode(&report) != nil {
				r.addr.Store(nil)
				return
			}
			if report.Struck != nil {
				r.countFault(kindOf(*report.Struck))
			}
			if report.Struck == nil || !report.Struck.Unawaited {
				reports <- report
			}
		}
	}()
}

// hasExited is for a process that has no report to make.
func (r *replica) hasExited() bool {
	select {
	case _, alive := <-r.reports:
		return !alive
	default:
		return false
	}
}

func (r *replica) hear(what any) faults.Report {
	r.t.Helper()
	select {
	case report, alive := <-r.reports:
		if alive {
			return report
		}
		r.t.Fatalf("a replica exited before %v", what)
	case <-time.After(patience):
		r.t.Fatalf("a replica never got to %v", what)
	}
	return faults.Report{}
}

func (r *replica) tell(order faults.Order) {
	r.t.Helper()
	expect.OK(r.t, json.NewEncoder(r.orders).Encode(order))
}

// order returns once the replica has carried the order out.
func (r *replica) order(order faults.Order) faults.Report {
	r.t.Helper()
	r.tell(order)
	return r.hear(order)
}

// arm returns once the replica has a fault ready, which a Measure behind it shows.
// Nothing may reach the step meanwhile.
func (r *replica) arm(order faults.Order) {
	r.t.Helper()
	r.tell(order)
	r.order(faults.Order{Verb: faults.Measure})
}

// killAt has the replica kill itself at a step.
func (r *replica) killAt(step faults.Step, backend string) {
	r.t.Helper()
	r.order(faults.Order{Verb: faults.Kill, Step: step, Backend: backend})
	r.reap()
}

func (r *replica) kill() {
	if r.cmd != nil {
		r.addr.Store(nil)
		_ = r.cmd.Process.Kill() // reap sees if it had exited.
		r.reap()
	}
}

func (r *replica) reap() {
	if state := r.wait(); state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGKILL {
		r.t.Errorf("a replica ended by itself: %v", state)
	}
}

// wait returns how the process ended, once it has.
func (r *replica) wait() *os.ProcessState {
	for range r.reports {
	}
	_ = r.cmd.Wait() // The state says more.
	state := r.cmd.ProcessState
	r.cmd = nil
	return state
}

// pauseAt has the replica stop itself at a step. The requests that it has keep waiting.
func (r *replica) pauseAt(step faults.Step, backend string) (resume func()) {
	r.t.Helper()
	r.order(faults.Order{Verb: faults.Pause, Step: step, Backend: backend})
	return r.awaitPause()
}

// awaitPause is for a replica that has reported a Pause.
func (r *replica) awaitPause() (resume func()) {
	r.t.Helper()
	addr := r.addr.Swap(nil)
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(r.cmd.Process.Pid, &status, syscall.WUNTRACED, nil); err != nil || !status.Stopped() {
		r.t.Fatalf("the replica did not stop: %v, %v", status, err)
	}
	return func() {
		expect.OK(r.t, r.cmd.Process.Signal(syscall.SIGCONT))
		r.addr.Store(addr)
	}
}

type logWriter struct{ *cluster }

func (w logWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}
