package postgres

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/backends/backendtest"
	"github.com/jitissuer/jit-issuer/binding"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// BenchmarkCycle mints and revokes a login that may read one table, through this
// backend and through Vault, on one PostgreSQL. They take turns, so that other load
// on the machine falls on both.
func BenchmarkCycle(b *testing.B) {
	server := testenv.StartPostgresVersion(b, 18, "fsync=on")
	stack := vaulttest.StartOn(b, server, testenv.StartVault(b, testenv.VaultOnDisk))
	config := stack.Config(b)
	config.Database = nil // Vault is spared the trial login after each revocation, which we do not make either.
	viaVault, err := config.Open(b.Context(), backendtest.Env(b, time.Now))
	expect.OK(b, err)
	defer viaVault.Close()
	vaultCall := subject(vaulttest.Action(b, "role: "+vaulttest.Role), nil)
	s, directCall := newSite(b, server, shop, allOrders(b)), subject(allOrders(b), nil)
	standard := open(b, s.config)
	s.config.SCRAMIterations = 32
	quick := open(b, s.config)

	for _, mode := range []struct {
		name    string
		workers int
		direct  *backend
	}{{"serial", 1, standard}, {"concurrent", 8, standard}, {"serial, 32 iterations", 1, quick}, {"concurrent, 32 iterations", 8, quick}} {
		b.Run(mode.name, func(b *testing.B) {
			const round = 64
			cycles(b, mode.direct, directCall, mode.workers, round)
			cycles(b, viaVault, vaultCall, mode.workers, round)
			var ours, theirs time.Duration
			for b.Loop() {
				ours += cycles(b, mode.direct, directCall, mode.workers, round)
				theirs += cycles(b, viaVault, vaultCall, mode.workers, round)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N*round)/ours.Seconds(), "postgres-cycles/s")
			b.ReportMetric(float64(b.N*round)/theirs.Seconds(), "vault-cycles/s")
			b.ReportMetric(theirs.Seconds()/ours.Seconds(), "times")
		})
	}
}

// BenchmarkKill is the median time from the start of a revocation until the client of a running query has its error.
func BenchmarkKill(b *testing.B) {
	for _, major := range []int{15, 18} {
		server := testenv.StartPostgresVersion(b, major, "fsync=on")
		s := newSite(b, server, shop, allOrders(b))
		direct := open(b, s.config)
		s.config.ToolAddress = server.StartPgBouncer(b)
		for _, mode := range []struct {
			name    string
			through *backend
			first   string
		}{
			{"direct", direct, "SELECT 1"},
			{"PgBouncer", open(b, s.config), "SELECT 1"},
			{"full lock table", direct, "DO $$ BEGIN FOR i IN 1..1000000 LOOP PERFORM pg_advisory_lock(i); END LOOP; EXCEPTION WHEN out_of_memory THEN END $$"},
		} {
			b.Run(fmt.Sprint(major, "/", mode.name), func(b *testing.B) {
				var times []time.Duration
				for b.Loop() {
					cred := issue(b, mode.through, allOrders(b), nil)
					conn := connect(b, cred)
					expect.OK(b, run(conn, "SELECT pg_sleep(0); "+mode.first))
					outcome, revoked := start(conn, "SELECT pg_sleep(60)"), make(chan error)
					time.Sleep(20 * time.Millisecond) // Nobody can connect to look while the lock table is full.
					began := time.Now()
					go func() { revoked <- revoke(b, mode.through, cred) }()
					expect.Error(b, <-outcome, adminShutdown)
					times = append(times, time.Since(began))
					expect.OK(b, <-revoked)
				}
				slices.Sort(times)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(times[len(times)/2].Seconds()*1000, "ms/kill")
			})
		}
	}
}

// BenchmarkCrowded is the serial cycle beside 5,000 live logins.
func BenchmarkCrowded(b *testing.B) {
	for _, version := range []struct {
		name  string
		major int
	}{{"15", 15}, {"16", 16}, {"17", 17}, {"18", 18}} {
		b.Run(version.name, func(b *testing.B) {
			server := testenv.StartPostgresVersion(b, version.major, "fsync=on")
			direct, call := open(b, newSite(b, server, shop, ownOrders(b), allOrders(b)).config), subject(allOrders(b), binding.Args{})
			together(b, 8, 5000, func(int) error {
				_, err := direct.Issue(b.Context(), call.Request(b))
				return err
			})
			var minting time.Duration
			for b.Loop() {
				began := time.Now()
				_, cred := call.Issue(b, direct)
				minting += time.Since(began)
				expect.OK(b, revoke(b, direct, cred))
			}
			b.ReportMetric(minting.Seconds()*1000/float64(b.N), "ms/mint")
			b.ReportMetric((b.Elapsed()-minting).Seconds()*1000/float64(b.N), "ms/revoke")
		})
	}
}

func cycles(b *testing.B, through backends.Backend, call backendtest.Subject, workers, n int) time.Duration {
	began := time.Now()
	together(b, workers, n, func(int) error {
		cred, err := through.Issue(b.Context(), call.Request(b))
		if err != nil {
			return err
		}
		return revoke(b, through, cred)
	})
	return time.Since(began)
}

// together shares jobs 0 to n-1 between workers, and ends the test if one fails.
func together(t testing.TB, workers, n int, job func(int) error) {
	t.Helper()
	var next atomic.Int64
	var wg sync.WaitGroup
	errs := make([]error, workers)
	for w := range workers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n && errs[w] == nil; i = int(next.Add(1)) {
				errs[w] = job(i - 1)
			}
		})
	}
	wg.Wait()
	for _, err := range errs {
		expect.OK(t, err)
	}
}
