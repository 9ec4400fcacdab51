package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/internal/api"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
)

// BenchmarkRevokeAgent times an admin's revocation of 100,000 leases in so many sessions, while that agent hammers
// the issuer from 32 connections, and another keeps asking.
func BenchmarkRevokeAgent(b *testing.B) {
	for _, sessions := range []int{10_000, 10} {
		b.Run(fmt.Sprint("sqlite/", sessions), func(b *testing.B) { revokeAgent(b, mailSite(b, "", readPolicy), sessions) })
		b.Run(fmt.Sprint("postgres/", sessions), func(b *testing.B) { revokeAgent(b, postgresSite(b), sessions) })
	}
}

func revokeAgent(b *testing.B, site *servertest.Site, sessions int) {
	const leases, agent = 100_000, "fleet:rogue"
	serve(b, site, site.Addr)
	other, holders := openTurns(b, site, "fleet:other", 1), openTurns(b, site, agent, sessions)
	var samples []api.Secret
	var replies atomic.Int64
	var mu sync.Mutex
	fill(b, site, holders, leases, func(reply []byte) []byte {
		if replies.Add(1)%499 == 0 {
			var issued api.Exchanged
			check(b, json.Unmarshal(reply, &issued))
			mu.Lock()
			defer mu.Unlock()
			samples = append(samples, issued.AccessToken)
		}
		return nil
	})
	revoke := func(wait string) int {
		return site.Admin(b, http.MethodPost, "/v1/admin/revocations?wait="+wait, api.Revoke{Agent: agent, Reason: "a benchmark"}, nil)
	}
	stopHammering := hammer(b, site, exchanges(b, holders, 20_000, readThread, "15m"))
	time.Sleep(500 * time.Millisecond)
	stopAsking := keepAsking(b, site, other)

	start, settled := time.Now(), make(chan time.Duration)
	go func() {
		for revoke("60s") != http.StatusOK {
			b.Log("the receipt has not settled yet")
		}
		settled <- time.Since(start)
	}()
	// One commit stops them all, so the first refusal marks it. The sweep has not reached the newest lease by then.
	slices.Reverse(samples)
	for site.Active(b, samples[0].Value) {
		time.Sleep(time.Millisecond)
	}
	refused := time.Since(start)
	for n, token := range samples {
		if site.Active(b, token.Value) {
			b.Fatalf("sample %d outlived the first", n)
		}
	}
	ended, waits, hammered := <-settled, stopAsking(), stopHammering()
	report(b, "refused after %.0f ms, receipt settled after %.1f s; another agent's %d waits: median %.0f, p99 %.0f, longest %.0f ms; %d requests of the revoked",
		ms(refused), ended.Seconds(), len(waits), ms(waits[len(waits)/2]), ms(waits[len(waits)*99/100]), ms(waits[len(waits)-1]), hammered)
}

// hammer sends the requests from 32 connections, round and round, until stop, which returns how many it sent.
func hammer(b *testing.B, site *servertest.Site, requests [][]byte) (stop func() int64) {
	var sent atomic.Int64
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for range 32 {
		send := sender(dial(b, site.Addr))
		wg.Go(func() {
			for !stopped.Load() {
				_, _ = send(requests[sent.Add(1)%int64(len(requests))]) // It is refused.
			}
		})
	}
	return func() int64 {
		stopped.Store(true)
		wg.Wait()
		return sent.Load()
	}
}

// keepAsking exchanges every 10 ms until stop, which returns how long each took, shortest first.
func keepAsking(b *testing.B, site *servertest.Site, holders []holder) (stop func() []time.Duration) {
	send, result := sender(dial(b, site.Addr)), make(chan []time.Duration)
	go func() {
		var waits []time.Duration
		for {
			request := exchanges(b, holders, 1, readThread, "")[0]
			start := time.Now()
			_, err := send(request)
			check(b, err)
			waits = append(waits, time.Since(start))
			select {
			case result <- waits:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() []time.Duration { return slices.Sorted(slices.Values(<-result)) }
}
