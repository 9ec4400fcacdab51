package sqltool

import (
	"io"
	"net"
	"testing"
)

// A pipe hands all of a write to one read, as a socket with a full buffer may.
func TestOneLargeReadDoesNotPassTheRowLimit(t *testing.T) {
	for size, fits := range map[int]bool{maxRowBytes: true, maxRowBytes + 2: false} {
		client, server := net.Pipe()
		go func() { _, _ = server.Write(make([]byte, size)) }()
		conn := meteredConn{client, new(meter)}
		conn.allowRow()
		if _, err := io.ReadFull(conn, make([]byte, size)); (err == nil) != fits {
			t.Errorf("reading a row of %d bytes gave %v", size, err)
		}
		_ = client.Close()
	}
}
