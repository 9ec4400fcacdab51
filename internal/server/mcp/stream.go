package mcp

import (
	"net/http"
	"sync"
	"time"
)

// writeTimeout is how long a client may take over one event. It replaces the server's deadline for the whole reply.
const writeTimeout = 30 * time.Second

// stream is the reply to one POST, which both the SDK and a call write events to. Until its first byte, it can still be
// turned into a refusal with an HTTP status.
type stream struct {
	http.ResponseWriter
	// countUnread is told of the bytes of each write before it, and of minus as many after it.
	countUnread func(n int)

	mu sync.Mutex
	// check authenticates the caller before the first byte. It is nil once that has been done.
	check           func() error
	refused         error
	started, closed bool
}

// checked notes that the issuer has had the caller's token and proof.
func (s *stream) checked() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.check = nil
}

// refuse makes err the reply in place of whatever is written later, unless the reply has begun.
func (s *stream) refuse(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started {
		s.check, s.refused = nil, err
	}
}

// begin reports whether the reply may be written to. The caller holds s.mu.
func (s *stream) begin() bool {
	if s.check != nil && !s.closed {
		s.refused, s.check = s.check(), nil
	}
	if s.refused != nil || s.closed {
		return false
	}
	s.started = true
	// It fails only for a writer that has no deadline.
	_ = http.NewResponseController(s.ResponseWriter).SetWriteDeadline(time.Now().Add(writeTimeout))
	return true
}

func (s *stream) WriteHeader(status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begin() {
		s.ResponseWriter.WriteHeader(status)
	}
}

// Write must be given whole events.
func (s *stream) Write(p []byte) (int, error) {
	s.countUnread(len(p))
	defer s.countUnread(-len(p))
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.begin() {
		return len(p), nil
	}
	return s.ResponseWriter.Write(p)
}

// FlushError is for http.ResponseController.
func (s *stream) FlushError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started || s.closed {
		return nil
	}
	return http.NewResponseController(s.ResponseWriter).Flush()
}

// send writes an event at once. If that fails, the client has gone, and the request's context ends.
func (s *stream) send(event string) {
	_, _ = s.Write([]byte(event))
	_ = s.FlushError()
}

// close returns the refusal that is to be the reply, if there is one.
func (s *stream) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.refused
}
