// Package mcpwire edits the messages of an MCP server on their way to a client, one at a time and in order. The SDK
// shows a message only once it has dropped what it does not know, and hands on notices and results in any order.
package mcpwire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"mime"
	"slices"
)

// SmallMessage is the size up to which a message is read without a call of Editor.Grow.
const SmallMessage = 64 << 10

// ErrTooLarge reports a message that is over the limit.
var ErrTooLarge = errors.New("a message is too large")

// Editor says what to do with each message.
type Editor struct {
	// Edit returns what takes a message's place: JSON on one line, or nil to drop it.
	Edit func(message []byte) ([]byte, error)
	// Limit is the size of the largest message.
	Limit int
	// Grow, if set, is called before a message outgrows SmallMessage. Its error ends the stream.
	Grow func() error
	// PassLarge lets a message over the limit through as it is, with all that follows, and is called then. If it is nil,
	// such a message ends the stream with ErrTooLarge.
	PassLarge func()
	// DropIDs leaves out the ids of events, so that a client does not try to resume the stream.
	DropIDs bool
}

// IsEventStream reports whether a Content-Type is that of server-sent events.
func IsEventStream(contentType string) bool {
	kind, _, _ := mime.ParseMediaType(contentType) // A faulty one is no stream.
	return kind == "text/event-stream"
}

// Lines edits a stream with a message on each line, as on stdio.
func (e Editor) Lines(from io.Reader) io.Reader {
	return &reader{Editor: e, from: bufio.NewReader(from), ends: func([]byte) bool { return true }, edit: e.editLine}
}

// Body edits the body of an HTTP reply: server-sent events, or else one message.
func (e Editor) Body(from io.Reader, contentType string) io.Reader {
	if IsEventStream(contentType) {
		return &reader{Editor: e, from: bufio.NewReader(from), ends: endsEvent, edit: e.editEvent}
	}
	return &reader{Editor: e, from: bufio.NewReader(from), ends: func([]byte) bool { return false }, edit: e.editLine}
}

func (e Editor) editLine(line []byte) ([]byte, error) {
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
	if len(line) == 0 {
		return nil, nil
	}
	message, err := e.Edit(line)
	if message == nil {
		return nil, err
	}
	return append(slices.Clip(message), '\n'), err
}

func endsEvent(text []byte) bool {
	return bytes.HasSuffix(text, []byte("\n\n")) || bytes.HasSuffix(text, []byte("\n\r\n"))
}

// editEvent edits an event's data, and keeps its other lines.
func (e Editor) editEvent(event []byte) ([]byte, error) {
	var out, data []byte
	for line := range bytes.FieldsFuncSeq(bytes.TrimPrefix(event, []byte("\ufeff")), func(r rune) bool { return r == '\r' || r == '\n' }) {
		switch name, value, _ := bytes.Cut(line, []byte(":")); {
		case string(name) == "data":
			data = append(append(data, value...), '\n')
		case string(name) != "id" || !e.DropIDs:
			out = append(append(out, line...), '\n')
		}
	}
	message, err := e.editLine(data)
	if message != nil {
		out = append(append(out, "data: "...), message...)
	}
	return append(out, '\n'), err
}

// reader cuts a stream into frames, each of which ends with a line, and edits them.
type reader struct {
	Editor
	from *bufio.Reader
	ends func(frame []byte) bool
	edit func(frame []byte) ([]byte, error)

	// ready is what has been edited and not yet read. After it comes err, or the rest of the stream if passing is set.
	ready   []byte
	err     error
	passing bool
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 {
		r.ready = nil // Or an idle connection would keep its last message.
		switch {
		case r.passing:
			return r.from.Read(p)
		case r.err != nil:
			return 0, r.err
		}
		r.ready, r.err = r.next()
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

func (r *reader) next() ([]byte, error) {
	var frame []byte
	for {
		part, err := r.from.ReadSlice('\n')
		if r.Grow != nil && len(frame) <= SmallMessage && len(frame)+len(part) > SmallMessage {
			if err := r.Grow(); err != nil {
				return nil, err
			}
		}
		frame = append(frame, part...)
		switch {
		case len(frame) > r.Limit && r.PassLarge == nil:
			return nil, ErrTooLarge
		case err != nil && !errors.Is(err, bufio.ErrBufferFull) && !errors.Is(err, io.EOF), len(frame) == 0:
			return nil, err
		case len(frame) > r.Limit:
			r.passing = true
			r.PassLarge()
			return frame, nil
		case errors.Is(err, io.EOF), err == nil && r.ends(frame):
			out, editErr := r.edit(frame)
			if editErr != nil {
				return nil, editErr
			}
			return out, err
		}
	}
}
