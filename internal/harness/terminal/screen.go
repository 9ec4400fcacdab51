package terminal

import (
	"fmt"
	"strings"
)

// mode is a terminal mode that a question depends on.
type mode struct {
	// name is its parameter in the sequences that set and reset it.
	name                  string
	initially, inQuestion bool
}

var modes = [...]mode{
	{"2", false, false},     // Keyboard locked.
	{"4", false, false},     // Insert.
	{"?5", false, false},    // Reverse video.
	{"?6", false, false},    // Positions are relative to the margins.
	{"?7", true, false},     // Wrap.
	{"?25", true, true},     // Cursor shown.
	{"?69", false, false},   // Left and right margins.
	{"?2004", false, true},  // Pastes are marked.
	{"?2026", false, false}, // Drawing is put off.
	{"?9001", false, false}, // Keys come in the encoding of Windows.
}

func (m mode) sequence(on bool) string {
	if on {
		return csi + m.name + "h"
	}
	return csi + m.name + "l"
}

// screenState follows the agent's output, to put back what a question changes. A question's own look never depends on
// it, since a terminal may read that output differently.
type screenState struct {
	unfinished string
	alternate  bool
	// changed says which of modes are not as they were initially.
	changed [len(modes)]bool
	// These hold the sequence that last set each, if any.
	rows, columns, charset, shift string
}

// follow returns output up to its last whole character or sequence, and keeps the rest for the next call. So a question
// never lands in the middle of one.
func (s *screenState) follow(output string) string {
	all := s.unfinished + output
	rest := all
	for rest != "" {
		n := tokenLength(rest)
		if n == 0 {
			break
		}
		if rest[0] < ' ' {
			s.note(rest[:n])
		}
		rest = rest[n:]
	}
	if len(rest) > maxSequence {
		rest = ""
	}
	s.unfinished = rest
	return all[:len(all)-len(rest)]
}

func (s *screenState) note(token string) {
	parameters, final := splitCSI(token)
	onlyNumbers := strings.Trim(parameters, "0123456789;") == ""
	switch {
	case token == "\x1bc":
		*s = screenState{}
	case token == csi+"!p":
		*s = screenState{alternate: s.alternate}
	case token[0] == shiftIn || token[0] == shiftOut:
		s.shift = token
	case strings.HasPrefix(token, "\x1b(") && token[len(token)-1] >= '0':
		s.charset = token
	case final == 'r' && onlyNumbers:
		s.rows = token
	case final == 's' && onlyNumbers && parameters != "":
		s.columns = token
	case final == 'h' || final == 'l':
		numbers, private := strings.CutPrefix(parameters, "?")
		for name := range strings.SplitSeq(numbers, ";") {
			if private {
				name = "?" + name
			}
			s.noteMode(name, final == 'h')
		}
	}
}

func (s *screenState) noteMode(name string, on bool) {
	switch name {
	case "?47", "?1047", "?1049":
		s.alternate = on
	case "?69":
		s.columns = ""
	}
	for i, m := range modes {
		if m.name == name {
			s.changed[i] = on != m.initially
		}
	}
}

// cover returns what makes the screen ready for a question.
func (s *screenState) cover() string {
	var out strings.Builder
	// End any sequence or string, and leave VT52 mode and printer mode.
	out.WriteString("\x18\x1b\\\x1b<" + csi + "4i")
	if s.alternate {
		out.WriteString("\x1b7")
	} else {
		out.WriteString(csi + "?1049h")
	}
	for _, m := range modes {
		out.WriteString(m.sequence(m.inQuestion))
	}
	fmt.Fprintf(&out, "%sr\x1b(B%c", csi, shiftIn)
	return out.String()
}

// uncover returns what undoes cover. On the alternate screen, the agent must then redraw.
func (s *screenState) uncover() string {
	var out strings.Builder
	out.WriteString(clearScreen)
	for i, m := range modes {
		out.WriteString(m.sequence(m.initially != s.changed[i]))
	}
	// Margins move the cursor, so they come before it is restored, with its colours.
	out.WriteString(s.rows + s.columns)
	if s.alternate {
		out.WriteString("\x1b8")
	} else {
		out.WriteString(csi + "?1049l")
	}
	return out.String() + s.charset + s.shift
}
