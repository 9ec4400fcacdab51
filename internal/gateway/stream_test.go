package gateway_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jitissuer/jit-issuer/client"
	"github.com/jitissuer/jit-issuer/internal/store"
	"github.com/jitissuer/jit-issuer/internal/test/expect"
	"github.com/jitissuer/jit-issuer/internal/test/servertest"
	"github.com/jitissuer/jit-issuer/internal/test/testenv"
)

var replyMiB = flag.Int("reply-mib", 64, "the size of the reply in TestMemoryStaysFlat")

// events sends server-sent events until the request ends.
func events(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		_, _ = io.WriteString(w, "data: "+time.Now().Format(time.RFC3339Nano)+"\n\n")
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

type stream struct{ *bufio.Reader }

func listen(t *testing.T, base string, lease *client.Lease, thread string) stream {
	t.Helper()
	resp := open(t, base, lease.Token.Reveal(), "GET /threads/"+thread, "") //nolint:bodyclose // At the test's end.
	t.Cleanup(func() { _ = resp.Body.Close() })
	s := stream{bufio.NewReader(resp.Body)}
	_, err := s.next()
	expect.OK(t, err)
	return s
}

// next returns when the upstream sent the next event.
func (s stream) next() (time.Time, error) {
	line, err := s.ReadString('\n')
	if err == nil {
		_, err = s.ReadString('\n')
	}
	if err != nil {
		return time.Time{}, err
	}
	return time.Parse(time.RFC3339Nano, strings.TrimSpace(strings.TrimPrefix(line, "data:")))
}

// isCut returns the time of the stream's last event.
func (s stream) isCut(t *testing.T) (last time.Time) {
	t.Helper()
	for began := time.Now(); time.Since(began) < 30*time.Second; {
		at, err := s.next()
		if err != nil {
			if !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("the stream ended with %v, and not as one that was cut", err)
			}
			return last
		}
		last = at
	}
	t.Fatal("the stream goes on")
	return last
}

func (s stream) reaches(t *testing.T, want time.Time) {
	t.Helper()
	for at := (time.Time{}); at.Before(want); {
		var err error
		at, err = s.next()
		expect.OK(t, err)
	}
}

func TestAStreamEndsWithItsLeaseOrTheServer(t *testing.T) {
	t.Parallel()
	w := start(t, inbox+readThread, events)
	base := w.URL + "/gateway/inbox"
	lease := w.thread(t, "1")
	revoked, sibling := listen(t, base, lease, "1"), listen(t, base, w.thread(t, "2"), "2")
	short, err := w.turn.Acquire(t.Context(), client.Call{Action: "thread.read", Args: client.Args{"thread": "3"}, TTL: 4 * time.Second})
	expect.OK(t, err)
	expiring := listen(t, base, short, "3")

	servertest.Release(t, lease)
	reported := time.Now()
	if last := revoked.isCut(t); last.After(reported) {
		t.Errorf("an event passed %v after the release", last.Sub(reported))
	}
	if last := expiring.isCut(t); last.After(short.ValidUntil) {
		t.Errorf("an event passed %v after valid_until", last.Sub(short.ValidUntil))
	}
	// This is past the sibling's first hold.
	sibling.reaches(t, time.Now().Add(200*time.Millisecond))
	w.Stop()
	sibling.isCut(t)
	if strings.Contains(w.Log(), "outlasted the shutdown") {
		t.Error("the stream held the shutdown up")
	}
}

