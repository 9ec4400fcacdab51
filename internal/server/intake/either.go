package intake

import (
	"crypto/tls"
	"io"
	"sync/atomic"
)

// handshakeRecord is the first byte of TLS. No HTTP request starts with it.
const handshakeRecord = 0x16

// eitherConn speaks TLS if its client starts with that, and is otherwise plain. It finds out in its first Read, so
// under the server's deadline for the headers, and with a seat that it can lose.
type eitherConn struct {
	*conn
	// known belongs to the one goroutine that reads.
	known bool
	inner atomic.Pointer[tls.Conn]
}

func (c *eitherConn) Read(p []byte) (int, error) {
	if !c.known {
		first := make([]byte, 1)
		if _, err := io.ReadFull(c.Conn, first); err != nil {
			return 0, err
		}
		c.known, c.unread, c.secured = true, first, first[0] == handshakeRecord
		if c.secured {
			c.inner.Store(tls.Server(c.conn, c.in.opts.AlsoTLS))
		}
	}
	return c.stream().Read(p)
}

func (c *eitherConn) Write(p []byte) (int, error) { return c.stream().Write(p) }

func (c *eitherConn) CloseWrite() error { return c.stream().CloseWrite() }

type halfCloser interface {
	io.ReadWriter
	CloseWrite() error
}

func (c *eitherConn) stream() halfCloser {
	if inner := c.inner.Load(); inner != nil {
		return inner
	}
	return c.conn
}
