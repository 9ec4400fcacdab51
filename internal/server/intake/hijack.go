package intake

import (
	"bufio"
	"errors"
	"net"
	"net/http"
)

// Hijack hands the connection to a handler, which must close it before it returns. Until then the request has its seat.
func (w *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	taken, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	return &hijacked{taken, w.req}, buffered, nil
}

// hijacked notes, as reply does, when a request waits for its client to read. A quiet connection is being served, like
// a stream with no event.
type hijacked struct {
	net.Conn
	req *request
}

func (c *hijacked) Write(p []byte) (int, error) {
	c.req.beginWrite()
	defer c.req.stall(-1)
	return c.Conn.Write(p)
}

func (c *hijacked) CloseWrite() error {
	if half, ok := c.Conn.(halfCloser); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// Close skips the last message of TLS, for which a client that does not read could keep it waiting.
func (c *hijacked) Close() error { return c.req.seat.conn.Close() }
