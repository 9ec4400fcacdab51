package bench

import (
	"syscall"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// BenchmarkProfile has the server in this process, so that -cpuprofile sees it.
func BenchmarkProfile(b *testing.B) {
	b.Run("exchange", func(b *testing.B) { profile(b, "", nil) })
	b.Run("call", func(b *testing.B) { profile(b, "", release) })
	b.Run("postgres", func(b *testing.B) { profile(b, postgresStore(b), nil) })
}

func profile(b *testing.B, settings string, then followUp) {
	site := servertest.Start(b, servertest.Options{YAML: settings + "log_level: info\n" + noLimits + servertest.Mail, Policy: readPolicy})
	requests := exchanges(b, openTurns(b, site, "fleet:mailbot", 32), b.N, readThread, "")
	before := cpuTime(b)
	b.ResetTimer()
	r := drive(b, []string{site.Addr}, 32, requests, then)
	b.StopTimer()
	b.ReportMetric(r.perSecond, "calls/s")
	b.ReportMetric(float64((cpuTime(b)-before).Microseconds())/float64(b.N), "cpu-µs/op")
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
