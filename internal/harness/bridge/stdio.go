package bridge

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxLineBytes is well above what the issuer takes, so that a large call is refused under its id.
const maxLineBytes = 16 << 20

// stdio is the transport of one message a line. Unlike the SDK's, it answers a line that it cannot read and goes on,
// where the client would otherwise lose its session. It keeps the end of a stream from the SDK, which would then drop
// the requests that are open.
type stdio struct {
	in *bufio.Reader
	// ended gets nil when the client has gone, or else why it can no longer be heard or answered.
	ended chan error
	// open has the ids of the requests whose handlers have not returned. A value is true if the client has cancelled.
	open sync.Map
	// answered is signalled whenever a request leaves open.
	answered chan struct{}
	// closed ends the last Read.
	closed <-chan struct{}

	mu  sync.Mutex
	out io.Writer
}

func newStdio(in io.Reader, out io.Writer, closed <-chan struct{}) *stdio {
	return &stdio{
		in: bufio.NewReaderSize(in, 64<<10), out: out,
		ended: make(chan error, 1), answered: make(chan struct{}, 1), closed: closed,
	}
}

func (s *stdio) Connect(context.Context) (sdk.Connection, error) { return s, nil }
func (s *stdio) SessionID() string                               { return "" }
func (s *stdio) Close() error                                    { return nil }

// end reports the end of the connection.
func (s *stdio) end(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		err = nil
	}
	select {
	case s.ended <- err:
	default:
	}
}

// awaitAnswers returns when no request is open, or after timeout.
func (s *stdio) awaitAnswers(timeout time.Duration) {
	late := time.After(timeout)
	for id := range s.open.Range {
		for _, open := s.open.Load(id); open; _, open = s.open.Load(id) {
			select {
			case <-s.answered:
			case <-late:
				return
			}
		}
	}
}

func (s *stdio) Read(context.Context) (jsonrpc.Message, error) {
	for {
		line, err := s.readLine()
		if err != nil {
			s.end(err)
			<-s.closed
			return nil, err
		}
		tooLong := len(line) > maxLineBytes
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		code, why := jsonrpc.CodeParseError, "Each line must be one JSON-RPC message. This program is for an MCP client to start."
		if tooLong {
			why = fmt.Sprintf("A message may have %d MiB at most.", maxLineBytes>>20)
		} else if json.Valid(line) {
			if message, err := jsonrpc.DecodeMessage(line); err == nil {
				s.track(message)
				return message, nil
			}
			code, why = jsonrpc.CodeInvalidRequest, "Each line must be one JSON-RPC 2.0 message, not nested too deeply, and not a batch."
		}
		s.writeLine(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%q}}`, requestID(line), code, why))
	}
}

// requestID returns the JSON of a request's id, or null if the line is not seen to be a request.
func requestID(line []byte) json.RawMessage {
	var message members
	if json.Unmarshal(line, &message) != nil || message["method"] == nil || message["id"] == nil {
		return json.RawMessage("null")
	}
	return message["id"]
}

// track keeps open up to date with a message of the client's.
func (s *stdio) track(message jsonrpc.Message) {
	switch request, ok := message.(*jsonrpc.Request); {
	case ok && request.IsCall():
		s.open.LoadOrStore(request.ID, false)
	case ok && request.Method == "notifications/cancelled":
		var params sdk.CancelledParams
		_ = json.Unmarshal(request.Params, &params) // What has another form cancels nothing.
		id, _ := jsonrpc.MakeID(params.RequestID)
		s.open.CompareAndSwap(id, false, true)
	}
}

// readLine returns the next line, or the start of one that is too long.
func (s *stdio) readLine() (line []byte, err error) {
	for more := true; more; {
		var part []byte
		if part, more, err = s.in.ReadLine(); err != nil {
			return nil, err
		}
		if len(line) <= maxLineBytes {
			line = append(line, part...)
		}
	}
	return line, nil
}

// Write drops the answer to a request that the client has cancelled, which clients take for a fault of the server.
func (s *stdio) Write(_ context.Context, message jsonrpc.Message) error {
	if response, ok := message.(*jsonrpc.Response); ok {
		defer s.forget(response.ID)
		if cancelled, _ := s.open.Load(response.ID); cancelled == true {
			return nil
		}
	}
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		s.end(err)
		return err
	}
	s.writeLine(line)
	return nil
}

func (s *stdio) forget(id jsonrpc.ID) {
	s.open.Delete(id)
	select {
	case s.answered <- struct{}{}:
	default:
	}
}

func (s *stdio) writeLine(line []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.out.Write(append(line, '\n')); err != nil {
		s.end(err)
	}
}
