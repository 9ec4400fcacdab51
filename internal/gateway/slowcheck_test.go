package gateway

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

// connWriter gives a connection's deadlines to an http.ResponseController.
type connWriter struct {
	http.ResponseWriter
	conn net.Conn
}

func (w connWriter) SetReadDeadline(at time.Time) error { return w.conn.SetReadDeadline(at) }

func TestAHeldBodyMustKeepPace(t *testing.T) {
	for bytesPerSecond, want := range map[int]error{bodyBytesPerSecond: nil, bodyBytesPerSecond / 2: os.ErrDeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			agent, server := net.Pipe()
			defer server.Close()
			go func() {
				defer agent.Close()
				for range 300 {
					time.Sleep(time.Second)
					if _, err := agent.Write(make([]byte, bytesPerSecond)); err != nil {
						return
					}
				}
			}()
			lock := &servingLock{ctx: t.Context(), now: time.Now, until: time.Now().Add(time.Hour)}
			body := &pacedBody{ReadCloser: server, control: http.NewResponseController(connWriter{conn: server}), lock: lock, slack: bodySlack}
			if _, err := io.Copy(io.Discard, body); !errors.Is(err, want) {
				t.Errorf("at %d bytes a second: got %v, want %v", bytesPerSecond, err, want)
			}
			_ = server.Close()
			time.Sleep(2 * time.Second) // The agent notices.
		})
	}
}
