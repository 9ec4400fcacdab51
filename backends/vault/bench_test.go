package vault_test

import (
	"slices"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/backends"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
	"github.com/jitissuer/jit-issuer/internal/test/vaulttest"
)

// BenchmarkLease reports medians on durable servers: a mint, the time from Revoke
// to the death of a running query, and the whole of Revoke.
func BenchmarkLease(b *testing.B) {
	b.Run("postgres", func(b *testing.B) {
		s := stack{vaulttest.StartOn(b, testenv.StartPostgresVersion(b, 18, "fsync=on"), testenv.StartVault(b, testenv.VaultOnDisk))}
		measureLeases(b, open(b, s.Config(b)), s.startQuery)
	})
	for _, engine := range vaulttest.MySQLEngines {
		b.Run(engine, func(b *testing.B) {
			s := mysqlStack{vaulttest.StartMySQLOn(b, testenv.StartMySQL(b, engine), testenv.StartVault(b, testenv.VaultOnDisk))}
			measureLeases(b, open(b, s.Config(b)), s.startQuery)
		})
	}
}

func measureLeases(b *testing.B, backend backends.Backend, startQuery func(testing.TB, backends.Credential) <-chan error) {
	times := map[string][]time.Duration{}
	for b.Loop() {
		start := time.Now()
		cred := issue(b, backend, vaulttest.Role)
		times["mint"] = append(times["mint"], time.Since(start))
		running, killed := startQuery(b, cred), make(chan time.Time)
		go func() {
			if <-running == nil {
				b.Error("the query ran to its end")
			}
			killed <- time.Now()
		}()
		start = time.Now()
		wantCaveat(b, mustRevoke(b, backend, cred.Handle, backends.Verified), "")
		times["revoke"] = append(times["revoke"], time.Since(start))
		times["kill"] = append(times["kill"], (<-killed).Sub(start))
	}
	for name, samples := range times {
		slices.Sort(samples)
		b.ReportMetric(samples[len(samples)/2].Seconds()*1000, name+"-ms")
	}
}
