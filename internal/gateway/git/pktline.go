package git

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Git frames its messages as packets: four hex digits of length, themselves included, and then the data. The lengths
// 0 and 1 are marks that have no data. go-git's scanner does not know the second, which protocol version 2 uses.
const (
	flush          = "0000"
	delimiter      = "0001"
	maxPacketBytes = 65520
)

// The bands into which a server splits its reply.
const (
	bandData     = 1
	bandProgress = 2
	bandError    = 3
)

var errPacket = errors.New("it is not in git's format")

// packet is data, or else a mark.
type packet struct{ mark, data string }

// line is the data without its optional line break.
func (p packet) line() string { return strings.TrimSuffix(p.data, "\n") }

// readPacket reads no further than the packet's end. It returns io.EOF only between packets.
func readPacket(r io.Reader) (packet, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return packet{}, err
	}
	text := string(head[:])
	if text == flush || text == delimiter {
		return packet{mark: text}, nil
	}
	length, err := strconv.ParseUint(text, 16, 16)
	if err != nil || length <= 4 || length > maxPacketBytes {
		return packet{}, errPacket
	}
	data := make([]byte, length-4)
	if _, err := io.ReadFull(r, data); err != nil {
		return packet{}, io.ErrUnexpectedEOF
	}
	return packet{data: string(data)}, nil
}

// readLines reads up to a flush. It refuses more than limit lines, or a line of more than width bytes.
func readLines(r io.Reader, limit, width int) (lines []string, err error) {
	for {
		p, err := readPacket(r)
		switch {
		case err != nil || p.mark == delimiter:
			return nil, errPacket
		case p.mark == flush:
			return lines, nil
		case len(lines) == limit || len(p.data) > width:
			return nil, fmt.Errorf("it has a section of more than %d lines, or a line of more than %d bytes", limit, width)
		}
		lines = append(lines, p.line())
	}
}

// message builds packets. Each line must fit in one.
type message struct{ bytes.Buffer }

func (m *message) data(data string) { fmt.Fprintf(m, "%04x%s", len(data)+4, data) }

// mark writes a flush or a delimiter.
func (m *message) mark(mark string) { fmt.Fprint(m, mark) }

func (m *message) lines(lines ...string) {
	for _, line := range lines {
		m.data(line + "\n")
	}
}

// section writes lines and the flush that ends them.
func (m *message) section(lines ...string) {
	m.lines(lines...)
	m.mark(flush)
}

// copyData copies the data band of a reply to w, up to a flush.
func copyData(w io.Writer, r io.Reader) error {
	for {
		p, err := readPacket(r)
		switch {
		case err != nil || p.mark == delimiter:
			return errPacket
		case p.mark == flush:
			return nil
		case p.data[0] == bandData:
			if _, err := io.WriteString(w, p.data[1:]); err != nil {
				return err
			}
		case p.data[0] == bandError:
			return errors.New("it ends with an error")
		case p.data[0] != bandProgress:
			return errPacket
		}
	}
}
