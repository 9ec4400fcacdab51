package terminal

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// The control characters that have a meaning here.
const (
	ctrlC     = 0x03
	bell      = 0x07
	shiftOut  = 0x0e
	shiftIn   = 0x0f
	cancel    = 0x18
	escape    = 0x1b
	backspace = 0x7f
)

const (
	csi = "\x1b["
	// stringOpeners follow ESC to start an OSC, DCS, SOS, PM or APC string.
	stringOpeners = "]PX^_"
	// maxSequence bounds how much of an unfinished escape sequence is kept.
	maxSequence = 64 << 10
)

// tokenLength returns the length of the character or ECMA-48 escape sequence that s starts with, or 0 if that is
// unfinished. A malformed sequence ends before the byte that does not belong in it.
func tokenLength(s string) int {
	switch {
	case !utf8.FullRuneInString(s):
		return 0
	case s[0] != escape:
		_, size := utf8.DecodeRuneInString(s)
		return size
	case len(s) == 1:
		return 0
	case s[1] == '[':
		return finalByteEnd(s, 2, '?')
	case strings.IndexByte(stringOpeners, s[1]) >= 0:
		return stringEnd(s)
	}
	return finalByteEnd(s, 1, '/')
}

// finalByteEnd skips the bytes from space to last, and returns the index after the final byte that follows them.
func finalByteEnd(s string, from int, last byte) int {
	for i := from; i < len(s); i++ {
		switch {
		case s[i] < ' ' || s[i] > '~':
			return i
		case s[i] > last:
			return i + 1
		}
	}
	return 0
}

func stringEnd(s string) int {
	for i := 2; i < len(s); i++ {
		switch {
		case s[i] == cancel, s[i] == bell && s[1] == ']':
			return i + 1
		case s[i] != escape || i+1 == len(s):
		case s[i+1] == '\\':
			return i + 2
		default:
			return i
		}
	}
	return 0
}

// splitCSI returns the parameters and the final byte of a control sequence. For any other token the byte is 0.
func splitCSI(token string) (parameters string, final byte) {
	if len(token) <= len(csi) || !strings.HasPrefix(token, csi) || token[len(token)-1] < '@' {
		return "", 0
	}
	return token[len(csi) : len(token)-1], token[len(token)-1]
}

// parameter returns the given sub-parameter of the given parameter, or 0 if that is missing or not a number.
func parameter(parameters string, index, sub int) rune {
	if all := strings.Split(parameters, ";"); index < len(all) {
		if parts := strings.Split(all[index], ":"); sub < len(parts) {
			if n, err := strconv.ParseInt(parts[sub], 10, 32); err == nil {
				return rune(n)
			}
		}
	}
	return 0
}
