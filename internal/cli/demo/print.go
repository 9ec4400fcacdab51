package demo

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/jitissuer/jit-issuer/internal/audit"
	"github.com/jitissuer/jit-issuer/internal/printable"
)

// style is the parameter of an ANSI escape that sets the colour or weight of text.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"

	// replyWidth keeps a line within 80 columns.
	replyWidth = 58
)

type page struct {
	strings.Builder
	color bool
}

// Print writes the transcript for a person to read.
func (s Transcript) Print(w io.Writer, color bool) error {
	p := &page{color: color}
	fmt.Fprintln(p, p.paint(faint, "A real issuer and a sample mail service are running on this machine.\n"+
		"Alice and her agent are scripted, and every reply comes from one of the two."))
	for i, scene := range s.Scenes {
		p.title(i+1, scene.Title)
		for _, step := range scene.Steps {
			p.step(step)
		}
	}
	if len(s.Audit) > 0 {
		p.title(len(s.Scenes)+1, "The audit log has every decision, refusals too.")
		for _, entry := range s.Audit {
			p.record(entry.Record)
		}
		fmt.Fprintf(p, "\nNow run one of your own: %s\n", p.paint(bold, "issuer init my-issuer"))
	}
	_, err := io.WriteString(w, p.String())
	return err
}

func (p *page) paint(s style, text string) string {
	if !p.color {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

func (p *page) title(number int, text string) {
	fmt.Fprintf(p, "\n%s\n", p.paint(bold, fmt.Sprintf("%d. %s", number, text)))
}

func (p *page) step(step Step) {
	fmt.Fprintf(p, "   %s  %s\n", p.paint(faint, fmt.Sprintf("%-5s → %-6s", step.From, step.To)), step.Request)
	mark, markStyle := "✗", red
	switch {
	case step.Allowed:
		mark, markStyle = "✓", green
	case step.Waits:
		mark, markStyle = "?", yellow
	}
	for _, line := range wrap(printable.Line(step.Reply), replyWidth) {
		fmt.Fprintf(p, "%19s%s\n", "", p.paint(markStyle, mark+" "+line))
		mark = " "
	}
}

func (p *page) record(r audit.Record) {
	event, about := fmt.Sprintf("%-17s", r.Event), cmp.Or(r.Reason, r.Task, r.Action)
	switch r.Event {
	case audit.Denied:
		event, about = p.paint(red, event), r.Action+": "+r.Reason
	case audit.LeaseRequested, audit.LeaseIssued:
		event, about = p.paint(green, event), r.Action
	case audit.ConsentRequested, audit.ConsentGiven:
		event, about = p.paint(yellow, event), r.Action
	case audit.TurnOpened:
		about = fmt.Sprintf("turn %d", r.Turn)
	}
	fmt.Fprintf(p, "   %s  %s %s\n", p.paint(faint, r.Time.Local().Format("15:04:05.000")), event, printable.Line(strings.TrimPrefix(about, ": ")))
}

func wrap(text string, width int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
