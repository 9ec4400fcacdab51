package intake

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"time"
)

// headerFactor is how many times their size headers can take once parsed, if they are many and short. Under TLS only
// their size can be seen, a record at a time.
const headerFactor = 24

type guardedListener struct {
	net.Listener
	in *Intake
}

// Accept returns a connection once it has a seat. Those behind it wait in the kernel's queue, in order.
func (l *guardedListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	addr, _ := netip.ParseAddrPort(accepted.RemoteAddr().String()) // Callers that have no IP address count as one.
	c := &conn{Conn: accepted, in: l.in, peer: addr.Addr().Unmap(), secured: l.in.secured, seats: map[*seat]bool{}}
	for began := time.Now(); !c.sit(time.Since(began) >= patience); {
		select {
		case <-l.in.freed:
		case <-time.After(grace / 10):
		}
	}
	if l.in.opts.AlsoTLS != nil {
		return &eitherConn{conn: c}, nil
	}
	return c, nil
}

// conn is a connection with a seat. Intake.mu guards seats and what follows.
type conn struct {
	net.Conn
	in   *Intake
	peer netip.Addr
	// secured, unread and records belong to the one goroutine that reads. unread has been taken from Conn, and comes first.
	secured bool
	unread  []byte
	records tlsRecords

	seats map[*seat]bool
	// idle is the connection's own seat, which it has while no request is in a handler.
	idle         *seat
	used, closed bool
	// dropped is its part of Intake.droppedBytes.
	dropped int64
}

// sit reports whether it found the new connection a seat. If it insists, any request may have to make way.
func (c *conn) sit(insist bool) bool {
	in := c.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closing {
		c.drop()
		return true
	}
	found := in.makeRoom() || insist && in.evict(func(*seat, time.Duration) int64 { return seatBytes })
	if found {
		c.idle = in.add(c, c.peer, true)
	}
	return found
}

func (c *conn) Read(p []byte) (n int, err error) {
	if len(c.unread) > 0 {
		n = copy(p, c.unread)
		c.unread = c.unread[n:]
	} else {
		n, err = c.Conn.Read(p)
	}
	memory := c.headerMemory(p[:n])
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	if c.idle != nil {
		c.in.grow(c.idle, c.idle.bytes+memory)
	}
	if c.closed { // The socket of a dropped connection closes a little later, and nothing more may be parsed meanwhile.
		return 0, net.ErrClosed
	}
	return n, err
}

// headerMemory estimates what the next bytes of the connection take if they are headers.
func (c *conn) headerMemory(p []byte) int64 {
	if c.secured {
		return int64(len(p) + headerFactor*c.records.completed(p))
	}
	return int64(2*len(p) + 2*valueBytes*bytes.Count(p, []byte{'\n'}))
}

// tlsRecords follows the framing of TLS, since nothing of a record is parsed until all of it has arrived.
type tlsRecords struct {
	header     []byte
	size, left int
}

// completed takes the next bytes of the stream, and returns the size of the records that end in them.
func (r *tlsRecords) completed(p []byte) (size int) {
	const headerSize = 5 // The last two are the length.
	for len(p) > 0 {
		if len(r.header) < headerSize {
			r.header, p = append(r.header, p[0]), p[1:]
			if len(r.header) < headerSize {
				continue
			}
			r.size = int(binary.BigEndian.Uint16(r.header[3:]))
			r.left = r.size
		}
		taken := min(r.left, len(p))
		r.left, p = r.left-taken, p[taken:]
		if r.left == 0 {
			size, r.header = size+r.size, r.header[:0]
		}
	}
	return size
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *conn) Close() error {
	c.in.mu.Lock()
	c.in.droppedBytes, c.dropped = c.in.droppedBytes-c.dropped, 0
	c.leave()
	c.in.mu.Unlock()
	return c.Conn.Close()
}

// leave gives up the connection's seats. It needs Intake.mu.
func (c *conn) leave() {
	c.closed, c.idle = true, nil
	for s := range c.seats {
		c.in.remove(s)
	}
	c.in.drained.Broadcast()
	select {
	case c.in.freed <- struct{}{}:
	default:
	}
}

// drop ends the connection against its client's will. It needs Intake.mu, under which it must not wait for the
// connection's readers as Close does.
func (c *conn) drop() {
	for s := range c.seats {
		c.dropped += s.bytes
		c.in.droppedBytes += s.bytes
	}
	c.leave()
	go c.Conn.Close() //nolint:errcheck // Nothing more is wanted of it.
}

// closeUnused closes the connections that have not sent a request yet, for which a shutdown would wait five seconds.
func (in *Intake) closeUnused() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closing = true
	for s := range in.seats {
		if !s.conn.used {
			s.conn.drop()
		}
	}
}

// discountHello counts a TLS client's first message at its own size, and not as headers. Otherwise a burst of honest
// handshakes would look like a hoard.
func discountHello(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if c, ok := hello.Conn.(*conn); ok {
		c.in.mu.Lock()
		defer c.in.mu.Unlock()
		if c.idle != nil {
			c.in.setBytes(c.idle, c.idle.bytes/headerFactor)
		}
	}
	return nil, nil //nolint:nilnil // The server's own config stays in force.
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	switch outer := c.(type) {
	case *tls.Conn:
		c = outer.NetConn()
	case *eitherConn:
		c = outer.conn
	}
	return context.WithValue(ctx, connKey{}, c)
}
