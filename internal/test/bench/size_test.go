package bench

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/server"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/store/sqlstore"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

// fill takes n leases, in lots small enough that no proof grows stale.
func fill(b *testing.B, site *servertest.Site, holders []holder, n int, then followUp) {
	for ; n > 0; n -= 10_000 {
		drive(b, []string{site.Addr}, 64, exchanges(b, holders, min(n, 10_000), readThread, "15m"), then)
	}
}

// peakMemory reads a process's greatest resident size, which needs Linux.
func peakMemory(b *testing.B, p *testenv.Process) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	check(b, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	check(b, err)
	return kib / 1024
}

func BenchmarkMemory(b *testing.B) {
	program, site := testenv.Build(b, "./cmd/issuer"), mailSite(b, "", readPolicy)
	p := serveWith(b, program, site, site.Addr)
	fill(b, site, openTurns(b, site, "fleet:mailbot", 1000), 50_000, nil)
	peak := peakMemory(b, p)
	var restarts []time.Duration
	for range rounds {
		p.Stop(syscall.SIGKILL)
		start := time.Now()
		p = serveWith(b, program, site, site.Addr)
		restarts = append(restarts, time.Since(start))
	}
	report(b, "50,000 live leases: peak %.0f MiB, ready %.0f ms after kill -9", peak, medianOf(restarts, ms))
}

// BenchmarkTenTimes compares a new store with one of 500,000 live leases, over
// 15,000 in each session, 5 million audit records and 1,000 rules. It needs 8 GB of disk.
func BenchmarkTenTimes(b *testing.B) {
	var rules strings.Builder
	for n := range 998 {
		who := fmt.Sprintf(`Group::"corp:team-%d"`, n)
		if n%100 == 0 {
			who = `Group::"corp:support"` // Ten of the rules name the caller's group.
		}
		fmt.Fprintf(&rules, "permit (principal in %s, action == Action::\"thread.read\", resource) when { context.args.thread == \"%d\" };\n", who, n)
	}
	small, large := mailSite(b, "", readPolicy), mailSite(b, "", readPolicy+rules.String())
	padAudit(b, large, 4_500_000)
	serve(b, small, small.Addr)
	serve(b, large, large.Addr)
	holders := openTurns(b, large, "fleet:mailbot", 32)
	fill(b, large, holders, 500_000, nil)
	for _, load := range []struct{ connections, n int }{{32, 5000}, {1, 1000}} {
		b.Run(fmt.Sprint("conns=", load.connections), func(b *testing.B) {
			compare(b, load.connections, ours(b, "small", small, load.n, small.Addr),
				exchangesBy(b, "large", holders, load.n, large.Addr))
		})
	}
}

// padAudit writes past denials straight to the store, which is quicker than earning them.
func padAudit(b *testing.B, site *servertest.Site, records int) {
	const lot, perSession = 5000, 50
	cfg, err := site.Load()
	check(b, err)
	check(b, os.MkdirAll(string(cfg.DataDir), 0o700))
	st, err := sqlstore.OpenSQLite(b.Context(), server.SQLitePath(cfg))
	check(b, err)
	for range records / lot {
		check(b, st.Update(b.Context(), func(tx store.Tx) error {
			r := audit.Record{Time: time.Now(), Event: audit.Denied, Principal: "corp:bob", Agent: "fleet:mailbot", Action: "thread.forward", Reason: "outside_intent"}
			for n := range lot {
				if n%perSession == 0 {
					r.Session = binding.NewID('s', r.Time)
				}
				tx.Append(r)
			}
			return nil
		}))
	}
	check(b, st.Close())
}
