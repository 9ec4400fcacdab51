package server

import (
	"net"
	"net/http"
	"sync"
)

// silentConns is the connections that have not sent a request, for each of which
// net/http would hold a shutdown for five seconds.
type silentConns struct {
	mu      sync.Mutex
	conns   map[net.Conn]bool
	closing bool
}

func (c *silentConns) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case state != http.StateNew:
		delete(c.conns, conn)
	case c.closing:
		_ = conn.Close() // Nothing was asked, so nothing is lost.
	default:
		c.conns[conn] = true
	}
}

func (c *silentConns) closeAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing = true
	for conn := range c.conns {
		_ = conn.Close() // As above.
	}
}
