package git_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// startProcess is start with the issuer as a process of its own, whose memory can be told from the test's.
func startProcess(b *testing.B) (*world, *testenv.Process) {
	w := &world{forge: testenv.StartGitea(b)}
	w.Site = servertest.New(b, options(w.forge, config))
	issuer := w.StartProcess(b, syscall.SIGTERM)
	_, w.turn = w.Turn(b, nil)
	return w, issuer
}

// BenchmarkSmallPush pushes one commit at a time, by turns directly and through the gateway, and compares the medians.
func BenchmarkSmallPush(b *testing.B) {
	w, _ := startProcess(b)
	for _, action := range []string{"push", "guarded"} {
		b.Run(action, func(b *testing.B) {
			r := w.newRepo(b)
			lease := r.lease(action)
			urls := []string{withPassword(w.forge.URL, w.forge.Token), withPassword(lease.Connection["url"], lease.Token.Reveal())}
			times := make([][]time.Duration, len(urls))
			for b.Loop() {
				for i, url := range urls {
					r.local("commit src/a.go")
					time.Sleep(100 * time.Millisecond) // Gitea works on after a push, which would slow the next.
					began := time.Now()
					r.local("git push -q " + url + "/" + r.name + ".git HEAD:refs/heads/agent/a")
					times[i] = append(times[i], time.Since(began))
				}
			}
			median := func(i int) float64 { return slices.Sorted(slices.Values(times[i]))[len(times[i])/2].Seconds() * 1000 }
			b.ReportMetric(median(0), "direct-ms")
			b.ReportMetric(median(1)-median(0), "added-ms")
		})
	}
}

// BenchmarkLargeRepository pushes and clones 500 MB, and reports the issuer's peak memory.
func BenchmarkLargeRepository(b *testing.B) {
	for name, files := range map[string]string{
		"one file":      "head -c 500000000 /dev/urandom >big",
		"100,000 files": "for i in $(seq 100); do mkdir d$i; head -c 5000000 /dev/urandom | split -b 5000 -a 3 - d$i/; done",
	} {
		b.Run(name, func(b *testing.B) {
			w, issuer := startProcess(b)
			for b.Loop() {
				r := w.newRepo(b)
				r.local("git config core.compression 0; git config gc.auto 0; git config pack.window 0; " + files + "; commit b")
				r.allowed("guarded", "git push -q origin HEAD:agent/large")
				r.allowed("fetch", "git clone -q --bare $URL ../again; git -C ../again cat-file -e "+r.id("HEAD"))
			}
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", issuer.Pid))
			expect.OK(b, err)
			var peak float64
			_, rest, _ := strings.Cut(string(status), "VmHWM:")
			_, err = fmt.Sscan(rest, &peak)
			expect.OK(b, err)
			b.ReportMetric(peak/1024, "peak-MiB")
		})
	}
}
