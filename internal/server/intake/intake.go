// Package intake bounds the memory that callers can make the server hold before it knows who they are.
//
// A connection or a request that waits for its client costs that client nothing, so refusing newcomers would let one
// client lock all others out. Instead, the newcomer gets the place of whoever has kept the server waiting longest with
// the most. A request that arrives promptly is in that state too briefly to be chosen.
//
// A large request that has arrived needs room in a budget until it is answered. A small one never does.
package intake

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/jitissuer/jit-issuer/internal/refusal"
	"github.com/jitissuer/jit-issuer/internal/throttle"
)

const (
	// seatBytes is roughly what a connection holds by itself: a goroutine and its buffers.
	seatBytes = 32 << 10
	// grace is how long a client may keep the server waiting before it can lose its seat to a newcomer.
	grace = 250 * time.Millisecond
	// patience is how long a newcomer waits for a seat before it takes that of a request which is being served.
	patience = time.Second
)

// Limits are the bounds of an Intake.
type Limits struct {
	// Seats bounds the connections. With HTTP/2, each request beyond a connection's first counts as one more.
	Seats int
	// WaitingBytes bounds the memory of requests that are still arriving.
	WaitingBytes int64
	// LargeBytes bounds the memory of large requests that have arrived. One address may have half.
	LargeBytes int64
}

// LimitsFor returns limits that leave room for so many requests in progress, and as many that wait.
func LimitsFor(concurrentRequests int) Limits {
	n := max(concurrentRequests, 1024)
	return Limits{Seats: 2 * n, WaitingBytes: int64(n) * (16 << 10), LargeBytes: int64(n) * (32 << 10)}
}

// Options says what an Intake guards.
type Options struct {
	Limits
	// Peer returns the address of a request's caller, who may be behind a proxy.
	Peer func(*http.Request) netip.Addr
	// OwnBudget reports whether the handler identifies the caller before it reads the body, and bounds that itself.
	OwnBudget func(*http.Request) bool
	// Refuse, if set, may write a refusal for load in the client's own form. It reports whether it has.
	Refuse func(w http.ResponseWriter, r *http.Request, status int, why *refusal.Error) bool
	// AlsoTLS, if set, has a server without a TLSConfig speak HTTP/1.1 over TLS to the clients that start a handshake.
	AlsoTLS *tls.Config
}

// Intake guards one http.Server.
type Intake struct {
	opts  Options
	large *throttle.Budget
	// secured is true if all connections speak TLS.
	secured bool
	// freed has a value if a seat may have become free.
	freed chan struct{}

	mu     sync.Mutex
	seats  map[*seat]bool
	byPeer map[netip.Addr]int
	// waitingBytes is the sum of the seats' bytes.
	waitingBytes int64
	// droppedBytes is what evicted connections hold until their goroutines have run and ended. drained is signalled
	// when it changes.
	droppedBytes int64
	drained      sync.Cond
	closing      bool
}

// seat stands for a request in its handler, or for a connection that has none. Intake.mu guards it.
type seat struct {
	conn  *conn
	peer  netip.Addr
	since time.Time
	// waiting is true while only the client can move things on: by sending a request, or by reading the reply.
	waiting bool
	// bytes estimates the memory of what has arrived of an unfinished request.
	bytes int64
}

// Guard sets server up to keep within the limits, and returns the listener that it must serve. The server's Handler,
// and its TLSConfig if it has one, must be set.
func Guard(server *http.Server, listener net.Listener, opts Options) net.Listener {
	in := &Intake{
		opts: opts, large: throttle.NewBudget(opts.LargeBytes/2, opts.LargeBytes), freed: make(chan struct{}, 1),
		seats: map[*seat]bool{}, byPeer: map[netip.Addr]int{}, secured: server.TLSConfig != nil,
	}
	in.drained.L = &in.mu
	server.Handler, server.ConnContext = in.handler(server.Handler), withConn
	// By default, each connection could buffer 1 MiB of bodies and a frame of as much.
	server.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerConnection: 64 << 10, MaxReceiveBufferPerStream: 64 << 10, MaxReadFrameSize: 16 << 10}
	if server.TLSConfig != nil {
		server.TLSConfig.GetConfigForClient = discountHello
	}
	if opts.AlsoTLS != nil {
		opts.AlsoTLS.GetConfigForClient = discountHello
	}
	server.RegisterOnShutdown(in.closeUnused)
	return &guardedListener{listener, in}
}

// The methods below need in.mu.

func (in *Intake) add(c *conn, peer netip.Addr, waiting bool) *seat {
	s := &seat{conn: c, peer: peer, since: time.Now(), waiting: waiting}
	in.seats[s], c.seats[s] = true, true
	in.byPeer[peer]++
	return s
}

// remove is safe to repeat.
func (in *Intake) remove(s *seat) {
	if !in.seats[s] {
		return
	}
	in.setBytes(s, 0)
	delete(in.seats, s)
	delete(s.conn.seats, s)
	in.byPeer[s.peer]--
	if in.byPeer[s.peer] == 0 {
		delete(in.byPeer, s.peer)
	}
}

// grow is setBytes for a reader. One that is about to hold much first waits for those evicted to let go, or on a busy
// processor they would pile up.
func (in *Intake) grow(s *seat, bytes int64) {
	for bytes > smallRequest && in.seats[s] && in.droppedBytes > in.opts.WaitingBytes/4 {
		in.drained.Wait()
	}
	in.setBytes(s, bytes)
}

// setBytes records what a seat holds, and closes connections until all fit.
func (in *Intake) setBytes(s *seat, bytes int64) {
	if !in.seats[s] {
		return
	}
	grew := bytes > s.bytes
	in.waitingBytes, s.bytes = in.waitingBytes+bytes-s.bytes, bytes
	for grew && in.waitingBytes > in.opts.WaitingBytes {
		in.evict(func(s *seat, _ time.Duration) int64 { return s.bytes })
	}
}

func (in *Intake) full() bool { return len(in.seats) >= in.opts.Seats }

// makeRoom reports whether a seat is free, if need be by taking it from a client that keeps the server waiting.
func (in *Intake) makeRoom() bool {
	return !in.full() || in.evict(func(s *seat, age time.Duration) int64 {
		if !s.waiting || age < grace {
			return 0
		}
		return seatBytes + s.bytes
	})
}

// evict closes the connection of the seat that scores highest by its weight, its age, and the seats of its address. It
// spares those without weight, and reports whether there was another.
func (in *Intake) evict(weigh func(s *seat, age time.Duration) int64) bool {
	var worst *seat
	now, highest := time.Now(), 0.0
	for s := range in.seats {
		age := now.Sub(s.since)
		if weight := weigh(s, age); weight > 0 {
			score := float64(weight) * float64(age+1) * float64(in.byPeer[s.peer])
			if score > highest {
				worst, highest = s, score
			}
		}
	}
	if worst != nil {
		worst.conn.drop()
	}
	return worst != nil
}
