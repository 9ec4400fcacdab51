package terminal

import (
	"cmp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// keyKind says what a piece of the terminal's input is.
type keyKind int

const (
	keyOther keyKind = iota
	keyText
	keyEnter
	keyBackspace
	keyTab
	keyEscape
	keyCtrlC
	pasteStart
	// pasted is what follows a pasteStart, up to and with the mark that ends the paste.
	pasted
	// report is what the terminal sends without a key being pressed: a reply to a query, or a change of focus.
	report
)

// key is a piece of input, with the bytes that it came as. Only keyText has a char.
type key struct {
	kind keyKind
	char rune
	raw  string
}

const pasteStartMark, pasteEndMark = csi + "200~", csi + "201~"

// The numbers of the kitty keyboard protocol. xterm's modifyOtherKeys has the same modifiers.
const (
	modShift, modCtrl, modLocks = 1, 4, 64 | 128
	eventRelease                = 3
	keypad0, keypadEnter        = 57399, 57414
)

// keyDecoder splits a terminal's input into keys, in the plain, kitty and modifyOtherKeys encodings. Together, their raw
// bytes are the input.
type keyDecoder struct {
	unfinished string
	// passed is how many bytes at the start of unfinished were already part of a key.
	passed  int
	pasting bool
}

func (d *keyDecoder) decode(input string) (keys []key) {
	s := d.unfinished + input
	for s != "" {
		n := keyLength(s)
		if d.pasting {
			n = pastedLength(s)
		}
		if n == 0 {
			break
		}
		k := key{kind: pasted, raw: s[:n]}
		if d.pasting {
			d.pasting = k.raw != pasteEndMark
		} else {
			k = classify(k.raw)
			d.pasting = k.kind == pasteStart
		}
		k.raw, d.passed = k.raw[d.passed:], 0
		keys, s = append(keys, k), s[n:]
	}
	if len(s) > maxSequence {
		// Pass on most of it, but keep its opening bytes, so that the rest of a long reply is not read as typing.
		const opening = 2
		keys = append(keys, key{kind: report, raw: s[d.passed : len(s)-1]})
		s, d.passed = s[:opening]+s[len(s)-1:], opening
	}
	d.unfinished = s
	return keys
}

// flush ends what is unfinished, once no more has come for a while. That is how Esc is told from an escape sequence.
func (d *keyDecoder) flush() []key {
	rest := *d
	*d = keyDecoder{}
	switch rest.unfinished {
	case "":
		return nil
	case "\x1b":
		return []key{{kind: keyEscape, raw: rest.unfinished}}
	}
	return []key{{raw: rest.unfinished[rest.passed:]}}
}

func pastedLength(s string) int {
	switch {
	case strings.HasPrefix(s, pasteEndMark):
		return len(pasteEndMark)
	case strings.HasPrefix(pasteEndMark, s):
		return 0
	}
	if i := strings.IndexByte(s[1:], escape); i >= 0 {
		return i + 1
	}
	return len(s)
}

// keyLength is tokenLength with the forms that only input has.
func keyLength(s string) int {
	fixed := func(n int) int {
		if len(s) < n {
			return 0
		}
		return n
	}
	switch {
	case strings.HasPrefix(s, csi+"M"): // A mouse event, whose three bytes may be any.
		return fixed(len(csi) + 4)
	case strings.HasPrefix(s, "\x1bO"):
		return finalByteEnd(s, 2, '?')
	case len(s) > 1 && s[0] == escape && (s[1] == '\r' || s[1] >= backspace): // With Alt.
		if n := tokenLength(s[1:]); n > 0 {
			return n + 1
		}
		return 0
	}
	// A program can have the terminal reply with 8-bit controls.
	switch control, size := eightBitControl(s); control {
	case 0x9b:
		return finalByteEnd(s, size, '?')
	case 0x90, 0x9d, 0x9e, 0x9f:
		// It may end as a 7-bit one does.
		for i := size; i < len(s); i++ {
			switch s[i] {
			case 0x9c, '\a':
				return i + 1
			case escape:
				return i
			}
		}
		return 0
	}
	return tokenLength(s)
}

// eightBitControl returns the C1 control that s starts with, bare or in UTF-8, or else 0.
func eightBitControl(s string) (control byte, size int) {
	rest := strings.TrimPrefix(s, "\xc2")
	if rest == "" || rest[0] < 0x80 || rest[0] > 0x9f {
		return 0, 0
	}
	return rest[0], len(s) - len(rest) + 1
}

func classify(raw string) key {
	k := key{raw: raw}
	parameters, final := splitCSI(raw)
	control, _ := eightBitControl(raw)
	switch char, size := utf8.DecodeRuneInString(raw); {
	case control != 0:
		k.kind = report
	case size == len(raw):
		k.kind, k.char = kindOf(char, 0)
	case raw == pasteStartMark:
		k.kind = pasteStart
	case raw == "\x1bOM":
		k.kind = keyEnter
	case strings.HasPrefix(raw, csi+"M"):
	case strings.IndexByte(stringOpeners, raw[1]) >= 0, strings.HasPrefix(parameters, "?"), strings.IndexByte("RIOcnty", final) >= 0:
		k.kind = report
	case final == '~' && parameter(parameters, 0, 0) == 27: // modifyOtherKeys
		k.kind, k.char = kindOf(parameter(parameters, 2, 0), parameter(parameters, 1, 0))
	case final == 'u' && parameter(parameters, 1, 1) != eventRelease:
		k.kind, k.char = kittyKind(parameters)
	}
	return k
}

// kittyKind reads CODE:SHIFTED:BASE;MODIFIERS:EVENT;TEXT.
func kittyKind(parameters string) (keyKind, rune) {
	code, modifiers := parameter(parameters, 0, 0), parameter(parameters, 1, 0)
	switch {
	case code == keypadEnter:
		code = '\r'
	case code >= keypad0 && code <= keypad0+9:
		code += '0' - keypad0
	case modifiers > 0 && (modifiers-1)&modCtrl != 0 && code > unicode.MaxASCII:
		code = parameter(parameters, 0, 2) // Ctrl-C on a layout that is not Latin.
	default:
		code = cmp.Or(parameter(parameters, 2, 0), parameter(parameters, 0, 1), code)
	}
	return kindOf(code, modifiers)
}

// kindOf takes modifiers as they are sent: 0, or one more than their bits.
func kindOf(char, modifiers rune) (keyKind, rune) {
	switch held := max(modifiers-1, 0) &^ modLocks; {
	case held == modCtrl && unicode.ToLower(char) == 'c':
		return keyCtrlC, 0
	case held&^modShift == 0 && unicode.IsPrint(char):
		return keyText, char
	case held != 0:
		return keyOther, 0
	}
	switch char {
	case '\r':
		return keyEnter, 0
	case '\t':
		return keyTab, 0
	case '\b', backspace:
		return keyBackspace, 0
	case escape:
		return keyEscape, 0
	case ctrlC:
		return keyCtrlC, 0
	}
	return keyOther, 0
}
