package terminal

import "github.com/jitissuer/jit-issuer/internal/printable"

// ShowLink covers the screen, as a question does, with the link at which the person connects an account. It does not
// wait for them.
func (r *Relay) ShowLink(link string) {
	r.do(func() { r.queue = append(r.queue, &overlay{link: printable.Line(link), answer: make(chan Answer, 1)}) })
}

// paint returns what draws the question or the link.
func (o *overlay) paint(screen size) string {
	if o.link == "" {
		return paint(o.layout(screen), screen)
	}
	// The link comes last, and the terminal wraps it: one that we broke into rows could not be clicked or copied.
	const wrapOn, wrapOff = csi + "?7h", csi + "?7l"
	return paint([]row{
		{yellow, " issuer: the agent needs an account of yours"},
		{white, " Connect it at this link, then press Enter."},
		{},
		{white, wrapOn + o.link + wrapOff},
	}, screen)
}

// press takes one key, and reports whether that settles the question or puts the link away.
func (o *overlay) press(k key) (_ Answer, settled bool) {
	if o.link == "" {
		return o.prompt.press(k)
	}
	return No, k.kind == keyEnter || k.kind == keyEscape || k.kind == keyCtrlC
}
