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

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxLineBytes is well above what the issuer takes, so that it is the one to refuse a large call, under the call's id.
const maxLineBytes = 16 << 20

// stdio is the transport of one message a line. Unlike the SDK's, it answers a line that it cannot read and goes on,
// where the client would otherwise lose its session.
type stdio struct {
	in *bufio.Reader
	// ended gets nil when the client has gone, or else why it can no longer be heard or answered.
	ended chan error

	mu  sync.Mutex
	out io.Writer
}

func newStdio(in io.Reader, out io.Writer) *stdio {
	return &stdio{in: bufio.NewReaderSize(in, 64<<10), out: out, ended: make(chan error, 1)}
}

func (s *stdio) Connect(context.Context) (sdk.Connection, error) { return s, nil }
func (s *stdio) SessionID() string                               { return "" }
func (s *stdio) Close() error                                    { return s.end(nil) }

// end reports the end of the connection, and returns err.
func (s *stdio) end(err error) error {
	failure := err
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		failure = nil
	}
	select {
	case s.ended <- failure:
	default:
	}
	return err
}

func (s *stdio) Read(context.Context) (jsonrpc.Message, error) {
	for {
		line, err := s.readLine()
		if err != nil {
			return nil, s.end(err)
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
				return message, nil
			}
			code, why = jsonrpc.CodeInvalidRequest, "Each line must be one JSON-RPC 2.0 message, and not a batch."
		}
		if err := s.writeLine(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":null,"error":{"code":%d,"message":%q}}`, code, why)); err != nil {
			return nil, err
		}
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

func (s *stdio) Write(_ context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	return s.writeLine(line)
}

func (s *stdio) writeLine(line []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.out.Write(append(line, '\n')); err != nil {
		return s.end(err)
	}
	return nil
}
