package terminal

import (
	"crypto/rand"
	"fmt"
	"math/big"
	"unicode"
)

const (
	maxWrongTries = 3
	maxTyped      = 12
)

// prompt is a question that the person is answering. A yes is a letter and a random code, which only the screen shows.
// So neither text that was meant for the agent nor text that the agent makes the terminal send is one.
type prompt struct {
	Question
	code, typed string
	wrongTries  int
	// page counts the presses of Tab since the screen got its size.
	page   int
	screen size
}

// reset clears what was typed, and picks another code.
func (p *prompt) reset() {
	for old := p.code; p.code == old; {
		n, _ := rand.Int(rand.Reader, big.NewInt(1000)) // The system's source does not fail.
		p.code = fmt.Sprintf("%03d", n)
	}
	p.typed = ""
}

// press takes one key, and reports whether that settles the question.
func (p *prompt) press(k key) (_ Answer, settled bool) {
	switch char := unicode.ToLower(k.char); {
	case k.kind == keyEscape, k.kind == keyCtrlC, char == 'n' && p.typed == "":
		return No, true
	case k.kind == keyTab:
		p.page++
	case k.kind == keyText && len(p.typed) < maxTyped:
		if char > unicode.MaxASCII {
			char = '?'
		}
		p.typed += string(char)
	case p.typed == "":
	case k.kind == keyBackspace:
		p.typed = p.typed[:len(p.typed)-1]
	case k.kind != keyEnter:
	case p.typed == "y"+p.code:
		return Once, true
	case p.typed == "t"+p.code:
		return ForTurn, true
	default:
		p.wrongTries++
		p.reset()
	}
	return No, p.wrongTries == maxWrongTries
}