func TestAnEventDoesNotWaitForTheNext(t *testing.T) {
	w := start(t, inbox+readThread, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "data: "+mailSecret[:9]+"\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	resp := open(t, w.URL+"/gateway/inbox", w.thread(t, "1").Token.Reveal(), "GET /threads/1", "")
	defer resp.Body.Close()
	want := "data: " + mailSecret[:9] + "\n\n"
	got := make([]byte, len(want))
	if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnAgentThatStopsReadingDoesNotDelayRevocation(t *testing.T) {
	var written atomic.Int64
	w := start(t, inbox+readThread, func(w http.ResponseWriter, _ *http.Request) {
		for block, err := make([]byte, 1<<20), error(nil); err == nil; written.Add(1) {
			_, err = w.Write(block)
		}
	})
	lease := w.thread(t, "1")
	resp := open(t, lease.Connection["url"], lease.Token.Reveal(), "GET /threads/1", "")
	defer resp.Body.Close()
	for last := int64(-1); last != written.Load(); time.Sleep(100 * time.Millisecond) {
		last = written.Load()
	}
	expect.OK(t, lease.Release(t.Context())) // Only one try, or the serving lock's lapse would pass for the end.
	if _, err := io.Copy(io.Discard, resp.Body); err == nil {
		t.Error("the reply looks complete")
	}
}

// bystander never revokes, so that the other replica must.
type bystander struct{ failingStore }

func (bystander) Claim(context.Context, string, time.Time, time.Time, int) ([]*store.Lease, error) {
	return nil, nil
}

func TestTwoReplicas(t *testing.T) {
	t.Parallel()
	pg := testenv.StartPostgres(t)
	u := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/count" {
			events(w, r)
		}
	})
	yaml := "store: " + pg.URL(pg.NewDatabase(t)) + "\ndata_dir: " + t.TempDir() + "/data\n" + inbox +
		strings.Replace(readThread, "[{name: thread.read", "[{name: count, backend: inbox, grant: {method: POST, path: /count, max_uses: 3}}, {name: thread.read", 1)
	first := servertest.Start(t, options(u.URL, yaml))
	var down atomic.Bool
	opts := options(u.URL, yaml)
	opts.Server.WrapStore = func(s store.Store) store.Store { return bystander{failingStore{s, &down}} }
	bases := []string{first.URL + "/gateway/inbox", servertest.Start(t, opts).URL + "/gateway/inbox"}

	t.Run("max_uses is shared", func(t *testing.T) {
		_, turn := first.Turn(t, nil)
		token := acquire(t, turn, "count", nil).Token.Reveal()
		var wg sync.WaitGroup
		for i := range 12 {
			wg.Go(func() { sendTo(t, bases[i%2], token, "POST /count", "") })
		}
		if wg.Wait(); len(u.take()) != 3 {
			t.Error("the upstream did not get 3 requests")
		}
	})
	for name, cutOff := range map[string]bool{"revocation cuts the other's stream": false, "even if the other has lost the store": true} {
		t.Run(name, func(t *testing.T) {
			session, turn := first.Turn(t, nil)
			_, otherTurn := first.Turn(t, nil)
			revoked := listen(t, bases[1], acquire(t, turn, "thread.read", client.Args{"thread": "1"}), "1")
			sibling := listen(t, bases[0], acquire(t, otherTurn, "thread.read", client.Args{"thread": "2"}), "2")
			down.Store(cutOff)
			defer down.Store(false)
			receipt, err := session.Complete(t.Context())
			reported := time.Now()
			if err != nil || len(receipt.Leases) != 1 || receipt.Leases[0].State != "ended" {
				t.Fatal(receipt, err)
			}
			if last := revoked.isCut(t); last.After(reported) {
				t.Errorf("an event passed %v after the receipt", last.Sub(reported))
			}
			sibling.reaches(t, time.Now())
		})
	}
}

func TestMemoryStaysFlat(t *testing.T) {
	block := []byte(strings.Repeat("the-quick-brown-fox-jumps-over-a", 1<<15))
	w := start(t, inbox+readThread, func(w http.ResponseWriter, _ *http.Request) {
		for range *replyMiB {
			_, _ = w.Write(block)
		}
	})
	lease := w.thread(t, "1")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	resp := open(t, lease.Connection["url"], lease.Token.Reveal(), "GET /threads/1", "")
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	runtime.ReadMemStats(&after)
	allocated := after.TotalAlloc - before.TotalAlloc
	t.Logf("%d MiB passed, and the whole process allocated %d KiB", n>>20, allocated>>10)
	if err != nil || n != int64(*replyMiB)<<20 || allocated > 16<<20 {
		t.Errorf("got %d bytes and %v", n, err)
	}
}

// BenchmarkAddedLatency alternates between the two ways, so that both see the same machine.
func BenchmarkAddedLatency(b *testing.B) {
	w := start(b, inbox+readThread, nil)
	lease := w.thread(b, "42")
	timed := func(base, token string) time.Duration {
		began := time.Now()
		sendTo(b, base, token, "GET /threads/42", "").is(b, 200, "")
		return time.Since(began)
	}
	var direct, through []time.Duration
	for b.Loop() {
		direct = append(direct, timed(w.upstream.URL, mailSecret))
		through = append(through, timed(lease.Connection["url"], lease.Token.Reveal()))
		w.upstream.take()
	}
	reportAdded(b, direct, through)
}

// reportAdded reports the median of the direct requests, and what going through the issuer adds to it.
func reportAdded(b *testing.B, direct, through []time.Duration) {
	median := func(all []time.Duration) float64 {
		return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() * 1000
	}
	b.ReportMetric(median(direct), "direct-ms")
	b.ReportMetric(median(through)-median(direct), "added-ms")
}
